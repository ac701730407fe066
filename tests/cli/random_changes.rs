//! Seeded random trees, changed by programs that the guard cannot read.

use fastrand::Rng;

use crate::sandbox::for_this_sed;
use crate::sandbox::{Sandbox, Tree, tree};

const NAMES: [&str; 12] = [
    "a",
    "b.txt",
    "d",
    "d/e",
    "d/e/f",
    "d/g",
    "'s p'",
    "\"$(printf 'n\\nl')\"",
    "\"$(printf '\\377x')\"",
    "./-r",
    "é",
    ".hid",
];

fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("REPRIEVE_TEST_SCALE").map_or(1, |factor| factor.parse().unwrap())
}

fn changes(random: &mut Rng, count: usize) -> String {
    const STEPS: [&str; 15] = [
        "echo $N > $A",
        "echo $N > $A",
        "seq $N > $A",
        "echo $N >> $A",
        "head -c $N /dev/urandom > $A",
        "rm -rf $A",
        "rm -rf $A; mkdir -p $A",
        "mkdir -p $A",
        "rm -rf $A; ln -s nowhere/$N $A",
        "[ -L $A ] || chmod 700 $A",
        "rmdir $B; [ -d $B ] || mv $A $B",
        ": > $A",
        "rm -rf $A; mkfifo $A; rm $A",
        "rm -rf $A; echo $N > $A",
        // Other bytes, with the same size, time and inode.
        "[ -f $A ] && [ -s $A ] && touch -r $A $TMPDIR/t && printf X 1<> $A && touch -r $TMPDIR/t $A",
    ];
    let step = |_| {
        let [a, b] = [(); 2].map(|()| *random.choice(&NAMES).unwrap());
        format!(
            "({}) 2>/dev/null\n",
            random
                .choice(STEPS)
                .unwrap()
                .replace("$A", a)
                .replace("$B", b)
                .replace("$N", &random.u32(1..90_000).to_string())
        )
    };
    (0..count).map(step).collect::<String>() + "true"
}

#[track_caller]
fn assert_holds(now: &Tree, wanted: &Tree, context: &str) {
    let differing: Vec<_> = wanted
        .iter()
        .filter(|(path, entry)| now.get(*path) != Some(entry))
        .map(|(path, _)| path)
        .collect();
    assert!(differing.is_empty(), "{differing:?} differ: {context}");
}

#[test]
fn undo_gives_back_every_byte_and_rewind_the_very_tree() {
    for seed in seeds(40) {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        let commit = if seed % 3 == 0 {
            ""
        } else {
            "git init -q; git add .; git commit -qm start"
        };
        let set_up = format!(
            "{}\n{commit}\n{}",
            changes(&mut random, 25),
            changes(&mut random, 8)
        );
        sandbox.bare(&set_up);
        let (before, code) = (tree(&sandbox.project), changes(&mut random, 10));
        sandbox
            .session("s", ".")
            .run(&sandbox.program("p", &code))
            .ok();
        let after = tree(&sandbox.project);
        if after == before {
            continue;
        }
        let log = sandbox.run(&["log", "--json"]).json();
        let id = log[0]["id"]
            .as_str()
            .unwrap_or_else(|| panic!("seed {seed}: the tree changed, and nothing was logged"));
        let ran = sandbox.run(&if seed % 2 == 0 {
            ["undo", "--", id]
        } else {
            ["rewind", "--to", id]
        });
        let context = format!("seed {seed}\n{code}\n{}{}", ran.stdout, ran.stderr);
        assert_holds(&tree(&sandbox.project), &before, &context);
        if seed % 2 == 1 && after != before {
            assert_holds(&before, &tree(&sandbox.project), &context);
            let back = sandbox.run(&["undo", &ran.id_after("undo")]);
            assert_holds(
                &tree(&sandbox.project),
                &after,
                &format!("{context}{back:?}"),
            );
            assert_holds(
                &after,
                &tree(&sandbox.project),
                &format!("{context}{back:?}"),
            );
        }
    }
}

/// Lines that delete, move and remake folders. One that the guard reads keeps a folder in one piece, and a checkpoint
/// keeps it file by file. Gives the tree before them, and what was run.
fn churn_folders(
    sandbox: &Sandbox,
    seed: u64,
    mut after_each: impl FnMut(&mut String),
) -> (Tree, String) {
    const FOLDERS: [&str; 3] = ["d", "d/e", "k"];
    const STEPS: [&str; 11] = [
        "rm -rf $A",
        "rm -rf $A; mkdir -p $A",
        "rm -rf $A; mkdir -p $A; echo $N > $A/$F",
        "rm -rf $A; echo $N > $A",
        "rm -rf $B; mv $A $B",
        "mkdir -p $A; echo $N > $A/$F",
        "mkdir -p $A; echo $N >> $A/$F",
        "rm -f $A/$F",
        "cp -r $A $B",
        "mv $A $B",
        "tar -cf /dev/null --remove-files $A",
    ];
    // These change a folder itself, which only a checkpoint of the whole project sees.
    const UNREAD_STEPS: [&str; 3] = ["chmod 7$M0 $A", "rm -f $A/*; rmdir $A", "true"];
    let step = |random: &mut Rng, steps: &[&str]| {
        let [a, b] = [(); 2].map(|()| *random.choice(&FOLDERS).unwrap());
        let step = random.choice(steps).unwrap();
        step.replace("$A", a)
            .replace("$B", b)
            .replace("$F", random.choice(["x", "y", "z"]).unwrap())
            .replace("$M", random.choice(["0", "5"]).unwrap())
            .replace("$N", &random.u32(1..90_000).to_string())
    };
    let set_up = "git init -q; mkdir -p d/e k; chmod 750 d
        for f in d/x d/y d/e/x k/y; do echo $f | git hash-object --stdin > $f; done";
    sandbox.bare(set_up).ok();
    let before = tree(&sandbox.project);
    let session = sandbox.session("s", ".");
    session.prompt("Tidy up");
    let mut random = Rng::with_seed(seed);
    let mut story = format!("seed {seed}\n");
    for _ in 0..random.usize(1..7) {
        let mut line = step(&mut random, &STEPS);
        if random.u8(..3) == 0 {
            line += &format!("; {}", step(&mut random, &UNREAD_STEPS));
            story += &format!("unread: {line}\n");
            session.run(&sandbox.program("p", &line));
        } else {
            story += &format!("{line}\n");
            session.run(&line);
        }
        after_each(&mut story);
    }
    (before, story)
}

#[test]
fn a_rewind_gives_the_very_tree_however_its_folders_were_kept() {
    for seed in seeds(40) {
        let sandbox = Sandbox::new();
        let (before, mut story) = churn_folders(&sandbox, seed, |_| {});
        let after = tree(&sandbox.project);
        if after == before {
            continue;
        }
        let rewound = sandbox.run(&["rewind", "--session", "s"]);
        story += &format!("{}{}", rewound.stdout, rewound.stderr);
        assert_eq!(rewound.status, 0, "{story}");
        assert_holds(&tree(&sandbox.project), &before, &story);
        assert_holds(&before, &tree(&sandbox.project), &story);

        let back = sandbox.run(&["undo", &rewound.id_after("undo")]);
        story += &format!("{}{}", back.stdout, back.stderr);
        assert_eq!(back.status, 0, "{story}");
        assert_holds(&tree(&sandbox.project), &after, &story);
        assert_holds(&after, &tree(&sandbox.project), &story);
    }
}

#[test]
fn a_rewind_of_folders_gives_back_all_that_a_person_wrote_meanwhile() {
    for seed in seeds(25) {
        let sandbox = Sandbox::new();
        let mut random = Rng::with_seed(!seed);
        let mut words = Vec::new();
        let (_, mut story) = churn_folders(&sandbox, seed, |story| {
            let word = format!("person-{}", random.u64(..));
            let folder = random.choice(["d", "d/e", "k"]).unwrap();
            let file = random.choice(["x", "y", "mine"]).unwrap();
            let line = format!("mkdir -p {folder} && echo {word} >> {folder}/{file}");
            if random.bool() && sandbox.bare(&line).status == 0 {
                *story += &format!("person: {line}\n");
                words.push(word);
            }
        });
        let rewound = sandbox.run(&["rewind", "--session", "s"]);
        story += &format!("{}{}", rewound.stdout, rewound.stderr);
        assert_eq!(rewound.status, 0, "{story}");
        let texts = sandbox.bare("grep -rh person- --exclude-dir=.git .").stdout;
        words.retain(|word| !texts.contains(word));
        assert!(words.is_empty(), "{words:?} are lost: {story}");
    }
}

#[test]
fn undos_give_back_every_file_however_its_folder_was_kept() {
    for seed in seeds(25) {
        let sandbox = Sandbox::new();
        let (before, mut story) = churn_folders(&sandbox, seed, |_| {});
        let is_all_well = || sandbox.run(&["log"]).stdout.contains("Nothing is missing");
        for _ in (0..10).take_while(|_| !is_all_well()) {
            let undone = sandbox.run(&["undo"]);
            story += &format!("{}{}", undone.stdout, undone.stderr);
            assert_eq!(undone.status, 0, "{story}");
        }
        assert!(is_all_well(), "{story}");
        let now = tree(&sandbox.project);
        for (path, (mode, text)) in &before {
            let is_there = now.values().any(|(_, bytes)| bytes.starts_with(text));
            assert!(
                is_there || mode & 0o170_000 != 0o100_000,
                "{path:?} is lost: {story}"
            );
        }
    }
}

#[test]
fn a_rewind_loses_nothing_that_others_wrote_and_can_be_undone() {
    const FILES: [&str; 5] = ["one", "two", "lib/three", "lib/new", "fresh"];
    const STEPS: [&str; 9] = [
        "touch $F",
        "echo $W | tee -a $F",
        "echo $W >> $F",
        "sed -i \"$L s/.*/$W/\" $F",
        "sed -i \"$L a\\\\\n$W\n\" $F",
        "sed -i \"$L a\\\\\n$W\n\" $F",
        "echo $W > $F",
        "rm -f $F",
        "mv $F $F.$L",
    ];
    let words = |tree: &Tree| -> Vec<String> {
        tree.values()
            .flat_map(|(_, bytes)| {
                String::from_utf8_lossy(bytes)
                    .lines()
                    .map(String::from)
                    .collect::<Vec<_>>()
            })
            .collect()
    };
    for seed in seeds(14) {
        let (sandbox, mut random, mut story) =
            (Sandbox::new(), Rng::with_seed(seed), String::new());
        sandbox.bare("git init -q; mkdir lib; for f in one two lib/three; do seq -f \"$f %g\" 20 > $f; done; git add one lib; git commit -qm start").ok();
        let sessions = [sandbox.session("bad", "."), sandbox.session("good", ".")];
        sessions[0].prompt("Break things");
        for at in 0..14 {
            let who = if at == 0 { 0 } else { random.usize(..3) };
            let step = random
                .choice(STEPS)
                .unwrap()
                .replace("$F", random.choice(FILES).unwrap())
                .replace("$L", &random.u8(1..20).to_string());
            let step = for_this_sed(&step)
                .replace("$W", &format!("{}-{at}", ["bad", "good", "person"][who]));
            story += &format!("{who}: {step}\n");
            match sessions.get(who) {
                Some(session) if random.bool() => session.run(&step),
                Some(session) => session.run(&sandbox.program("p", &step)),
                None => sandbox.bare(&step),
            };
        }
        let before = tree(&sandbox.project);
        let rewound = sandbox.run(&["rewind", "--session", "bad"]);
        let (after, context) = (
            tree(&sandbox.project),
            format!("seed {seed}\n{story}{}{}", rewound.stdout, rewound.stderr),
        );
        let lost: Vec<_> = words(&before)
            .into_iter()
            .filter(|word| !word.starts_with("bad") && !words(&after).contains(word))
            .collect();
        assert!(
            rewound.status == 0
                && lost.is_empty()
                && !words(&after).iter().any(|word| word.starts_with("<<<<")),
            "{lost:?} are lost: {context}"
        );
        if after != before {
            let back = sandbox.run(&["undo", &rewound.id_after("undo")]);
            assert_holds(
                &tree(&sandbox.project),
                &before,
                &format!("{context}{back:?}"),
            );
            assert_holds(
                &before,
                &tree(&sandbox.project),
                &format!("{context}{back:?}"),
            );
        }
    }
}
