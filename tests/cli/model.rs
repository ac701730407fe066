//! The model test: seeded nights of two agents and a person, checked against the four guarantees.
//!
//! Each write is one row with a word of its own, such as `person-7`. The record is only which words there are, on the
//! disk and in git, after each step. It shares no code with the store.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::sandbox::{Sandbox, finish, scale};
use crate::session::Session;

const AUTHORS: [&str; 3] = ["first", "second", "person"];
const PERSON: usize = 2;
const FILES: [&str; 5] = ["one", "two", "lib/three", "lib/four", "notes"];
const STORE: &str = "~/.local/state/reprieve";
const LIMIT_IN_KIB: u64 = 4096;

/// `$W` is a new word, `$U` is the author, and `$A` and `$B` are files.
const COMMANDS: [&str; 20] = [
    "echo $W >> $A",
    "echo $W >> $A",
    "echo $W >> $A",
    "echo $W > $A",
    "echo $W > $A",
    "rm -f $A",
    "rm -rf lib; mkdir lib",
    "mv $A $B",
    "ln -f $A $B",
    "git add -A && git commit -qm $N",
    "echo $W >> $A; git add -A && git commit -qm $N",
    "git commit -qa --amend -m $N",
    "git switch -qc b$N",
    "git switch -q main",
    "git pull -q --no-rebase --no-edit origin main",
    "git stash -qu",
    "git stash pop -q || git reset -q",
    "git reset -q --hard",
    "git worktree add -q ~/tree; echo $W >> ~/tree/one",
    // The record knows only words, so nobody replaces another's bulk.
    "head -c 700000 /dev/urandom > $U.bin",
];

#[derive(Debug, Clone)]
enum Step {
    Run {
        author: usize,
        command: &'static str,
        files: [&'static str; 2],
        is_opaque: bool,
        is_end_lost: bool,
    },
    /// An agent begins a test run that changes nothing, and that lasts until its next step.
    Overlap(usize),
    ColleaguePushes,
    Sweep,
    /// The log's last number is a day ahead, as after a clock that was put right.
    ClockJump,
    /// A checkpoint is killed after so many milliseconds.
    Kill(u64),
    /// A hook can write nothing, as on a full disk.
    FullDisk(usize),
    /// The index and one object are cut short.
    Damage(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let file = || prop::sample::select(&FILES[..]);
    let author = prop::sample::select(&[0, 0, 1, PERSON, PERSON][..]);
    let run = (
        author,
        prop::sample::select(&COMMANDS[..]),
        [file(), file()],
        any::<bool>(),
        prop::bool::weighted(0.06),
    );
    prop_oneof![
        40 => run.prop_map(|(author, command, files, is_opaque, is_end_lost)| Step::Run { author, command, files, is_opaque, is_end_lost }),
        2 => (0..2_usize).prop_map(Step::Overlap),
        2 => Just(Step::ColleaguePushes),
        2 => Just(Step::Sweep),
        1 => Just(Step::ClockJump),
        1 => (1..30_u64).prop_map(Step::Kill),
        1 => (0..2_usize).prop_map(Step::FullDisk),
        1 => (0..100_usize).prop_map(Step::Damage),
    ]
}

type Words = BTreeSet<String>;

struct Night<'a> {
    sandbox: &'a Sandbox,
    sessions: [Session<'a>; 2],
    running: [Option<Value>; 2],
    present: Words,
    /// The person's words that went while an agent's command ran.
    destroyed: Words,
    /// Something of the person's went by their own hand, while it could have been an agent's.
    is_in_doubt: bool,
    has_lost_an_end: bool,
    /// `check` has named something that cannot be restored.
    is_damaged: bool,
    story: String,
}

impl Night<'_> {
    fn words(&self) -> Words {
        let search = "{ cat one two lib/* notes colleague* *.restored-* ~/tree/one; git grep --cached -h .
            git log -p -m --format= --all $(git stash list --format=%H); } 2>/dev/null | grep -aoE '[a-z]+-[0-9]+$'";
        self.sandbox
            .bare(search)
            .stdout
            .lines()
            .map(String::from)
            .collect()
    }

    fn end_running(&mut self, agent: usize) {
        if let Some(call) = self.running[agent].take() {
            self.sessions[agent].fire("PostToolUse", call);
        }
    }

    fn take(&mut self, at: usize, step: &Step) {
        let sandbox = self.sandbox;
        self.story += &format!("{at}: {step:?}\n");
        match *step {
            Step::Run { author, command, files: [a, b], is_opaque, is_end_lost } => {
                let word = format!("{}-{at}", AUTHORS[author]);
                let line = command.replace("$W", &word).replace("$U", AUTHORS[author]).replace("$A", a).replace("$B", b).replace("$N", &at.to_string());
                let line = format!("mkdir -p lib; {line}");
                if author == PERSON {
                    sandbox.bare(&line);
                } else {
                    self.end_running(author);
                    let session = &self.sessions[author];
                    let (call, mut shell) = session.begin(&if is_opaque { sandbox.program("p", &line) } else { line });
                    finish(&mut shell, b"");
                    self.has_lost_an_end |= is_end_lost;
                    if !is_end_lost {
                        session.fire("PostToolUse", call);
                    }
                }
                let now = self.words();
                let gone: Vec<_> = self.present.difference(&now).filter(|word| word.starts_with("person")).cloned().collect();
                if author == PERSON {
                    self.is_in_doubt |= self.has_lost_an_end || self.running.iter().any(Option::is_some);
                } else {
                    self.destroyed.extend(gone);
                }
                self.present = now;
            }
            Step::Overlap(agent) => {
                self.end_running(agent);
                self.running[agent] = Some(self.sessions[agent].begin("opaque tests").0);
            }
            Step::ColleaguePushes => drop(sandbox.bare(&format!("cd ~/theirs; echo colleague-{at} > colleague{at}; git add .; git commit -qm x; git push -q")).ok()),
            Step::Sweep => drop(sandbox.run(&["trash", "expire"]).ok()),
            Step::ClockJump => drop(sandbox.bare(&format!("printf '\\n%s 00000000' $(($(date +%s) + 86400 * {at} + 86400))000000 >> {STORE}/sequence"))),
            Step::Kill(millis) => drop(sandbox.bare(&format!("reprieve checkpoint & sleep 0.0{millis:02}; kill -9 $!; wait"))),
            Step::FullDisk(agent) => {
                let mut event = sandbox.event("Bash", serde_json::json!({ "command": "opaque tests" }));
                event["session_id"] = AUTHORS[agent].into();
                let limited = finish(sandbox.command("bash").args(["-c", "trap '' XFSZ; ulimit -f 0; exec reprieve hook"]), event.to_string().as_bytes());
                assert!(!limited.ok().stdout.contains("deny"), "a full disk blocks a line: {}", self.story);
            }
            Step::Damage(nth) => {
                sandbox.bare(&format!("cd {STORE}; set -- content/*; shift $(({nth} % $#)); for f in index.sqlite $1; do [ -f $f ] && dd if=/dev/null of=$f bs=1 seek=3; done"));
                self.is_damaged |= sandbox.run(&["check"]).status != 0;
            }
        }
    }

    fn is_all_well(&self) -> bool {
        self.sandbox
            .run(&["log"])
            .ok()
            .stdout
            .contains("Nothing is missing")
    }

    /// Guarantees 1 and 2: no loss is missed or invented, and what is restored is whole.
    fn check_losses(&mut self) {
        let lost: Vec<_> = self.destroyed.difference(&self.present).cloned().collect();
        self.story += &self.sandbox.run(&["log", "-n", "0"]).stdout;
        if self.is_damaged {
            return;
        }
        assert!(
            lost.is_empty() || !self.is_all_well(),
            "{lost:?} went in silence:\n{}",
            self.story
        );
        assert!(
            !self.destroyed.is_empty() || self.is_in_doubt || self.is_all_well(),
            "a loss is invented:\n{}",
            self.story
        );
        let mut found = Words::new();
        for _ in 0..40 {
            if self.is_all_well() {
                break;
            }
            self.story += &self.sandbox.run(&["undo"]).ok().stdout;
            found.extend(self.words());
            found.extend(
                self.sandbox
                    .bare("grep -rahoE 'person-[0-9]+' --exclude-dir=.git .")
                    .stdout
                    .lines()
                    .map(String::from),
            );
        }
        assert!(
            self.is_all_well(),
            "undo does not clear the list:\n{}",
            self.story
        );
        assert!(
            lost.iter().all(|word| found.contains(word)),
            "of {lost:?}, not all came back:\n{}",
            self.story
        );
    }

    /// Guarantee 3: a rewind takes nothing of anyone else's.
    fn check_rewind(&mut self) {
        let rewound = self.sandbox.run(&["rewind", "--session", "first"]);
        self.story += &format!("{}{}", rewound.stdout, rewound.stderr);
        let now = self.words();
        let taken: Vec<_> = self
            .present
            .difference(&now)
            .filter(|word| !word.starts_with("first"))
            .collect();
        assert!(
            taken.is_empty(),
            "the rewind took {taken:?}:\n{}",
            self.story
        );
    }

    /// Guarantee 4: the store keeps to its limit.
    fn check_size(&self) {
        self.sandbox.run(&["trash", "expire"]).ok();
        let measured = self
            .sandbox
            .bare(&format!("du -sk {STORE}/content | cut -f1"))
            .stdout;
        assert!(
            measured.trim().parse::<u64>().unwrap() <= LIMIT_IN_KIB * 11 / 10,
            "{measured} KiB:\n{}",
            self.story
        );
    }
}

fn live_through(steps: &[Step], rewinds: bool) {
    let sandbox = Sandbox::new();
    sandbox.configure(&format!("retention.size = '{LIMIT_IN_KIB} KiB'"));
    let set_up = "git init -q; mkdir lib; echo '*.bin' > .gitignore; for f in one two lib/three; do seq -f \"$f %g\" 5 > $f; done
        git add .; git commit -qm start; git clone -q --bare . ~/remote; git remote add origin ~/remote; git clone -q ~/remote ~/theirs
        echo person-100 >> one; echo person-101 > notes; echo person-102 > lib/four; reprieve checkpoint";
    sandbox.bare(set_up).ok();
    let mut night = Night {
        sandbox: &sandbox,
        sessions: [
            sandbox.session(AUTHORS[0], "."),
            sandbox.session(AUTHORS[1], "."),
        ],
        running: [None, None],
        present: Words::new(),
        destroyed: Words::new(),
        is_in_doubt: false,
        has_lost_an_end: false,
        is_damaged: false,
        story: String::new(),
    };
    night.present = night.words();
    for (at, step) in steps.iter().enumerate() {
        night.take(at, step);
    }
    for agent in 0..2 {
        night.end_running(agent);
        night.sessions[agent].fire("Stop", serde_json::json!({}));
    }
    night.check_size();
    if rewinds {
        night.check_rewind();
    } else {
        night.check_losses();
    }
}

fn config(seed: u64) -> Config {
    Config {
        cases: 10 * scale() as u32,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 60,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config(1))]
    #[test]
    fn no_loss_is_missed_and_none_is_invented(steps in prop::collection::vec(step(), 1..20)) {
        live_through(&steps, false);
    }
}

proptest! {
    #![proptest_config(config(2))]
    #[test]
    fn a_rewind_takes_only_what_is_the_sessions(steps in prop::collection::vec(step(), 1..20)) {
        live_through(&steps, true);
    }
}
