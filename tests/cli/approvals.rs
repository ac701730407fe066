//! The queue of commands that wait for a person, and the notice that one can wire up.

use crate::sandbox::Sandbox;
use crate::sandbox::eventually;
use crate::terminal::Terminal;

const RULE: &str = "[[rule]]\nid = 'own'\nprogram = 'touch'\naction = 'ask'\n";

#[test]
fn a_command_waits_once_and_runs_guarded_in_its_directory() {
    let sandbox = Sandbox::with_project();
    sandbox.configure(RULE);
    let refuse = || {
        sandbox
            .bare("cd src; reprieve shell -c 'touch ran; rm app.py; exit 3'")
            .exits(126)
            .id_after("allow")
    };
    let [first, ..] = [refuse(), refuse(), refuse()];
    assert_eq!(
        sandbox
            .run(&["log"])
            .says("(3 times)")
            .stdout
            .matches("touch ran")
            .count(),
        1
    );
    let mut terminal = Terminal::open(
        &sandbox,
        &["reprieve", "allow", &first[..6], "--run"],
        "xterm",
    );
    assert_eq!(
        terminal
            .expect("[y/N]")
            .send("y\r")
            .expect("to the trash")
            .wait()
            .code(),
        Some(3)
    );
    assert!(sandbox.exists("src/ran"));
    sandbox.run(&["log"]).says("Nothing waits");
    sandbox.run(&["deny", &refuse()]).ok();
    sandbox.run(&["log"]).says("Nothing waits");
    sandbox
        .wrapped(&format!("reprieve deny {}", refuse()))
        .exits(126);
}

#[test]
fn a_masked_command_is_not_run_in_its_masked_form() {
    let sandbox = Sandbox::with_project();
    sandbox.configure(RULE);
    let id = sandbox
        .wrapped("API_TOKEN=hunter2hunter2 touch ran")
        .id_after("allow");
    sandbox
        .run(&["allow", &id, "--run"])
        .exits(1)
        .says("masked");
}

#[test]
fn the_users_command_hears_of_a_new_question_and_of_a_loss() {
    let sandbox = Sandbox::with_project();
    sandbox.configure(&format!("notify = 'cat >> ~/events'\n{RULE}"));
    (0..3).for_each(|_| _ = sandbox.wrapped("touch '$(date)'").exits(126));
    let session = sandbox.session("s", ".");
    session.run("echo own > own; rm own").ok();
    session.run(&sandbox.program("p", "rm drafts/idea.md")).ok();
    let text = sandbox
        .bare(
            &(eventually("grep -q loss ~/events && grep -q waiting ~/events") + "; sort ~/events"),
        )
        .stdout;
    let events: Vec<serde_json::Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        (events.len(), &events[0]["paths"][0], &events[1]["command"]),
        (
            2,
            &sandbox.path("drafts/idea.md").to_str().into(),
            &"touch '$(date)'".into()
        )
    );
}
