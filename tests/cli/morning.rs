//! The morning's screens as a whole, and taking work back by prompt, by hunk and with its commits.

use crate::sandbox::{Ran, Sandbox};
use crate::terminal::Terminal;

/// With ids, times and commits made the same in each run.
fn screen(ran: Ran) -> String {
    let text = ran.ok().stdout;
    let is_ours = |word: &&str| {
        reprieve_store::is_id(word)
            && text
                .lines()
                .any(|row| row.trim_start().starts_with(&format!("{word}  ")))
    };
    let ids: Vec<_> = text
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(is_ours)
        .collect();
    let steady = |word: &str| match word {
        _ if ids.contains(&word) => "ID".into(),
        _ if word.contains("/reprieve-test-") => "PATH".into(),
        _ if word.contains("-rewound-") => "BRANCH-rewound-ID".into(),
        "Mon" | "Tue" | "Wed" | "Thu" | "Fri" | "Sat" | "Sun" => "DAY".into(),
        _ if word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            "COMMIT".into()
        }
        _ if word.len() >= 5 && word.bytes().all(|byte| b"0123456789:-".contains(&byte)) => {
            "TIME".into()
        }
        _ => word.to_owned(),
    };
    text.lines()
        .map(|row| row.split(' ').map(steady).collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

fn night() -> Sandbox {
    let sandbox = Sandbox::with_project();
    sandbox.bare("git init -q --bare ~/remote; git remote add origin ~/remote; seq 30 > list; git add list; git commit -qm list").ok();
    sandbox.write("~/../bin/make", "#!/bin/sh\nexit 1\n");
    sandbox.bare("chmod +x ~/../bin/make").ok();
    let session = sandbox.session("night", ".");
    session.prompt("Rename the title");
    session.edit("README.md", "readme", "title");
    session.run("git commit -qm 'Name it' README.md").ok();
    session.prompt("Clean up");
    session.run("git checkout src/app.py").ok();
    session
        .run(
            &sandbox
                .program("tidy", "rm -r drafts")
                .replace(&*sandbox.root.to_string_lossy(), "$TMPDIR/.."),
        )
        .ok();
    session.run("make test").exits(1);
    sandbox
}

#[test]
fn the_report_fits_one_screen() {
    let sandbox = night();
    let session = sandbox.session("night", ".");
    session.run("git push -q origin main").ok();
    sandbox.hook(&serde_json::json!({
        "session_id": "night", "prompt_id": "p", "cwd": sandbox.project, "permission_mode": "bypassPermissions",
        "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": { "command": "terraform destroy" },
    }));
    insta::assert_snapshot!("status", screen(sandbox.run(&[])));
    insta::assert_snapshot!("session", screen(sandbox.run(&["sessions", "last"])));
    assert_eq!(
        sandbox.run(&["status", "--short"]).stdout,
        "3 missing, 1 waiting\n"
    );
    sandbox.bare("reprieve deny last; reprieve undo night").ok();
    assert_eq!(
        sandbox.run(&["status", "--short"]).stdout,
        "nothing missing\n"
    );
}

#[test]
fn a_plan_is_shown_in_words_and_as_json() {
    let sandbox = night();
    insta::assert_snapshot!(
        "rewind",
        screen(sandbox.run(&["rewind", "--session", "last", "--dry-run"]))
    );
    let done = sandbox
        .run(&["rewind", "--turn", "last", "--json"])
        .ok()
        .json();
    assert!(done["ok"] == true && done["undo"].is_string(), "{done}");
    assert_eq!(
        sandbox
            .bare("cat README.md src/app.py drafts/idea.md")
            .stdout,
        "title\napp\nedited\nidea\n"
    );
    assert_eq!(
        sandbox.run(&["undo", "zzzzzzzz", "--json"]).exits(1).json()["error"],
        "not_found"
    );
}

#[test]
fn the_help_is_grouped_by_job() {
    insta::assert_snapshot!("help", Sandbox::new().run(&["--help"]).ok().stdout);
}

#[test]
fn a_plan_that_was_shown_leaves_what_has_changed_since() {
    let sandbox = Sandbox::with_project();
    sandbox
        .session("s", ".")
        .run("echo agent > .env; echo new > made")
        .ok();
    let mut terminal = Terminal::open(&sandbox, &["reprieve", "rewind", "--session", "s"], "xterm");
    terminal.expect("[y/N]");
    sandbox.write(".env", "mine\n");
    assert_eq!(
        terminal
            .send("y\r")
            .expect("changed since the plan was made")
            .wait()
            .code(),
        Some(1)
    );
    assert!(sandbox.read(".env") == "mine\n" && !sandbox.exists("made"));
}

#[test]
fn hunks_and_prompts_are_chosen_in_review() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("seq 30 > list; mkdir ~/other").ok();
    sandbox.session("far", "~/other").run("echo x > file").ok();
    let session = sandbox.session("s", ".");
    session.prompt("Number it");
    session.edit("list", "3\n", "three\n");
    session.edit("list", "28\n", "late\n");
    session.prompt("Tidy");
    session.run("rm .env").ok();
    let mut screen = Terminal::of_width(&sandbox, &["reprieve", "review"], "xterm", 80);
    screen
        .shows("Sessions (o: other)")
        .shows("LOST rm .env")
        .send("x")
        .shows("Dismissed");
    sandbox.run(&["status"]).says("Nothing is missing");
    screen
        .send("t")
        .shows("[y/N] Take back this prompt")
        .send("y")
        .shows("Rewinding 1 command");
    assert!(sandbox.exists(".env"));
    screen
        .send("1W")
        .expect("(1/2)")
        .send("n\r")
        .expect("(2/2)")
        .send("y\r")
        .expect("Press Enter")
        .send("\r");
    assert!(sandbox.read("list").contains("three") && !sandbox.read("list").contains("late"));
    screen
        .shows("Sessions")
        .send("o")
        .shows("claude far")
        .send("q")
        .wait();
}

#[test]
fn a_rewind_after_a_pull_parks_only_the_sessions_commits() {
    let sandbox = Sandbox::with_project();
    let set_up = "git clone -q --bare . ~/remote; git remote add origin ~/remote; git fetch -q; git branch -qu origin/main
        git clone -q ~/remote ~/theirs; cd ~/theirs; echo theirs > new; git add .; git commit -qm theirs; git push -q";
    sandbox.bare(set_up).ok();
    let session = sandbox.session("s", ".");
    session.run("git pull -q && git switch -qc feature").ok();
    session.edit("README.md", "readme", "title");
    session.run("git commit -qam title").ok();
    sandbox
        .run(&["rewind", "--session", "s"])
        .ok()
        .says("1 commit on the branch feature");
    let state = sandbox.bare(
        "git branch --show-current; git log -1 --format=%s; git status -s -uno; cat new README.md",
    );
    assert_eq!(
        state.stdout,
        "main\ntheirs\n M src/app.py\ntheirs\nreadme\n"
    );
}

#[test]
fn commits_that_someone_has_built_on_stay() {
    let sandbox = Sandbox::with_project();
    sandbox
        .session("s", ".")
        .run("echo new > made; git add made; git commit -qm made")
        .ok();
    sandbox.bare("git commit -qam mine").ok();
    sandbox
        .run(&["rewind", "--session", "s"])
        .ok()
        .says("stays     the commit");
    assert_eq!(
        sandbox
            .bare("git log --format=%s; git status -s -uno")
            .stdout,
        "mine\nmade\nstart\n D made\n"
    );
}

#[test]
fn a_session_is_rewound_after_its_worktree_was_merged_and_removed() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("git worktree add -q ~/task").ok();
    sandbox
        .session("s", "~/task")
        .run("echo title > README.md; echo new > made; git add .; git commit -qm task")
        .ok();
    sandbox
        .bare("git merge -q task; git worktree remove ~/task; git branch -qd task")
        .ok();
    sandbox
        .run(&["rewind", "--session", "last"])
        .ok()
        .says("stays     the commit");
    assert!(
        sandbox.read("README.md") == "readme\n"
            && !sandbox.exists("made")
            && !sandbox.exists("~/task")
    );
}

#[test]
fn blame_follows_a_rename_and_a_persons_edit() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("seq 3 > list").ok();
    let session = sandbox.session("s", ".");
    session.prompt("Spell it");
    session.edit("list", "2", "two");
    session.prompt("Move it");
    session.run("mv list moved").ok();
    sandbox.write("moved", format!("mine\n{}", sandbox.read("moved")));
    insta::assert_snapshot!("blame", screen(sandbox.run(&["blame", "moved"])));
}
