//! The table of programs: against the programs' own help, and against itself.

use std::collections::HashSet;
use std::path::Path;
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

/// The options that a help text gives a value, and that the grammar takes for flags.
fn misread(help: &str, grammar: &str) -> Vec<String> {
    let is_a_flag = |option: &str| {
        let name = option.trim_start_matches('-');
        look_up(grammar, name, option.starts_with("--"))
            .is_some_and(|(_, takes)| takes != Takes::Value)
    };
    documented(help)
        .into_iter()
        .filter(|(option, takes_value)| *takes_value && is_a_flag(option))
        .map(|(option, _)| option)
        .collect()
}

fn printed_by(argv: &[&str], folder: &Path) -> String {
    let output = Command::new(argv[0])
        .args(&argv[1..])
        .current_dir(folder)
        .env("LC_ALL", "C")
        .env("HOME", folder)
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{} cannot be started: {error}", argv[0]));
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
fn a_value_in_a_help_text_is_told_from_a_flag() {
    let help =
        "  -t, --target=DIR   copy there\n  -b, --backup[=HOW]   keep\n  -f, --force   go on";
    assert_eq!(misread(help, "t|target b|backup f"), ["-t", "--target"]);
    assert_eq!(misread(help, "t|target= b|backup=? f"), [""; 0]);
}

#[test]
#[ignore = "needs the programs that .ci/run installs"]
fn installed_programs_give_no_value_to_what_a_grammar_takes_for_a_flag() {
    const PROGRAMS: &str = "chmod chown cp curl env flock gawk gzip install ionice ln make mv nice patch pkill rm rmdir \
        rsync script sed setsid shred shuf sort stdbuf strace su sudo tar tee timeout truncate uniq unlink unzip watch \
        wget xargs zip";
    // Their help shows a value that these options do not take, or take only after `=`.
    const MISPRINTS: [&str; 4] = [
        "sort -C",
        "sort --check",
        "sudo --preserve-env",
        "xargs --max-lines",
    ];
    let folder = tempfile::tempdir().unwrap();
    printed_by(&["git", "init", "-q"], folder.path());
    let mut found = Vec::new();
    let mut check = |command: &[&str], asks_for_help: &str, grammar: &str| {
        let help = printed_by(&[command, &[asks_for_help]].concat(), folder.path());
        assert!(!help.is_empty(), "{command:?} printed no help");
        for option in misread(&help, grammar) {
            found.push(format!("{} {option}", command.join(" ")));
        }
    };
    for name in PROGRAMS.split_whitespace() {
        assert!(programs::is_listed(name), "{name}");
        check(&[name], "--help", programs::named(name).grammar);
    }
    for (names, kind, grammar) in programs::git::SUBCOMMANDS {
        for name in names.split_whitespace() {
            if *kind == programs::git::Kind::Guarded && !name.starts_with("filter") {
                check(&["git", name], "-h", grammar);
            }
        }
    }
    found.retain(|option| !MISPRINTS.contains(&&**option));
    assert_eq!(found, [""; 0]);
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
