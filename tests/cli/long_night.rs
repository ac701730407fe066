//! What must still hold once a log or a file has grown long.

use std::fs;

use reprieve_core::places::Places;
use reprieve_store::{Decider, Decision, End, Line, Record, Recorder, Stores};

use crate::sandbox::Sandbox;

#[test]
fn a_loss_is_told_at_once_after_many_harmless_changes_to_the_same_file() {
    let sandbox = Sandbox::with_project();
    sandbox.write("plan.md", "first idea\nsecond thought\nthird way\n");
    let session = sandbox.session("night", ".");
    for count in 0..26 {
        let code = format!("head -3 plan.md > new; echo count {count} >> new; mv new plan.md");
        assert_eq!(
            session.run(&sandbox.program("count", &code)).ok().stderr,
            ""
        );
    }
    session
        .run(&sandbox.program("wipe", "echo count 26 > plan.md"))
        .says("destroyed unsaved work that this session did not write: plan.md");
}

#[test]
fn a_large_file_that_grew_was_only_added_to_if_all_of_it_is_still_there() {
    let sandbox = Sandbox::with_project();
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = vec![0; 5 << 20];
    random.fill(&mut bytes);
    sandbox.write("take.raw", &bytes);
    let session = sandbox.session("night", ".");
    let add = sandbox.program("add", "echo more >> take.raw");
    assert_eq!(session.run(&add).ok().stderr, "");

    random.fill(&mut bytes[1 << 20..]);
    bytes.extend([1; 100]);
    sandbox.write("~/other", &bytes);
    session
        .run(&sandbox.program("redo", "cat ../other > take.raw"))
        .says("did not write: take.raw");
}

/// Entries of lines that are over, and that kept nothing.
fn add_notices(sandbox: &Sandbox, count: usize) -> Vec<String> {
    let places = Places {
        executable: "/usr/bin/true".into(),
        ..Places::under(sandbox.home.clone())
    };
    let retention = reprieve_core::config::Config::default().retention;
    let add = |_| {
        let line = Line::of_our_own(&sandbox.project, "claude", "make");
        let mut recorder = Recorder::new(&places, &retention, line.clone());
        let notice = Decision::notice(&line, "Nothing happened.", Decider::Rule);
        recorder.note(Record::Decision(notice)).unwrap();
        recorder.note(Record::Ended { how: End::Assumed }).unwrap();
        line.id
    };
    let ids = (0..count).map(add).collect();
    sandbox.own(&sandbox.home);
    for (path, _) in reprieve_host::files::walk(&places.home.join(".local")).flatten() {
        sandbox.own(&path);
    }
    ids
}

#[test]
fn the_log_forgets_the_oldest_entries_that_hold_nothing() {
    let sandbox = Sandbox::with_project();
    let loss = sandbox.agent("rm .env").ok().id_after("undo");
    let ids = add_notices(&sandbox, 10_005);
    sandbox.run(&["trash", "expire"]).ok();
    let places = Places::under(sandbox.home.clone());
    let stores = Stores::open(&places, &sandbox.project);
    let is_there = |id: &String| stores.read(id).unwrap().is_some();
    assert_eq!(ids.iter().position(is_there), Some(5));
    assert!(ids[5..].iter().all(is_there));
    sandbox.run(&["undo", &loss]).ok();
    assert!(sandbox.exists(".env"));
}

#[test]
fn the_log_counts_towards_the_size_of_the_store() {
    let sandbox = Sandbox::with_project();
    add_notices(&sandbox, 500);
    sandbox.run(&["trash", "expire"]).ok();
    let usage = fs::read_to_string(sandbox.path("~/.local/state/reprieve/usage")).unwrap();
    assert!(usage.trim().parse::<u64>().unwrap() >= 500 * 4096);
}
