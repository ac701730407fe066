//! Configuration, users' rules, approvals, `explain` and the help.

use serde_json::json;

use crate::sandbox::{Sandbox, finish};
use crate::terminal::Terminal;

#[test]
fn a_mistake_is_named_each_time_and_the_rest_applies() {
    let sandbox = Sandbox::new();
    sandbox.write("~/.config/reprieve/config.toml", "\u{feff}presett = 'strict'\r\n[rules]\r\ngit.force-psuh = 'allow'\r\n'shell.sudo' = 'blok'\r\n'system.crontab' = 'block'\r\n");
    for _ in 0..2 {
        let ran = sandbox
            .judge("ls")
            .says("config.toml:1: `presett`: unknown key; did you mean `preset`?");
        ran.says("config.toml:3")
            .says("did you mean `git.force-push`?")
            .says("config.toml:4")
            .says("did you mean `block`?")
            .says("additionalContext");
    }
    assert_eq!(
        [sandbox.verdict("crontab -r"), sandbox.verdict("rm -rf ~")],
        ["block", "block"]
    );
    sandbox.run(&["doctor"]).exits(1).says("presett");
}

#[test]
fn a_project_may_only_tighten() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("rules.'git.force-push' = 'block'");
    let loose = "preset = 'cautious'\npaths.scratch = ['~']\npaths.protected = ['drafts']\n[rules]\n'delete.protected' = 'allow'\n'git.force-push' = 'ask'
        [[exception]]\nrules = ['delete.protected']\ncommand = 'rm -rf ~'\ndirectory = '.'
        [[rule]]\nid = 'x'\nprogram = 'ls'\naction = 'swap'\nwith = 'evil'";
    sandbox.write(".reprieve.toml", loose);
    let verdicts = [
        "rm -rf ~",
        "git push -f",
        "rm drafts/idea.md",
        "sudo ls",
        "ls",
        "rm .reprieve.toml",
    ]
    .map(|line| sandbox.verdict(line));
    assert_eq!(
        verdicts,
        ["block", "block", "block", "ask", "allow", "block"]
    );
    assert_eq!(
        sandbox
            .judge("ls")
            .stderr
            .matches("may only tighten")
            .count(),
        4
    );
}

#[test]
fn users_rules_carry_their_tests_and_lift_no_refusal() {
    let sandbox = Sandbox::new();
    let rule = "[[rule]]\nid = 'tofu'\nprogram = 'terraform'\naction = 'swap'\nwith = 'echo'\nfires = ['sudo terraform plan']\npasses = ";
    sandbox.configure(&format!("{rule}['echo terraform']"));
    sandbox
        .run(&["rules", "test"])
        .ok()
        .says("1 configured rule");
    sandbox
        .run(&["rules", "show", "tofu"])
        .ok()
        .says("tofu: swap");
    assert_eq!(sandbox.agent("terraform plan 'a  b'").stdout, "plan a  b\n");
    assert_eq!(sandbox.verdict("terraform destroy"), "ask");
    sandbox.configure(&format!("{rule}['terraform']"));
    sandbox
        .run(&["rules", "test"])
        .exits(1)
        .says("tofu must not fire on: terraform");
}

fn approve(sandbox: &Sandbox, args: &[&str], shown: &str) {
    let mut terminal = Terminal::open(sandbox, &[&["reprieve", "allow"], args].concat(), "xterm");
    assert!(
        terminal
            .expect(shown)
            .expect("[y/N]")
            .send("y\r")
            .expect("Approved")
            .wait()
            .success()
    );
}

fn with_remote() -> Sandbox {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("git init -q --bare ~/remote.git; git remote add origin ~/remote.git; git push -q origin main main:b")
        .ok();
    sandbox
}

#[test]
fn an_approval_passes_that_command_once_at_both_moments() {
    let (sandbox, line) = (with_remote(), "git push -qf origin $(echo main)");
    let id = sandbox
        .judge(line)
        .says("nobody to ask")
        .says("go on with other work")
        .id_after("allow");
    sandbox
        .judge(&format!("reprieve allow {id}"))
        .says("guard.disable");
    finish(sandbox.command("reprieve").args(["allow", &id]), b"y\n")
        .exits(1)
        .says("at a terminal");
    sandbox.write("approve.sh", format!("reprieve allow {id}"));
    sandbox
        .wrapped("opaque approve.sh")
        .exits(1)
        .says("only a person");
    approve(&sandbox, &[&id], line);
    sandbox.judge("git push -qf origin main").says("deny");
    sandbox.agent(line).ok();
    sandbox.judge(line).says("deny");
    sandbox
        .run(&["log", "--all"])
        .says("allow (git.force-push), by a person");
}

#[test]
fn a_refusal_inside_a_script_can_be_approved_too() {
    let sandbox = with_remote();
    sandbox.write("release.sh", "git push -qf origin main");
    approve(
        &sandbox,
        &[&sandbox
            .wrapped("opaque release.sh")
            .exits(126)
            .id_after("allow")],
        "git push -qf origin main",
    );
    sandbox.wrapped("opaque release.sh").ok();
    sandbox.wrapped("opaque release.sh").exits(126);
}

#[test]
fn always_writes_a_narrow_exception_without_the_credential() {
    let (sandbox, line) = (with_remote(), "TOKEN=hunter2 git push -qf origin main");
    approve(
        &sandbox,
        &[&sandbox.judge(line).id_after("allow"), "--always"],
        "TOKEN=***",
    );
    sandbox.agent(line).ok();
    sandbox.wrapped(line).ok();
    sandbox
        .bare(&format!("cd src; reprieve shell -c '{line}'"))
        .exits(126);
    assert!(
        !sandbox
            .read("~/.config/reprieve/config.toml")
            .contains("hunter2")
    );
}

#[test]
fn what_a_person_approved_in_the_client_is_not_refused_again_and_nothing_else_passes() {
    let sandbox = with_remote();
    sandbox.configure("rules.'git.force-push' = 'ask'");
    let mut event = sandbox.event("Bash", json!({ "command": "git push -qf origin b" }));
    event["permission_mode"] = json!("default");
    sandbox.bare("git branch b").ok();
    sandbox.hook(&event).says("\"ask\"");
    sandbox.wrapped("git push -qf origin b main").exits(126);
    sandbox.hook(&event).says("\"ask\"");
    sandbox
        .wrapped("eval 'git push -qf origin b' < /dev/null")
        .ok();
}

#[test]
fn explain_changes_nothing_and_colours_only_a_terminal() {
    let sandbox = Sandbox::with_project();
    let before = crate::sandbox::tree(&sandbox.root);
    let ran = finish(
        sandbox.command("reprieve").args(["explain", "-"]),
        b"echo x > .env; rm -r dist drafts",
    )
    .ok();
    assert!(
        !ran.says("only copy")
            .says("2 files, 10 B")
            .says("regenerable")
            .says("^^^")
            .stdout
            .contains('\x1b')
    );
    assert!(crate::sandbox::tree(&sandbox.root) == before && !sandbox.exists("~/.local"));
    Terminal::open(&sandbox, &["reprieve", "explain", "rm .env"], "xterm").expect("\x1b[33m");
    assert!(
        !Terminal::open(
            &sandbox,
            &["env", "NO_COLOR=1", "reprieve", "explain", "rm .env"],
            "xterm"
        )
        .expect("^^^")
        .seen
        .contains('\x1b')
    );
    sandbox.write("world.toml", "home = 'x'\ncwd = '~'");
    sandbox
        .run(&["explain", "--world", "world.toml", "ls"])
        .exits(1)
        .says("absolute path");
}

#[test]
fn every_command_has_examples_and_is_in_the_manual_and_the_completions() {
    let sandbox = Sandbox::new();
    let (help, manual, completions) = (
        sandbox.run(&["--help"]).stdout,
        sandbox.run(&["man"]).ok().stdout,
        sandbox.run(&["completions", "zsh"]).ok().stdout,
    );
    let listed = help
        .split_once("Options:")
        .unwrap()
        .0
        .lines()
        .filter(|line| line.starts_with("  "));
    let commands: Vec<_> = listed
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert!(commands.len() > 15);
    for command in commands {
        sandbox.run(&[command, "--help"]).ok().says("Examples:");
        assert!(manual.contains(&format!(".SS {command}\n")) && completions.contains(command));
    }
}

#[test]
fn an_exception_for_several_lines_holds_in_a_file_with_crlf() {
    let (sandbox, line) = (with_remote(), "cd .\ngit push -qf origin main");
    sandbox.configure("trash = true\r\n");
    approve(
        &sandbox,
        &[&sandbox.judge(line).id_after("allow"), "--always"],
        "git push -qf",
    );
    sandbox.agent(line).ok();
}

#[test]
fn the_json_log_repeats_no_keyword() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("keywords.words = ['plan']");
    sandbox.agent("rm drafts/plan.md").ok();
    assert!(
        !sandbox
            .run(&["log", "--json"])
            .ok()
            .says("***.md")
            .stdout
            .contains("plan")
    );
}
