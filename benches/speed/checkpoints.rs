//! What checkpoints cost, in projects with 20 unsaved files and a full `node_modules`.

use std::fs;

use serde_json::json;

use crate::{Bench, compare, make_files, median, pair};

const SMALL: usize = 2_000;
const LARGE: usize = 80_000;

fn source(at: usize, version: usize) -> String {
    (0..40)
        .map(|line| {
            format!(
                "let value_{line} = compute({at}, {});\n",
                if line == version % 40 { version } else { line }
            )
        })
        .collect()
}

fn file(at: usize) -> String {
    format!("p/src/m{}/f{at}.js", at / 25)
}

fn project(bench: &Bench, files: usize) -> Bench {
    let bench = bench.with_home(&format!("tracked-{files}"));
    let mut blobs = String::new();
    for at in 0..files {
        let text = source(at, 0);
        blobs += &format!("blob\ndata {}\n{text}\n", text.len());
        fs::create_dir_all(bench.home.join(file(at)).with_file_name("")).unwrap();
        fs::write(bench.home.join(file(at)), text).unwrap();
    }
    // Half a million loose objects would take very long to pack.
    fs::write(bench.home.join("blobs"), blobs).unwrap();
    bench.sh(
        "p",
        "git init -q; git fast-import --quiet --depth=0 < ~/blobs; rm ~/blobs",
    );
    make_files(&bench.home.join("p/node_modules"), 1000, 20);
    bench.sh(
        "p",
        "echo node_modules > .gitignore; echo {} > package.json; sleep 1.1",
    );
    bench.commit("p");
    bench.sh(
        "p",
        "git repack -dq --window=0; for n in 0 1 2 3 4 5 6 7 8 9; do echo more >> src/m0/f$n.js; echo $n > new$n.js; done; sync",
    );
    bench
}

fn first_checkpoint(bench: &Bench, files: usize, runs: usize) {
    let status = || bench.run("p", &["git", "status"]);
    let first = || {
        bench.sh(
            "p",
            "rm -rf ~/.local/state/reprieve/checkpoints ~/.local/state/reprieve/content",
        );
        bench.program("p", "s", || {})[0]
    };
    compare(
        &format!("First checkpoint, {files} files, against `git status`"),
        "4",
        runs.div_ceil(4),
        first,
        status,
    );
}

fn measure(bench: &Bench, files: usize, runs: usize) -> Bench {
    let bench = project(bench, files);
    let status = || bench.run("p", &["git", "status"]);
    // A larger project's first checkpoint goes on in the background, so it cannot be repeated like this.
    if files <= LARGE {
        first_checkpoint(&bench, files, runs);
    }
    bench.run("p", &[&bench.reprieve, "checkpoint"]);
    warm_up(&bench);
    compare(
        &format!("Both hooks around an unknown line, {files} files, against `git status`"),
        if files >= LARGE { "0.15" } else { "" },
        runs,
        || unknown_line(&bench, "s"),
        status,
    );
    bench
}

fn unknown_line(bench: &Bench, session: &str) -> f64 {
    let work = || fs::write(bench.home.join("p/new0.js"), fastrand::u64(..).to_string()).unwrap();
    bench.program("p", session, work).iter().sum()
}

/// A session's first lines walk, while its monitor starts.
fn warm_up(bench: &Bench) {
    for _ in 0..4 {
        unknown_line(bench, "s");
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
}

fn against_small(bench: &Bench, files: usize, small: &Bench) {
    warm_up(bench);
    compare(
        &format!("Both hooks around an unknown line, {files} files, against {SMALL} files"),
        "2",
        101,
        || unknown_line(bench, "s"),
        || unknown_line(small, "s"),
    );
}

fn crowd(bench: &Bench) {
    let hooks = |agents: usize| {
        let agent = |at: usize| {
            (0..10)
                .flat_map(|_| bench.program("p", &format!("s{at}"), || {}))
                .collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let running: Vec<_> = (0..agents)
                .map(|at| scope.spawn(move || agent(at)))
                .collect();
            median(
                running
                    .into_iter()
                    .flat_map(|agent| agent.join().unwrap())
                    .collect(),
            )
        })
    };
    compare(
        &format!("The median hook of 16 agents at once, {LARGE} files, against one agent's"),
        "10",
        7,
        || hooks(16),
        || hooks(1),
    );
    if !pair::is_the_other_build() {
        bench.sh(
            "p",
            &format!("! {} status | grep 'no checkpoint'", bench.reprieve),
        );
    }
}

/// Only where jj is installed.
fn against_jj(bench: &Bench) {
    if bench
        .command("p", &["jj", "git", "init", "--colocate"])
        .status()
        .is_ok_and(|status| status.success())
    {
        warm_up(bench);
        let what =
            format!("Both hooks around an unknown line, {LARGE} files, against jj's snapshot");
        compare(
            &what,
            "",
            11,
            || unknown_line(bench, "s"),
            || bench.run("p", &["jj", "status"]),
        );
    }
}

#[cfg(target_os = "linux")]
fn monitor(bench: &Bench, files: usize) {
    let ending = format!("\0monitor\0{}\0", bench.home.join("p").display());
    let mut processes = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    let is_it = |folder: &std::path::PathBuf| {
        fs::read(folder.join("cmdline")).is_ok_and(|words| words.ends_with(ending.as_bytes()))
    };
    let folder = processes.find(is_it).expect("a monitor runs");
    let number = |file: &str, label: &str| -> f64 {
        let text = fs::read_to_string(folder.join(file)).unwrap();
        text.split_once(label)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let before = number("schedstat", "");
    std::thread::sleep(std::time::Duration::from_secs(10));
    println!(
        "| The monitor, {files} files: {:.0} MB at its peak, and {:.1} ms of processor time in 10 idle seconds | | | | 100 MB |",
        number("status", "VmHWM:") / 1e3,
        (number("schedstat", "") - before) / 1e6
    );
}

fn reach(bench: &Bench) {
    let script: String = (0..500)
        .map(|at| format!("cc -c src/m0/f{at}.c -o build/f{at}.o && echo {at}\n"))
        .collect();
    fs::write(bench.home.join("p/build.sh"), script).unwrap();
    make_files(&bench.home.join("photos"), 50, 100);
    for (what, line) in [
        ("runs a script of 500 lines", "sh build.sh"),
        (
            "points at a folder of 5,000 files",
            "python3 work.py ~/photos",
        ),
    ] {
        bench.call("p", "s", "Bash", json!({ "command": line }), || {});
        warm_up(bench);
        compare(
            &format!("Both hooks around a line that {what}, against an unknown line, 10000 files"),
            "2",
            41,
            || {
                bench
                    .call("p", "s", "Bash", json!({ "command": line }), || {})
                    .iter()
                    .sum()
            },
            || bench.program("p", "s", || {}).iter().sum(),
        );
    }
}

fn memory(bench: &Bench, files: usize) {
    let peak = || {
        bench.sh(
            "p",
            &format!(
                "/usr/bin/time -o ~/peak -f %M {} checkpoint",
                bench.reprieve
            ),
        );
        fs::read_to_string(bench.home.join("peak"))
            .unwrap()
            .trim()
            .parse::<f64>()
            .unwrap()
            / 1e3
    };
    let usual = peak();
    bench.sh("p", "rm -rf ~/.local/state/reprieve/checkpoints");
    println!(
        "| Peak memory, {files} files: {usual:.0} MB, and {:.0} MB for the first checkpoint | | | | |",
        peak()
    );
}

pub fn run(bench: &Bench) {
    let small = measure(bench, SMALL, 101);
    reach(&measure(bench, 10_000, 41));
    let large = measure(bench, LARGE, 21);
    against_small(&large, LARGE, &small);
    crowd(&large);
    for (at, moment) in ["before", "after"].into_iter().enumerate() {
        let path = large.home.join(file(1));
        let input = json!({ "file_path": path, "old_string": "a", "new_string": "b" });
        let edit = || {
            large.call("p", "s", "Edit", input.clone(), || {
                fs::write(&path, source(1, fastrand::usize(..))).unwrap()
            })[at]
        };
        compare(
            &format!("Hook {moment} an edit, {LARGE} files, against `/bin/true`"),
            "3",
            201,
            edit,
            || large.run("p", &["/bin/true"]),
        );
    }
    memory(&large, LARGE);
    against_jj(&large);
    small.sh("p", "rm -rf ~/.local/state");
    for line in 0..1000 {
        small.program("p", "s", || {
            if line % 2 == 0 {
                fs::write(small.home.join(file(line % 100)), source(line % 100, line)).unwrap();
            }
        });
    }
    small.sh("p", "du -sk ~/.local/state | cut -f1 > ~/size");
    let size = fs::read_to_string(small.home.join("size"))
        .unwrap()
        .trim()
        .parse::<f64>()
        .unwrap()
        / 1e3;
    println!(
        "| The store after 1,000 unknown lines, half of which change a file: {size:.1} MB | | | | |"
    );
}

pub fn at_scale(bench: &Bench) {
    const HUGE: usize = 500_000;
    let huge = measure(bench, HUGE, 5);
    against_small(&huge, HUGE, &project(&bench.with_home("beside"), SMALL));
    #[cfg(target_os = "linux")]
    monitor(&huge, HUGE);
}
