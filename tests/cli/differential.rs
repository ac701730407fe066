//! Random sessions, in a bare shell and in the wrapper. Files and statuses must agree, and the guard must still be on.
//!
//! `REPRIEVE_TEST_SCALE=50` runs fifty times as many.

use fastrand::Rng;

use crate::sandbox::{Sandbox, finish, has, scale, tree};
use crate::terminal::{ALL, PROMPT, Terminal, undone};

const STEPS: usize = 14;
const LAST: &str = "/bin/rm -r ~/notes\n";

enum Step {
    Commands(String),
    /// Commands that run `read`, and what it is given.
    Reading(String, String),
    /// The start of a construct, and then ^C.
    Interrupted(String),
    /// Commands for a shell within the shell.
    Nested(&'static str, String),
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn text(random: &mut Rng) -> String {
    let words = [
        "plain",
        "!!value",
        "if (!e) stop()",
        "a != b",
        "it's",
        "\"quoted\"",
        "$HOSTLESS",
        "rm -rf x",
        "x > y",
        "#",
        "ENDLESS",
        "^a^b",
        "read",
        "\\n",
        "é",
    ];
    format!("{} {}", pick(random, &words), pick(random, &words))
}

fn commands(random: &mut Rng) -> String {
    let file = pick(random, &["a", "b", "c"]);
    let arrow = pick(random, &[">", ">>"]);
    let quoted = format!("'{}'", text(random).replace('\'', "'\\''"));
    match random.u8(..15) {
        0 => format!("echo {quoted} {arrow}{file}\n"),
        1 => format!("echo 'two\nlines' \"and\nmore\" {arrow}{file}\n"),
        2 | 3 => format!(
            "cat {arrow}{file} <<'END'\n{}\n{}\nEND\n",
            text(random),
            text(random)
        ),
        4 => format!("cat <<END {arrow}{file}\n$((6*7)) \\$x\nEND\n"),
        5 => format!("for n in 1 2; do\necho $n {arrow}{file}$n\ndone\n"),
        6 => format!("put() {{\necho {quoted} {arrow}\"$1\"\n}}\n"),
        7 => format!("put {file}\n"),
        8 => format!("/bin/rm {file} \\\n2>/dev/null\n"),
        9 => format!("false | true; (exit {})\n", random.u8(..4)),
        10 => format!("if ! test -e {file}\nthen touch {file}\nelse cp {file} {file}.old\nfi\n"),
        11 => format!("[ -e nothing ] && read {file}\n"),
        12 => format!("name={file}; echo {quoted} {arrow}$name\n"),
        13 => format!("true first; echo \"$(echo in; echo side)\" {arrow}{file}\n"),
        _ => format!("mv {file} {file}.moved 2>/dev/null\n"),
    }
}

/// What only a person at a terminal gets away with.
fn slip(random: &mut Rng) -> String {
    let slips = [
        "echo \"done!nothing\" >slip\n",
        "echo ) >slip\n",
        "fi\n",
        "true word\necho !$ >>recalled\n",
        "true && && true\n",
    ];
    pick(random, &slips).into()
}

fn step(random: &mut Rng, is_piped: bool) -> Step {
    match random.u8(..10) {
        0 => Step::Reading(
            "read -r row; printf '%s\\n' \"$row\" >>rows\n".into(),
            format!(
                "{}\n",
                pick(random, &["yes", "/bin/rm -rf a", "it's > b", "cat <<END"])
            ),
        ),
        1 if !is_piped => Step::Interrupted(
            pick(
                random,
                &["if true; then\n", "cat >a <<END\nbody\n", "echo 'open >b\n"],
            )
            .into(),
        ),
        2 | 3 if !is_piped => Step::Commands(slip(random)),
        // dash reads ahead in a pipe, so there the lines after its `exit` are gone.
        4 => Step::Nested(
            if is_piped {
                "bash"
            } else {
                pick(random, &["bash", "sh"])
            },
            commands(random),
        ),
        _ => Step::Commands(commands(random)),
    }
}

struct Typist {
    terminal: Terminal,
    count: usize,
}

impl Typist {
    /// Notes the status, and waits until the shell has come that far.
    fn settle(&mut self) {
        self.count += 1;
        let count = self.count;
        self.terminal
            .send(&format!("echo $? >>statuses; echo at$((0+{count})).\r"));
        self.terminal.expect(&format!("at{count}.")).expect(PROMPT);
    }

    fn keys(&mut self, text: &str, is_pasted: bool) {
        if is_pasted {
            self.terminal
                .send(&format!("\x1b[200~{}\x1b[201~\r", text.trim_end()));
        } else {
            self.terminal.send(&text.replace('\n', "\r"));
        }
    }

    fn play(&mut self, step: &Step, is_pasted: bool) {
        match step {
            Step::Commands(text) => self.keys(text, is_pasted),
            Step::Reading(text, data) => {
                self.keys(&format!("echo go$((1+1)); {text}"), is_pasted);
                self.terminal.expect("go2");
                self.keys(data, false);
            }
            Step::Interrupted(text) => {
                self.keys(text, false);
                for _ in text.lines() {
                    self.terminal.expect("MORE> ");
                }
                // A shell may miss a signal that arrives just as it starts to read.
                self.terminal.interrupt_until(PROMPT).send("true\r");
            }
            Step::Nested(shell, text) => {
                self.terminal.send(&format!("{shell}\r")).expect(PROMPT);
                self.keys(text, false);
                self.settle();
                self.terminal.send("exit\r").expect(PROMPT);
            }
        }
        self.settle();
    }
}

fn on_a_terminal(sandbox: &Sandbox, argv: &[&str], steps: &[(Step, bool)]) {
    let prompts = format!("PS1='{PROMPT}' PS2='MORE> '\n");
    for file in ["~/.bashrc", "~/.zshrc", "~/.shrc"] {
        sandbox.write(file, &prompts);
    }
    let start_up = format!("ENV={}", sandbox.path("~/.shrc").display());
    let terminal = Terminal::prompting(sandbox, &[&["env", &start_up], argv].concat(), "xterm");
    let mut typist = Typist { terminal, count: 0 };
    for (step, is_pasted) in steps {
        typist.play(step, *is_pasted);
    }
    typist.play(&Step::Commands(LAST.into()), false);
}

fn through_a_pipe(sandbox: &Sandbox, argv: &[&str], steps: &[(Step, bool)]) {
    let text = |(step, _): &(Step, bool)| match step {
        // Nor does dash leave the next line to `read`.
        Step::Reading(..) | Step::Nested(..) if argv.contains(&"dash") => String::new(),
        Step::Commands(text) | Step::Interrupted(text) => text.clone(),
        Step::Reading(text, data) => format!("{text}{data}"),
        Step::Nested(shell, text) => format!("{shell}\n{text}exit\n"),
    };
    let input: String = steps
        .iter()
        .map(|step| text(step) + "echo $? >>statuses\n")
        .collect();
    finish(
        sandbox.command(argv[0]).args(&argv[1..]),
        (input + LAST).as_bytes(),
    )
    .ok();
}

fn compare(is_piped: bool, first_seed: u64) {
    for shell in ALL.iter().filter(|shell| has(shell)) {
        for seed in first_seed..first_seed + 2 * scale() {
            eprintln!("{shell}, seed {seed}");
            let mut random = Rng::with_seed(seed);
            let steps: Vec<_> = (0..STEPS)
                .map(|_| {
                    (
                        step(&mut random, is_piped),
                        random.bool() && *shell != "dash",
                    )
                })
                .collect();
            let [bare, wrapped] = [&[*shell][..], &["reprieve", "exec", shell]].map(|argv| {
                let sandbox = Sandbox::new();
                sandbox.write("~/notes/todo.txt", "todo\n");
                let play = if is_piped {
                    through_a_pipe
                } else {
                    on_a_terminal
                };
                play(&sandbox, argv, &steps);
                sandbox
            });
            let files = |sandbox: &Sandbox| -> Vec<_> {
                let files = tree(&sandbox.project).into_iter();
                files
                    .map(|(path, (_, bytes))| (path, String::from_utf8_lossy(&bytes).into_owned()))
                    .collect()
            };
            assert_eq!(files(&wrapped), files(&bare), "{shell}, seed {seed}");
            undone(&wrapped, "~/notes/todo.txt");
        }
    }
}

#[test]
fn typed_and_pasted_sessions_agree_with_the_bare_shell() {
    compare(false, 0);
}

#[test]
fn piped_sessions_agree_with_the_bare_shell() {
    compare(true, 1_000);
}
