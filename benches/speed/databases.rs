//! What a PostgreSQL database in the checkpoint costs. It needs a server's programs, and a user other than root.

use std::fs;

use crate::{Bench, compare};

const ROWS: &str = "CREATE TABLE t AS SELECT n, md5(n::text) AS a, repeat(md5(n || 'x'), 5) AS b FROM generate_series(1, 100000) n";

fn store_size(bench: &Bench) -> f64 {
    bench.sh(
        "p",
        "du -sk ~/.local/state/reprieve/content | cut -f1 > ~/size",
    );
    fs::read_to_string(bench.home.join("size"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

pub fn run(bench: &Bench) {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let Some(tools) = versions.map(|version| version.path().join("bin")).max() else {
        return eprintln!("PostgreSQL is not installed, so its rows are left out");
    };
    if nix::unistd::geteuid().is_root() {
        return eprintln!("PostgreSQL does not run as root, so its rows are left out");
    }
    let bench = bench.with_home("postgres");
    let home = bench.home.display();
    let run = |script: &str| {
        bench.sh(
            "p",
            &format!(
                "PATH={}:$PATH; export PGHOST={home}; {script}",
                tools.display()
            ),
        )
    };
    run(&format!(
        "git init -q; initdb -D ~/pg -A trust; pg_ctl -D ~/pg -o \"-k {home} -h '' -c autovacuum=off\" -w start; createdb app; psql app -c \"{ROWS}\""
    ));
    let line = |project: &str| bench.program(project, project, || {}).iter().sum::<f64>();
    bench.sh("plain", "git init -q");
    fs::write(
        bench.home.join("p/.env"),
        format!("DATABASE_URL=postgresql:///app?host={home}\n"),
    )
    .unwrap();
    let first = || {
        run("rm -rf ~/.local/state/reprieve/content ~/.local/state/reprieve/databases");
        bench.program("p", "p", || {})[0]
    };
    compare(
        "Keeping a database of 20 MB, against `pg_dump`",
        "1.5",
        9,
        first,
        || run("pg_dump app > ~/dump"),
    );
    compare(
        "What an unchanged database adds to an unknown line, against two runs of `psql -c ''`",
        "1",
        51,
        || line("p") - line("plain"),
        || run("psql -X postgres -c 'SELECT 1'; psql -X postgres -c 'SELECT 1'"),
    );
    let before = store_size(&bench);
    bench.program("p", "p", || {
        _ = run("psql app -c \"UPDATE t SET a = 'new' WHERE n % 20000 = 0\"")
    });
    println!(
        "| The room for a second version after five changed rows, against the first | | | {:.3} | 0.1 |",
        store_size(&bench) / before - 1.0
    );
    run("pg_ctl -D ~/pg -m immediate stop");
}
