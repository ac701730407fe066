//! A long night beside a live database, a growing log and a large file that keeps being rewritten.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use nix::sys::resource::{UsageWho, getrusage};

use crate::{Bench, median};

const LINES: usize = 3_000;
const LIMIT_MB: f64 = 512.0 * 1.048_576;
const LARGE_FILE: usize = 80 << 20;
const LINES_PER_REWRITE: usize = 50;

/// It commits every 20 ms to a database of 18 MB, until its input is closed.
const WRITER: &str = "
import os, random, select, sqlite3, sys
db = sqlite3.connect('dev.db', timeout=1)
db.execute('pragma journal_mode=wal')
db.execute('create table t (id integer primary key, v blob)')
db.executemany('insert into t values (?, ?)', ((n, os.urandom(900)) for n in range(18000)))
db.commit()
print(flush=True)
while not select.select([sys.stdin], [], [], .02)[0]:
    db.execute('update t set v = ? where id = ?', (os.urandom(900), random.randrange(18000)))
    db.commit()
";

fn rewrite(file: &File) {
    let mut block = vec![0; 1 << 20];
    for at in (0..LARGE_FILE).step_by(block.len()) {
        fastrand::fill(&mut block);
        file.write_all_at(&block, at as u64).unwrap();
    }
}

fn store_mb(bench: &Bench) -> f64 {
    // A sweep may delete a file while it is counted.
    bench.sh("p", "du -sk ~/.local | cut -f1 > ~/size");
    let size = fs::read_to_string(bench.home.join("size")).unwrap();
    size.trim().parse::<f64>().unwrap() * 1.024e-3
}

pub fn run(bench: &Bench) {
    let bench = bench.with_home("night");
    bench.sh(
        "p",
        "mkdir -p ~/.config/reprieve; printf '[retention]\nsize = \"512 MiB\"\n' > ~/.config/reprieve/config.toml
         printf 'dev.db*\n*.log\nmodel.bin\n' > .gitignore; seq 100 > app.py",
    );
    bench.commit("p");
    let path = |name: &str| bench.home.join("p").join(name);
    fs::write(path("draft.md"), "a person's only copy\n").unwrap();
    let mut log = File::create(path("server.log")).unwrap();
    let large = File::create(path("model.bin")).unwrap();
    rewrite(&large);
    let mut server = bench.command("p", &["python3", "-c", WRITER]);
    server.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();

    let mut times = Vec::new();
    let mut largest: f64 = 0.0;
    for line in 0..LINES {
        let [before, after] = bench.program("p", "s", || {
            writeln!(log, "{}", format!("request {line} ").repeat(80)).unwrap();
            fs::write(path("app.py"), format!("version = {line}\n")).unwrap();
            if line == 5 {
                fs::remove_file(path("draft.md")).unwrap();
            }
            if line % LINES_PER_REWRITE == 10 {
                rewrite(&large);
            }
        });
        times.push(before + after);
        if line % 10 == 0 {
            largest = largest.max(store_mb(&bench));
        }
    }
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success(), "the writer saw an error");
    bench.run("p", &[&bench.reprieve, "restore", "draft.md"]);
    assert_eq!(
        fs::read_to_string(path("draft.md")).unwrap(),
        "a person's only copy\n"
    );

    let first = median(times[..100].to_vec());
    let last = median(times[LINES - 100..].to_vec());
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as f64 / 1e3;
    println!(
        "| A night of 3,000 lines: the last hundred, against the first | {last:.2} | {first:.2} | {:.2} | 1.25 |",
        last / first
    );
    println!(
        "| The store at its largest in that night, {largest:.0} MB, against its limit | | | {:.2} | 1.1 |",
        largest / LIMIT_MB
    );
    println!("| Peak memory of any process in that night: {peak:.0} MB | | | | |");
}
