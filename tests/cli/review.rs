//! `reprieve review` on a real PTY of 80 by 24.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use crate::sandbox::Sandbox;
use crate::terminal::Terminal;

fn review(sandbox: &Sandbox) -> Terminal {
    Terminal::of_width(sandbox, &["reprieve", "review"], "xterm", 80)
}

#[test]
fn keys_restore_undo_rewind_and_pin() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("s", ".");
    session.prompt("Tidy the shop");
    session.edit("README.md", "readme", "a title");
    session.run("echo new > .env").ok();
    session.run("rm -r drafts").ok();
    let mut screen = review(&sandbox);
    screen
        .shows("» Tidy the shop")
        .shows("LOST rm -r drafts")
        .shows("deleted  drafts/plan.md")
        .shows("-idea")
        .shows("q quit");
    screen
        .send("p")
        .shows(", pinned")
        .send("\tj")
        .shows("-plan")
        .send("r")
        .shows("[y/N] Restore drafts/plan.md")
        .send("y")
        .shows("To take this back");
    assert!(sandbox.exists("drafts/plan.md") && !sandbox.exists("drafts/idea.md"));
    screen
        .send("2/.env\r")
        .shows("+new")
        .send("u")
        .shows("Would undo")
        .send("n")
        .shows("Nothing was changed");
    screen
        .send("u")
        .shows("[y/N] Undo")
        .send("y")
        .shows("Undoing");
    assert_eq!(sandbox.read(".env"), "secret\n");
    screen
        .send("/readme\r")
        .shows("+a title")
        .send("w")
        .shows("Would rewind")
        .send("y")
        .shows("Rewinding");
    assert_eq!(
        [sandbox.read("README.md"), sandbox.read("drafts/idea.md")],
        ["readme\n", "idea\n"]
    );
    assert!(
        screen
            .send("?")
            .shows("change pane")
            .send("q")
            .expect("\x1b[?1049l")
            .wait()
            .success()
            && screen.echoes()
    );
}

#[test]
fn it_follows_a_running_agent_and_answers_its_questions() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("[[rule]]\nid = 'own'\nprogram = 'touch'\naction = 'ask'\n");
    let mut screen = review(&sandbox);
    screen.shows("No agent has been at work");
    sandbox.judge("touch one");
    screen
        .shows("WAIT touch one")
        .send("d")
        .shows("Turned down");
    sandbox.judge("touch two");
    screen
        .shows("WAIT touch two")
        .send("A")
        .expect("[y/N]")
        .send("y\r")
        .expect("Press Enter")
        .send("\r")
        .shows("Sessions");
    assert!(sandbox.exists("two") && !sandbox.exists("one"));
}

#[test]
fn text_stays_text_and_a_signal_leaves_the_terminal_sane() {
    let sandbox = Sandbox::with_project();
    sandbox
        .session("s", ".")
        .run("printf '\\033]0;title\\007' > 'x\x1b[31my'")
        .ok();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let mut screen = Terminal::of_width(
            &sandbox,
            &["env", "NO_COLOR=1", "reprieve", "review"],
            "xterm",
            80,
        );
        screen.shows("x\\x1b[31my").shows("+\\x1b]0;title");
        assert!(
            !screen.echoes()
                && !screen.seen.contains("\x1b]0;")
                && !screen.seen.contains("[38;")
                && !screen.seen.contains("\x1b[31m")
        );
        assert_eq!(
            screen.signal(signal).expect("\x1b[?1049l").wait().signal(),
            Some(signal as i32)
        );
        assert!(screen.echoes() && !screen.screen.screen().hide_cursor());
    }
    sandbox.run(&["review"]).exits(1).says("needs a terminal");
}

#[test]
fn it_ends_when_its_terminal_is_closed() {
    let sandbox = Sandbox::with_project();
    let mut screen = review(&sandbox);
    screen.shows("q quit").master = None;
    assert!(!screen.wait().success());
}
