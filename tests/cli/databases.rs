//! SQLite databases that are in use.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rusqlite::Connection;

use crate::sandbox::{Sandbox, scale};

const FILL: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY, pad); CREATE INDEX i ON t (pad);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ROWS) INSERT INTO t SELECT i, hex(randomblob(100)) FROM n";

fn database(sandbox: &Sandbox, mode: &str, rows: usize) -> Connection {
    sandbox.write("app.db", "");
    let connection = Connection::open(sandbox.path("app.db")).unwrap();
    connection.busy_timeout(Duration::from_secs(1)).unwrap();
    connection
        .pragma_update(None, "journal_mode", mode)
        .unwrap();
    connection
        .execute_batch(&FILL.replace("ROWS", &rows.to_string()))
        .unwrap();
    connection
}

fn answer(connection: &Connection, query: &str) -> String {
    connection.query_row(query, [], |row| row.get(0)).unwrap()
}

/// At a scale of 50 these are 200 copies of 18 MB in each mode.
#[test]
fn each_copy_of_a_busy_database_is_sound_and_its_writer_sees_no_error() {
    for mode in ["wal", "delete"] {
        let sandbox = Sandbox::new();
        let writer = database(&sandbox, mode, 41_000);
        let is_over = &AtomicBool::new(false);
        let verdicts = std::thread::scope(|scope| {
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    writer.execute("UPDATE t SET pad = hex(randomblob(100)) WHERE id = abs(random() % 41000)", []).unwrap();
                    std::thread::sleep(Duration::from_millis(20));
                }
            });
            let copy = |_| {
                let restored = sandbox.bare(
                    "rm -rf ~/copy; reprieve keep app.db && reprieve restore app.db --to ~/copy",
                );
                let check = |copy: Connection| {
                    copy.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))
                };
                (
                    restored.status,
                    sandbox.exists("~/copy/app.db"),
                    Connection::open(sandbox.path("~/copy/app.db"))
                        .and_then(check)
                        .ok(),
                )
            };
            let verdicts: Vec<_> = (0..4 * scale()).map(copy).collect();
            is_over.store(true, Ordering::Relaxed);
            verdicts
        });
        assert!(
            verdicts
                .iter()
                .all(|verdict| *verdict == (0, true, Some("ok".into()))),
            "{mode}: {verdicts:?}"
        );
    }
}

#[test]
fn a_server_sees_its_rows_again_and_goes_on_writing() {
    for mode in ["wal", "delete"] {
        let sandbox = Sandbox::with_project();
        let server = database(&sandbox, mode, 500);
        let session = sandbox.session("s", ".");
        let (call, _) = session.begin("opaque migrate");
        Connection::open(sandbox.path("app.db"))
            .unwrap()
            .execute_batch("DROP TABLE t")
            .unwrap();
        session.fire("PostToolUse", call);
        sandbox
            .run(&["status"])
            .says("500 rows of t are gone from app.db");
        sandbox.run(&["undo"]).ok();
        server
            .execute("INSERT INTO t (pad) VALUES ('later')", [])
            .unwrap();
        assert_eq!(
            answer(&server, "SELECT count(*) || '' FROM t"),
            "501",
            "{mode}"
        );
        drop(server);
        assert_eq!(
            answer(
                &Connection::open(sandbox.path("app.db")).unwrap(),
                "PRAGMA integrity_check"
            ),
            "ok"
        );
        sandbox.run(&["status"]).says("Nothing is missing");
    }
}

#[test]
fn an_empty_database_is_no_later_work() {
    let sandbox = Sandbox::with_project();
    drop(database(&sandbox, "wal", 10));
    sandbox
        .session("s", ".")
        .run(&sandbox.program("reset", "rm app.db"))
        .ok();
    sandbox.write("app.db", "");
    Connection::open(sandbox.path("app.db"))
        .unwrap()
        .execute_batch("CREATE TABLE t (id)")
        .unwrap();
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        answer(
            &Connection::open(sandbox.path("app.db")).unwrap(),
            "SELECT count(*) || '' FROM t"
        ),
        "10"
    );
}
