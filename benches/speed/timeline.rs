//! Reading a long journal, and rewinding a long session.

use std::fs;
use std::io::{Read, Write};

use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::rules::{Expected, Keep};
use reprieve_store::End;
use reprieve_store::{Line, Recorder, Stores, new_id};

use crate::{Bench, compare, timed};

/// Lines of three agents at a time, 200 to a session, each of which changes a file. One in 100 guts it.
fn with_lines(bench: &Bench, count: usize) -> Bench {
    let bench = bench.with_home(&format!("lines-{count}"));
    bench.sh("p", "git init -q; echo rare > rare");
    bench.run("p", &[&bench.reprieve, "shell", "-c", "rm rare"]);
    let (project, retention) = (bench.home.join("p"), Config::default().retention);
    let places = Places {
        executable: "/bin/true".into(),
        ..Places::under(bench.home.clone())
    };
    let (stores, began) = (
        Stores::open(&places, &project),
        reprieve_host::clock::now() - count as u64 * 1000,
    );
    for at in 0..count {
        let (path, text) = (project.join(format!("f{}", at % 200)), "one two three\n");
        fs::write(&path, text).unwrap();
        let (id, at_time, session) = (
            new_id(),
            began + at as u64 * 1000,
            Some(format!("s{}-{}", at / 600, at % 3)),
        );
        let line = Line {
            id,
            at: at_time,
            session,
            project: project.as_path().into(),
            cwd: project.as_path().into(),
            command: "make".into(),
            client: "claude".into(),
            undoes: None,
        };
        let mut recorder = Recorder::new(&places, &retention, line);
        recorder
            .keep_all(&[Keep::new(path.clone(), false, Expected::Unknown)])
            .unwrap();
        fs::write(&path, if at % 100 == 0 { "" } else { "one two four\n" }).unwrap();
        recorder
            .line_ended(&stores, End::Reported { succeeded: None })
            .unwrap();
    }
    bench
}

fn first_frame(bench: &Bench) -> f64 {
    let size = nix::pty::Winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let pair = nix::pty::openpty(Some(&size), None).unwrap();
    let (mut command, mut master) = (
        bench.command("p", &["setsid", "--ctty", &bench.reprieve, "review"]),
        fs::File::from(pair.master),
    );
    command
        .stdin(pair.slave.try_clone().unwrap())
        .stdout(pair.slave);
    let (mut child, mut seen, mut buffer) = (None, String::new(), [0; 1 << 14]);
    let time = timed(|| {
        child = command.spawn().ok();
        while !seen.contains("quit") {
            let count = master.read(&mut buffer).unwrap();
            seen += &String::from_utf8_lossy(&buffer[..count]);
        }
    });
    master.write_all(b"q").unwrap();
    child.unwrap().wait().unwrap();
    time
}

pub fn run(bench: &Bench) {
    let (long, short) = (with_lines(bench, 100_000), with_lines(bench, 1_000));
    for command in ["log", "sessions", "log rare", "restore rare --to old"] {
        let run = |bench: &Bench| {
            bench.sh("p", "rm -rf old");
            let mut argv = vec![&*bench.reprieve];
            argv.extend(command.split(' '));
            bench.run("p", &argv)
        };
        compare(
            &format!("`{command}` with 100,000 lines, against 1,000"),
            "2",
            41,
            || run(&long),
            || run(&short),
        );
    }
    compare(
        "The first frame of `review`, the same",
        "2",
        21,
        || first_frame(&long),
        || first_frame(&short),
    );
}

pub fn rewind(bench: &Bench) {
    let bench = bench.with_home("rewind");
    bench.sh("p", "for n in $(seq 0 999); do seq $n 1200 > f$n; done");
    bench.commit("p");
    let change = |at: usize| {
        fs::write(
            bench.home.join(format!("p/f{at}")),
            format!("{}\n", fastrand::u64(..)),
        )
        .unwrap()
    };
    let rewind = || {
        let session = new_id();
        (0..1000).for_each(|at| _ = bench.program("p", &session, || change(at)));
        let time = bench.run("p", &[&bench.reprieve, "rewind", "--session", &session]);
        bench.sh("p", "git diff --quiet");
        time
    };
    let checkout = || {
        (0..1000).for_each(change);
        bench.run("p", &["git", "checkout", "-q", "."])
    };
    compare(
        "Rewinding 1,000 lines over 1,000 files, against `git checkout`",
        "10",
        3,
        rewind,
        checkout,
    );
}
