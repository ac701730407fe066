//! The table of programs: against the programs' own help, and against itself.

use std::collections::HashSet;
use std::process::{Command, Stdio};

use reprieve_core::programs::{self, Effect, Nature, Reach};
use reprieve_core::syntax::{Takes, look_up};
use reprieve_core::walk::{Scope, walk};
use reprieve_host::world::RealWorld;

/// Each option in a help text, and whether it must be given a value.
fn documented(help: &str) -> Vec<(String, bool)> {
    let headings = help.lines().filter(|line| {
        line.len() - line.trim_start().len() <= 8 && line.trim_start().starts_with('-')
    });
    let options = |line: &str| {
        let line = line.replace("[no-]", "").replace("  --", ", --");
        let spellings: Vec<_> = line
            .trim_start_matches([' ', ','])
            .split("  ")
            .next()
            .unwrap()
            .split(", ")
            .map(str::trim)
            .take_while(|part| part.starts_with('-'))
            .collect();
        let is_placeholder = |word: &str| {
            word.starts_with('<') || word.len() > 1 && word.chars().all(|c| c.is_ascii_uppercase())
        };
        let has_value = |part: &&str| {
            !part.contains("[=")
                && (part.contains('=') || part.split(' ').nth(1).is_some_and(is_placeholder))
        };
        // In `-c, --check, --check=quiet` the value is optional.
        let takes_value = spellings.last().is_some_and(has_value)
            && !spellings
                .iter()
                .any(|part| part.starts_with("--") && !has_value(part));
        let name = |part: &&str| part.split(['=', '[', ' ']).next().unwrap().to_owned();
        spellings
            .iter()
            .map(|part| (name(part), takes_value))
            .collect::<Vec<_>>()
    };
    headings.flat_map(options).collect()
}

fn misread(argv: &[&str], grammar: &str) -> Option<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let run = |argv: &[&str]| {
        Command::new(argv[0])
            .args(&argv[1..])
            .current_dir(&folder)
            .env("LC_ALL", "C")
            .env("HOME", folder.path())
            .stdin(Stdio::null())
            .output()
            .ok()
    };
    if argv[0] == "git" {
        run(&["git", "init", "-q"]);
    }
    let output = run(argv)?;
    let is_taken_for_a_flag = |(option, takes_value): &(String, bool)| {
        let found = look_up(
            grammar,
            option.trim_start_matches('-'),
            option.starts_with("--"),
        );
        *takes_value && found.is_some_and(|(_, takes)| takes != Takes::Value)
    };
    let options = documented(&String::from_utf8_lossy(
        &[output.stdout, output.stderr].concat(),
    ));
    Some(
        options
            .into_iter()
            .filter(is_taken_for_a_flag)
            .map(|(option, _)| format!("{} {option}", argv.join(" ")))
            .collect(),
    )
}

#[test]
fn no_option_with_a_value_is_taken_for_a_flag() {
    // These are never started, even for their help.
    const TOO_DANGEROUS: [&str; 5] = ["init", "shutdown", "mkfs", "crontab", "fdisk"];
    let guarded = programs::all().filter(|program| {
        (program.is_guarded() || !program.wrappers.is_empty())
            && !TOO_DANGEROUS.contains(&program.name())
    });
    let with_grammar = guarded.filter(|program| {
        program.grammar.len() > 1 && !program.grammar.starts_with('-') && program.name() != "git"
    });
    let plain =
        with_grammar.filter_map(|program| misread(&[program.name(), "--help"], program.grammar));
    let commands = programs::git::SUBCOMMANDS
        .iter()
        .filter(|(_, kind, _)| *kind == programs::git::Kind::Guarded);
    let commands =
        commands.flat_map(|(names, _, grammar)| names.split(' ').map(move |name| (name, *grammar)));
    let of_git = commands
        .filter(|(name, _)| !name.starts_with("filter"))
        .filter_map(|(name, grammar)| misread(&["git", name, "-h"], grammar));
    let checked: Vec<_> = plain.chain(of_git).collect();
    assert!(
        checked.len() > 30,
        "only {} programs answered",
        checked.len()
    );
    // Their help shows a value that these options do not take, or take only after `=`.
    let is_misprint = |found: &String| {
        [
            "sort --help -C",
            "sort --help --check",
            "xargs --help --max-lines",
        ]
        .contains(&&**found)
    };
    assert_eq!(
        checked
            .concat()
            .into_iter()
            .filter(|found| !is_misprint(found))
            .collect::<Vec<_>>(),
        [""; 0]
    );
    assert_eq!(
        misread(&["cp", "--help"], "t|target-directory")
            .unwrap()
            .len(),
        2,
        "the check itself is blind"
    );
}

#[test]
fn each_name_has_one_entry() {
    let mut seen = HashSet::new();
    for name in programs::all().flat_map(|program| program.names.split(' ')) {
        assert!(!name.is_empty() && seen.insert(name), "{name:?}");
    }
    assert!(programs::named("no-such-tool").nature == Nature::Unknown);
}

#[test]
fn a_line_only_reads_or_has_known_effects_or_is_unknown() {
    let reads = [
        "ls -la | grep -n src | sort -u | head",
        "git -P log --oneline; git branch -a; git stash list",
        "sed -n '/new/,$p' f",
        "awk '{ print $1 }' f",
        "find . -name x -exec cat {} +",
        "bash -c 'cat f' 2>/dev/null",
        "timeout 5 tar tzf a.tgz",
        "curl -fsS example.com | jq .",
        "command -v rm",
    ];
    let known = [
        "rm -r a",
        "cp -a a b",
        "echo x >> f",
        "sed -i s/a/b/g f",
        "sort -o f f",
        "git diff --output=f",
        "mkdir -p a/b",
        "sudo mv a b",
        "git stash show --output=f",
        "tar tf a.tar --index-file=f",
        "ls | less -O f",
        "ss -D f",
    ];
    let unknown = [
        "make",
        "./ls",
        "python3 -c 'print(1)'",
        "sh x.sh",
        ". ./env",
        "$TOOL x",
        "cp --new-option a b",
        "sed 's/a/b/w out' f",
        "awk '{ print > $1 }' f",
        "tar xf a.tar",
        "curl -O example.com/f",
        "git my-alias",
        "fd -x gzip",
        "/usr/bin/time -o f ls",
        "strace -o f ls",
        "script -c ls f",
        "git grep -Ogzip x",
        "docker exec a ls",
    ];
    for (lines, reach) in [
        (&reads[..], Reach::Reads),
        (&known, Reach::Known),
        (&unknown, Reach::Unknown),
    ] {
        for line in lines {
            let calls = walk(line.as_bytes(), &Scope::default(), &RealWorld::default()).calls;
            let found = calls
                .iter()
                .flat_map(programs::effects)
                .map(|effect| Effect::reach(&effect))
                .max();
            assert_eq!(found.unwrap_or(Reach::Reads), reach, "{line}");
        }
    }
}
