//! The walk against known traps, against junk, and against real bash with a recording stub for `rm`.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use fastrand::Rng;
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::rules::{Judge, Moment, Spelling};
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::syntax::{Call, Text, parse};
use reprieve_core::walk::{Dialect, Scope, walk};
use reprieve_core::world::{Declaration, VirtualWorld};
use reprieve_host::world::RealWorld;

/// `REPRIEVE_TEST_SCALE=100` makes the seeded tests a hundred times longer.
fn rounds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("REPRIEVE_TEST_SCALE").map_or(1, |factor| factor.parse().unwrap())
}

fn demo() -> VirtualWorld {
    VirtualWorld::new(&Declaration::parse(include_str!("../fixtures/demo.toml")).unwrap()).unwrap()
}

fn rm_calls(line: &[u8]) -> Vec<String> {
    let walked = walk(
        line,
        &Scope {
            variables: vec![("D".into(), b"d".into())],
            ..Scope::default()
        },
        &demo(),
    );
    assert!(
        walked.unparsed.is_empty() && walked.exceeded.is_none(),
        "{:?}: {walked:?}",
        line.as_bstr()
    );
    let describe = |call: &Call| {
        let span = call.args[0].word.as_ref().unwrap().0.line_span().unwrap();
        assert!(
            line[span].to_str_lossy().contains(['r', '7']),
            "{:?}",
            line.as_bstr()
        );
        reprieve_core::syntax::show_unknowns(&Text::join(call.arguments(), " ").bytes)
    };
    let mut calls: Vec<_> = walked
        .calls
        .iter()
        .filter(|call| call.program() == "rm")
        .map(describe)
        .collect();
    calls.dedup();
    calls
}

#[test]
fn calls_that_other_parsers_miss_are_found() {
    for line in [
        "echo é日本😀; rm x",
        "true && \\\n  rm x",
        "true &\\\n& r\\\nm x",
        "echo $(true # )\n\trm\tx)",
        "echo `echo \\`rm x\\``",
        "echo ${a:-$(rm x)}",
        "echo $((1+$(rm x)))",
        "[[ $(rm x) ]]",
        "cat <<E\n$(rm x)\nE",
        "$'\\x72m' x",
        "( (rm x) )",
        "((rm x) )",
        "echo \"$(cat <<'E'\n(\nE\nrm x\n)\"",
        "echo \"$(cat <<'E'\n\"\nE\n)\"; rm x",
        "echo \"$(case a in a) rm x;; esac)\"",
        "(case a in a) rm x;; esac)",
        "{fd}>f rm x",
        "time -- rm x",
        "!(rm x)",
        "a[1 + 1]=x rm x",
        "cat <<E\nE\\\n\nrm x\nE",
        "select a in b; do rm x; done",
        "for ((;;)); do rm x; done",
        "for a in b; { rm x; }",
        "for f in <(rm x); do :; done",
        "a=<(rm x)",
        "f() [[ $(rm x) ]]; f",
        "{ rm x; } {fd}>f",
        "[[ a =~ (#) ]]; [[ (\na ) ]]; rm x",
        "echo $(cat <<EOF\na\nEOF); rm x",
        "rm x; cat <<E\nnever closed",
        "rm x; echo \\",
        "coproc N { rm x; }",
        "echo 99999999999>f ~99999999999999999999999 {1..99999999999999999999999}; rm x",
        "rm x <<'' ",
        "for f (a b) rm x",
        "cat =(rm x)",
        "rm x &|",
        "=rm x",
        "noglob rm x",
        "repeat 3 rm x",
        "env -S 'rm x'",
        "flock f -c 'rm x'",
        "printf '%s\\n' 'rm x' | sudo bash",
    ] {
        assert_eq!(rm_calls(line.as_bytes()), ["x"], "{line:?}");
    }
    assert_eq!(rm_calls(b"echo \xff; rm x"), ["x"]);
    assert_eq!(
        rm_calls(b"cat <<E && rm -rf \"${D}/f\"\nhi\nE"),
        ["-rf d/f"]
    );
    assert_eq!(
        rm_calls(b"rm {01..03} {b,c}{,.o}"),
        ["01 02 03 b b.o c c.o"]
    );
    assert_eq!(rm_calls(b"rm ${(f)D} ${D~} ${D:h} *.o(N)"), ["… … … …"]);
}

#[test]
fn prose_is_not_a_call() {
    for line in [
        "echo \"$(cat <<'E'\n1) see `rm y`\nE\n)\"",
        "((a)|b)\ncat <<E\nrm x\nE",
        "echo '$(rm x)' \"\\$(rm x)\" # rm x",
        "rm() { :; }; rm x",
    ] {
        assert!(rm_calls(line.as_bytes()).is_empty(), "{line:?}");
    }
}

#[test]
fn incomplete_is_told_from_invalid() {
    for (text, complete) in [
        ("fi\n", 3),
        ("a \\\n", 0),
        ("f(\n", 3),
        ("$(fi)\n", 6),
        ("a\nif b\n", 2),
        ("a &&\n", 0),
        ("cat <<E\nx\n", 0),
        ("a; 'b\n", 0),
    ] {
        assert_eq!(
            parse::complete_length(text.as_bytes()),
            complete,
            "{text:?}"
        );
    }
}

#[test]
fn runaway_input_ends_in_a_verdict() {
    let (world, config) = (demo(), Config::default());
    let verdict = |line: String| {
        Judge::new(&world, &config, &world.places, &world.cwd, Moment::Before)
            .line(line.as_bytes(), &Scope::default())
            .verdict
            .name()
    };
    for opener in [
        "${a[",
        "$(",
        "{ ",
        "( a; ",
        "${a:-",
        "\"x$(a ",
        "case a in a) ",
        "(",
        "$((",
        "a=(",
        "eval ",
        "sudo ",
        "f() ",
    ] {
        assert_eq!(verdict(opener.repeat(10_000) + "rm x"), "block", "{opener}");
    }
    for line in [
        "a=xx; ".to_owned() + &"a=$a$a; ".repeat(100),
        "{".repeat(5_000) + "a,b" + &"}".repeat(5_000),
        "f() { f; f; }; f".into(),
        format!("cat <<E\n{}\nE", "$(".repeat(50)),
    ] {
        assert_eq!(verdict(line), "allow");
    }
    assert_eq!(verdict(": {1..9999}; ".repeat(200)), "block");
    assert_eq!(
        verdict("x".repeat(reprieve_core::walk::MAX_LINE_BYTES + 1)),
        "block"
    );
}

#[test]
fn junk_never_panics() {
    const PIECES: &str = "rm¦ ¦ ¦ ¦\n¦;¦&¦|¦(¦)¦{¦}¦[¦]¦<¦>¦<<¦<<-¦E¦'¦\"¦`¦\\¦$¦${¦$(¦$((¦$'¦=¦a¦~¦*¦?¦#¦!¦,¦..¦1¦-¦:¦%¦é¦/¦\t¦@¦if¦then¦fi¦for a in¦do¦done¦\
        case a in¦esac¦;;¦[[¦]]¦bash -c¦eval¦cd¦git¦reset --hard¦push¦find¦-exec¦-delete¦cp¦rsync¦printf¦echo -e¦set¦export¦xargs -I¦python3 -c¦psql -c¦--¦drafts";
    let (world, pieces) = (demo(), PIECES.split('¦').collect::<Vec<_>>());
    let config = Config::from_texts(
        None,
        None,
        reprieve_core::config::Base {
            home: &world.places.home,
            project: &world.cwd,
            preset: Some("strict"),
            rules: &reprieve_core::rules::all().collect::<Vec<_>>(),
            world: &world,
        },
    );
    for seed in rounds(10_000) {
        let mut random = Rng::with_seed(seed);
        let line: String = (0..random.usize(..14))
            .flat_map(|_| {
                [
                    *random.choice(&pieces).unwrap(),
                    if random.u8(..3) == 0 { " " } else { "" },
                ]
            })
            .collect();
        let judged = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let judge = Judge::new(&world, &config, &world.places, &world.cwd, Moment::Before);
            let judgement = judge.line(
                line.as_bytes(),
                &Scope {
                    cwd: Some(world.cwd.clone()),
                    ..judge.scope()
                },
            );
            reprieve_core::report::explanation::Explanation::new(
                &judge,
                line.as_bytes(),
                &judgement,
                100,
            )
            .render(reprieve_core::report::text::Paint(false));
            reprieve_core::report::mask::credentials(&line);
        }));
        assert!(judged.is_ok(), "seed {seed}: {line:?}");
    }
}

/// A folder whose PATH has only shells, wrappers, and stubs that record their arguments. Nothing in it can delete.
struct Stubs(tempfile::TempDir);

impl Stubs {
    fn new() -> Self {
        let stubs = Self(tempfile::tempdir().unwrap());
        // The stubs are written by another process, or a fork in another test could hold them open for writing.
        let script = r#"mkdir -p bin "it's/reprieve/shims" "it's/reprieve/calls" work/sub/deep && cd work && touch a.o b.o .h 'c d' sub/e.o é && cd ..
            printf '%s\n' '#!/bin/sh' 'printf "%s\n" "$(printf "%s|" "$(pwd -P)" "$@")" >> "$LOG"' > bin/rm
            printf '%s\n' '#!/bin/sh' 'shift; exec "$@"' > "it's/reprieve/calls/reprieve""#;
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .current_dir(stubs.path(""))
                .status()
                .unwrap()
                .success()
        );
        for stub in ["bin/rm", "it's/reprieve/calls/reprieve"] {
            std::fs::set_permissions(stubs.path(stub), std::fs::Permissions::from_mode(0o755))
                .unwrap();
        }
        symlink(stubs.path("bin/rm"), stubs.path("it's/reprieve/shims/rm")).unwrap();
        for program in ["bash", "env", "nice", "xargs", "cat"] {
            symlink(
                reprieve_host::programs::real(program.as_ref()).unwrap(),
                stubs.path("bin").join(program),
            )
            .unwrap();
        }
        stubs
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Each call of `rm` that bash makes, as its directory and its arguments.
    fn run(&self, line: &str) -> Vec<String> {
        std::fs::write(self.path("log"), "").unwrap();
        let mut bash = Command::new(self.path("bin/bash"));
        bash.env_clear()
            .env("PATH", self.path("bin"))
            .env("HOME", self.path("work/sub"))
            .env("LOG", self.path("log"))
            .env("LC_ALL", "C.UTF-8");
        bash.args(["-c", line])
            .current_dir(self.path("work"))
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let mut calls: Vec<_> = std::fs::read_to_string(self.path("log"))
            .unwrap()
            .lines()
            .map(String::from)
            .collect();
        calls.sort();
        calls
    }
}

fn random_line(random: &mut Rng, depth: u32) -> String {
    const WORDS: &str = r#"x¦'a b'¦"$V"¦$V¦${V:-d}¦"${U:-d e}"¦${V%.o}¦"${V##*/}"¦*.o¦.*¦*/¦[^a]*¦sub/*¦?¦'*'¦x\*¦no*¦{a,b}c¦{1..3}¦~¦~/x¦"~"¦$'a\tb'¦""¦$E¦"$@"¦$1¦"${A[@]}"¦${A[1]}¦a$V"b"¦$(echo s t)¦"$PWD"¦[[:alpha:]].o¦é"#;
    const STEPS: &str = "V=one¦V='p q'¦V='*.o'¦V=sub/e.o¦export V=ex¦unset V¦E=¦A=(m 'n o')¦A+=(z)¦V+=x¦cd sub¦cd ..¦cd nowhere¦cd¦pushd sub¦popd¦set -- i 'j k'¦shift¦IFS=o¦true¦false¦read V <<< r¦set -f";
    let pick = |random: &mut Rng, choices: &str| {
        random
            .choice(choices.split('¦').collect::<Vec<_>>())
            .unwrap()
            .to_owned()
    };
    if depth == 0 || random.u8(..5) == 0 {
        let command = pick(
            random,
            r#"rm¦rm¦rm¦\rm¦'rm'¦r""m¦command rm¦env X=1 rm¦nice -n 1 rm¦V=pre rm¦echo y | xargs rm¦$(echo rm)"#,
        );
        return if random.bool() {
            pick(random, STEPS)
        } else {
            format!("{command} {} {}", pick(random, WORDS), pick(random, WORDS))
        };
    }
    let (a, b) = (
        random_line(random, depth - 1),
        random_line(random, depth - 1),
    );
    let escaped = |special: &[char]| {
        b.chars()
            .flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c]))
            .collect::<String>()
    };
    match random.u8(..18) {
        0 => format!("{a} && {b}"),
        1 => format!("{a} || {b}"),
        2 => format!("( {a} ); {b}"),
        3 => format!("if {a}; then {b}; fi"),
        4 => format!("for V in u {}; do {a}; {b}; done", pick(random, WORDS)),
        5 => format!("f{depth}() {{ {a}; }}; f{depth} g 'h i'; {b}"),
        6 => format!("{a}; bash -c {}", quote_str(&b)),
        7 => format!("{a}; eval \"{}\"", escaped(&['"', '\\', '$', '`'])),
        8 => format!("{a}; : \"$( {b} )\""),
        9 => format!("{a}; : `{}`", escaped(&['\\', '$', '`'])),
        10 => format!("{{ {a}; bash <<'E{depth}'\n{b}\nE{depth}\n}}"),
        11 => format!("case $V in o*) {a};; *) {b};; esac"),
        12 => format!("{{ {a}; }} | cat; {b}"),
        _ => format!("{a}; {b}"),
    }
}

#[test]
fn every_call_that_bash_makes_was_seen_or_marked_unresolved() {
    let (stubs, mut exact) = (Stubs::new(), 0);
    let home = stubs.path("work/sub").into_os_string().into_encoded_bytes();
    let scope = Scope {
        cwd: Some(stubs.path("work")),
        dialect: Dialect::Bash,
        variables: vec![("HOME".into(), home)],
        glob_entries: 10_000,
        ..Scope::default()
    };
    for seed in rounds(300) {
        let line = random_line(&mut Rng::with_seed(seed), 3);
        let walked = walk(line.as_bytes(), &scope, &RealWorld::default());
        let seen = || {
            walked
                .calls
                .iter()
                .filter(|call| call.program() == "rm" || call.program().contains('\0'))
        };
        for made in stubs.run(&line) {
            let spelled = |call: &Call| {
                Some(format!(
                    "{}|{}",
                    call.cwd.known()?.display(),
                    call.arguments()
                        .iter()
                        .map(|arg| arg.lossy() + "|")
                        .collect::<String>()
                ))
            };
            let is_exact = seen().any(|call| spelled(call).as_ref() == Some(&made));
            let is_unresolved = seen()
                .any(|call| call.cwd.known().is_none() || !call.args.iter().all(Text::is_proven));
            assert!(
                is_exact || is_unresolved,
                "seed {seed}: {line}\nbash ran {made}\nthe walk saw {:#?}",
                seen().map(spelled).collect::<Vec<_>>()
            );
            exact += usize::from(is_exact);
        }
    }
    assert!(
        exact > 100,
        "only {exact} calls were predicted, so the test proves little"
    );
}

#[test]
fn a_rewritten_line_passes_the_same_arguments() {
    let (stubs, mut rewrites, config, world) =
        (Stubs::new(), 0, Config::default(), RealWorld::default());
    let places = Places::under(stubs.path("work/sub"));
    for seed in rounds(300) {
        // The unknown program first voids every proof, so that each `rm` is rewritten.
        let line = format!("unknown; {}", random_line(&mut Rng::with_seed(!seed), 3));
        let mut judge = Judge::new(
            &world,
            &config,
            &places,
            &stubs.path("work"),
            Moment::Before,
        );
        judge.spelling = Spelling::linked(&stubs.path("it's/reprieve"));
        judge.approved = vec!["delete.protected".into()];
        let judgement = judge.line(
            line.as_bytes(),
            &Scope {
                cwd: Some(stubs.path("work")),
                ..judge.scope()
            },
        );
        let plan = judgement
            .verdict
            .plan()
            .unwrap_or_else(|| panic!("seed {seed}: {line}\n{:?}", judgement.verdict));
        if let Some((rewritten, _)) = &plan.rewritten {
            assert_eq!(
                stubs.run(rewritten.to_str().unwrap()),
                stubs.run(&line),
                "seed {seed}: {line}\n{}",
                rewritten.as_bstr()
            );
            rewrites += 1;
        }
    }
    assert!(rewrites > 100);
}

#[test]
#[ignore = "reads every shell script on the machine"]
fn agrees_with_bash_on_installed_scripts() {
    let is_script = |path: &Path, text: &[u8]| {
        let first = text.lines().next().unwrap_or_default();
        path.extension()
            .is_some_and(|extension| extension == "sh" || extension == "bash")
            || first.starts_with(b"#!")
                && ["/sh", "bash"]
                    .iter()
                    .any(|shell| first.contains_str(shell))
    };
    let (mut total, mut rejected, mut accepted) = (0, Vec::new(), Vec::new());
    let files = ["/usr", "/etc", "/var/lib"]
        .into_iter()
        .flat_map(|root| walkdir::WalkDir::new(root).into_iter().flatten());
    for path in files
        .filter(|entry| {
            entry.file_type().is_file() && entry.metadata().is_ok_and(|it| it.len() < 1 << 20)
        })
        .map(walkdir::DirEntry::into_path)
    {
        let head =
            reprieve_core::world::World::read(&RealWorld::default(), &path, 80).unwrap_or_default();
        let Some(text) = is_script(&path, &head)
            .then(|| std::fs::read(&path).ok())
            .flatten()
        else {
            continue;
        };
        // `bash -n` exits with 0 on some errors, so its messages count too.
        let checked = Command::new("bash")
            .args(["-O", "extglob", "-n"])
            .arg(&path)
            .output()
            .unwrap();
        total += 1;
        match (
            checked.status.success() && !checked.stderr.contains_str("error"),
            parse::parse(&text),
        ) {
            (true, Err(error)) => rejected.push((path, error)),
            (false, Ok(_)) => accepted.push(path),
            _ => {}
        }
    }
    println!(
        "{} of {total} scripts agree with bash -n; accepted though invalid: {accepted:?}",
        total - rejected.len() - accepted.len()
    );
    assert!(rejected.is_empty(), "{rejected:#?}");
}
