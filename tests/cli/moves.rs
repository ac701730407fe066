//! Content that only changes its place: between names, across a project's edge, and from a log into its database.

use crate::sandbox::for_this_sed;
use crate::sandbox::{Sandbox, has};

#[test]
fn a_rewind_of_a_files_new_name_brings_back_the_old_one() {
    let sandbox = Sandbox::with_project();
    sandbox
        .session("s", ".")
        .run("mv drafts/idea.md src/idea.md")
        .ok();
    sandbox.run(&["rewind", "--session", "s", "src"]).ok();
    assert!(sandbox.exists("drafts/idea.md") && !sandbox.exists("src/idea.md"));
}

#[test]
fn a_rewind_leaves_what_a_program_has_brought_in() {
    let sandbox = Sandbox::with_project();
    let has_birth_times = sandbox
        .path("~/notes/todo.txt")
        .metadata()
        .unwrap()
        .created()
        .is_ok();
    sandbox
        .session("s", ".")
        .run(&sandbox.program("script", "mv ~/notes/todo.txt .; cp -p README.md made"))
        .ok();
    sandbox.run(&["rewind", "--session", "s"]).ok();
    assert!(sandbox.exists("todo.txt"));
    // Without birth times, a copy that has kept an old time cannot be told from a file that was moved in.
    assert_eq!(sandbox.exists("made"), !has_birth_times);
}

#[test]
fn a_persons_file_is_no_loss_when_it_moves_and_stays_theirs() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("s", ".");
    for (moving, name) in [
        ("mv ~/notes/todo.txt todo.txt".into(), "todo.txt"),
        (
            sandbox.program("copy", "cp drafts/idea.md copy.md; rm drafts/idea.md"),
            "copy.md",
        ),
    ] {
        assert_eq!(session.run(&moving).ok().stderr, "");
        sandbox.run(&["log"]).ok().says("Nothing is missing");
        session
            .run(&sandbox.program("remove", &format!("rm {name}")))
            .ok()
            .says("destroyed unsaved work");
        sandbox.run(&["undo"]).ok();
    }
    assert_eq!(session.run("mv drafts ~/notes").ok().stderr, "");
    sandbox.write(".git/index.lock", "");
    session.run("rm .git/index.lock").ok();
    sandbox.run(&["log"]).ok().says("Nothing is missing");
}

#[test]
fn a_rename_by_one_session_is_not_half_taken_back_with_another() {
    let sandbox = Sandbox::with_project();
    let (one, two) = (sandbox.session("one", "."), sandbox.session("two", "."));
    let (waiting, _) = one.begin("make");
    two.run(&sandbox.program("script", "mv drafts/idea.md drafts/new.md"))
        .ok();
    one.fire("PostToolUse", waiting);
    let before = sandbox.tree();
    sandbox.run(&["rewind", "--session", "one"]).ok();
    assert_eq!(sandbox.tree(), before);
}

fn with_database() -> Option<Sandbox> {
    let sandbox = has("sqlite3").then(Sandbox::with_project)?;
    sandbox.bare("sqlite3 app.db 'pragma journal_mode=wal; create table t(x); insert into t values(1),(2),(3)'").ok();
    Some(sandbox)
}

/// As a server that is still running does, this leaves its row in the log.
const LEAVE_LOG: &str = "sqlite3 app.db 'insert into t values(zeroblob(9000))' '.system kill -9 $PPID'; test -s app.db-wal";
const COUNT: &str = "'pragma integrity_check; select count(*) from t'";

#[test]
fn a_rewind_never_puts_a_database_under_a_later_log() {
    let Some(sandbox) = with_database() else {
        return;
    };
    let session = sandbox.session("s", ".");
    for table in ["a", "b"] {
        session
            .run(&format!(
                "sqlite3 app.db 'create table {table}(y); insert into t values(zeroblob(9000))'"
            ))
            .ok();
    }
    sandbox.bare(LEAVE_LOG).ok();
    sandbox.run(&["rewind", "--session", "s"]).says("conflict");
    assert_eq!(
        sandbox
            .bare(&format!(
                "sqlite3 app.db {COUNT}; sqlite3 app.restored-*.db {COUNT}"
            ))
            .ok()
            .stdout,
        "ok\n6\nok\n3\n"
    );
}

#[test]
fn a_log_that_its_database_takes_in_is_no_loss_and_can_be_rewound() {
    let Some(sandbox) = with_database() else {
        return;
    };
    sandbox.bare(LEAVE_LOG).ok();
    let session = sandbox.session("s", ".");
    assert_eq!(
        session
            .run("sqlite3 app.db 'insert into t values(5)'")
            .ok()
            .stderr,
        ""
    );
    session.run(LEAVE_LOG).ok();
    sandbox.run(&["rewind", "--session", "s"]).ok();
    assert_eq!(
        sandbox.bare(&format!("sqlite3 app.db {COUNT}")).ok().stdout,
        "ok\n4\n"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_log_that_a_watched_program_made_itself_is_not_brought_back() {
    let Some(sandbox) = with_database() else {
        return;
    };
    sandbox.bare("mv app.db ~/notes").ok();
    let database = sandbox.path("~/notes/app.db");
    sandbox
        .run(&[
            "run",
            "--watch",
            "--",
            "sqlite3",
            ":memory:",
            ".system sleep 0.1",
            &format!(".open {}", database.display()),
            "delete from t",
        ])
        .ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        sandbox
            .bare(&format!("sqlite3 ~/notes/app.db {COUNT}"))
            .ok()
            .stdout,
        "ok\n3\n"
    );
}

#[test]
fn a_rename_with_an_edit_is_no_loss() {
    for mover in ["mv", "git mv"] {
        let sandbox = Sandbox::with_project();
        sandbox.bare("seq 100 >> src/app.py").ok();
        let line = format!(
            "{mover} src/app.py src/z.py && {}",
            sandbox.program("edit", &for_this_sed("sed -i s/^7$/seven/ src/z.py"))
        );
        assert!(
            !sandbox
                .session("s", ".")
                .run(&line)
                .ok()
                .stderr
                .contains("destroyed"),
            "{mover}"
        );
        sandbox.run(&["log"]).says("Nothing is missing");
    }
}

#[test]
fn a_file_named_like_an_npm_package_keeps_its_name_in_a_move() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("mkdir @acme && echo 0 > @acme/cli && git add @acme && seq 100 >> @acme/cli")
        .ok();
    let line = format!(
        "git mv @acme/cli src && {}",
        sandbox.program("edit", &for_this_sed("sed -i s/^7$/seven/ src/cli"))
    );
    assert!(
        !sandbox
            .session("s", ".")
            .run(&line)
            .ok()
            .stderr
            .contains("destroyed")
    );
    sandbox.run(&["log"]).says("Nothing is missing");
}

/// With `TMPDIR` on a disk that ignores case, as a Mac's does, both names lead to one file.
#[test]
fn a_rename_that_changes_only_case_is_rewound() {
    for line in [
        "git mv README.md readme.md",
        "mv drafts x && mv x Drafts",
        "mv drafts/idea.md x && mv x drafts/IDEA.md",
    ] {
        let sandbox = Sandbox::with_project();
        let before = sandbox.tree();
        let session = sandbox.session("s", ".");
        session.run(&sandbox.program("rename", line)).ok();
        assert_ne!(sandbox.tree(), before, "{line}");
        let rewound = sandbox.run(&["rewind", "--session", "s"]).ok();
        assert_eq!(sandbox.tree(), before, "{line}: {rewound:?}");
    }
}
