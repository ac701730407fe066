//! Undo, restore, the log, the trash and retention.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, has};
use crate::sandbox::{eventually, for_this_sed};

#[test]
fn one_undo_reverses_a_whole_line_and_only_that_line() {
    for line in [
        "for f in drafts/*; do rm \"$f\"; done; rmdir drafts; echo x > .env && rm ~/notes/todo.txt",
        "rm README.md; rm -r drafts",
        "echo x 1<>.env",
        "rm .env && cp README.md .env",
        &for_this_sed("sed -i s/s/S/ .env && sed -i s/e/E/ .env && rm .env"),
        "rm -r drafts && mkdir drafts && echo new > drafts/idea.md",
        "mv drafts/idea.md drafts/plan.md",
        "f=$(echo .env); echo x > \"$f\"; cp README.md \"$(echo drafts)/idea.md\"",
        "n=0; echo x > drafts/${NAME:=idea}.md; test $NAME = idea",
        "git reset -q --hard && git clean -qfdx -e dist",
        "echo .env | xargs -I{} sh -c 'echo x > {}'",
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.write("earlier", "1");
        sandbox.agent("rm earlier").ok();
        let before = sandbox.tree();
        sandbox.agent(line).ok();
        assert_ne!(sandbox.tree(), before, "{line}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "{line}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read("earlier"), "1");
        sandbox.run(&["undo"]).exits(1).says("nothing to undo");
    }
}

#[test]
fn an_only_copy_that_the_line_moves_is_still_kept() {
    for line in [
        "mkdir lib; rmdir lib && mv src lib && echo x > lib/app.py",
        "mv drafts old && mv src drafts && cp README.md drafts/app.py",
        "rm -r drafts && ln -s src drafts && echo x > drafts/app.py",
        "git mv src lib && echo x > lib/app.py",
        "mv src dist/ && echo x > dist/src/app.py && rm -r dist",
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.agent(line).ok();
        sandbox.run(&["undo"]).ok();
        sandbox.bare("grep -rq edited --exclude-dir=.git .").ok();
    }
}

#[test]
fn later_work_stays_and_the_old_version_goes_alongside() {
    for line in [
        "rm -r drafts",
        "echo x > drafts/idea.md",
        &for_this_sed("sed -i s/i/I/ drafts/idea.md"),
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.agent(line).ok();
        let mut finished = sandbox.event("Bash", json!({ "command": line }));
        finished["hook_event_name"] = json!("PostToolUse");
        assert_eq!(sandbox.hook(&finished).ok().stdout, "");
        sandbox.write("drafts/idea.md", "later work\n");
        sandbox.run(&["undo"]).ok().says("conflict");
        assert_eq!(
            sandbox
                .bare("cat drafts/idea.md drafts/idea.restored-*.md drafts/plan.md")
                .stdout,
            "later work\nidea\nplan\n",
            "{line}"
        );
    }
}

#[test]
fn a_dry_run_changes_nothing_and_an_undo_can_be_undone() {
    let sandbox = Sandbox::with_project();
    let before = sandbox.tree();
    sandbox.agent("rm -r drafts; echo x > .env").ok();
    let after = sandbox.tree();
    sandbox
        .run(&["undo", "--dry-run"])
        .ok()
        .says("Would undo")
        .says("drafts");
    assert_eq!(sandbox.tree(), after);
    let undo = sandbox.run(&["undo"]).ok().id_after("undo");
    assert_eq!(sandbox.tree(), before);
    sandbox.run(&["undo", &undo]).ok();
    assert_eq!(sandbox.tree(), after);
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn a_command_that_changed_nothing_does_not_take_the_undo() {
    let sandbox = Sandbox::with_project();
    sandbox.agent("rm -r drafts").ok();
    sandbox.agent("false && echo x > .env");
    assert!(
        !sandbox
            .agent("git reset --hard nope")
            .stderr
            .contains("reprieve")
    );
    sandbox.run(&["undo"]).ok();
    assert!(sandbox.exists("drafts"));
}

#[test]
fn restore_gets_one_file_of_any_version() {
    let sandbox = Sandbox::with_project();
    let first = sandbox.agent("rm -r drafts").ok().id_after("undo");
    sandbox.write("drafts/idea.md", "second\n");
    sandbox.agent("rm -r drafts").ok();
    sandbox
        .run(&["log", "drafts/idea.md"])
        .ok()
        .says(&first)
        .says("in the trash");
    sandbox.run(&["restore", "drafts/idea.md"]).ok();
    sandbox
        .run(&[
            "restore",
            "drafts/idea.md",
            "--from",
            &first,
            "--to",
            "old/here",
        ])
        .ok();
    assert_eq!(
        [
            sandbox.read("drafts/idea.md"),
            sandbox.read("old/here/idea.md")
        ],
        ["second\n", "idea\n"]
    );
    assert!(!sandbox.exists("drafts/plan.md"));
    sandbox
        .run(&["restore", "never"])
        .exits(1)
        .says("nothing was kept");
}

#[test]
fn each_project_has_its_own_latest() {
    let sandbox = Sandbox::new();
    sandbox
        .bare("mkdir ~/a ~/b && echo 1 > ~/a/f && echo 2 > ~/b/f")
        .ok();
    sandbox.bare("cd ~/a && reprieve rm f").ok();
    sandbox.bare("cd ~/b && reprieve rm f").ok();
    sandbox.run(&["undo"]).exits(1).says("~/a").says("~/b");
    sandbox
        .bare("cd ~/a && reprieve undo && test ! -e ~/b/f")
        .ok();
    sandbox
        .run(&["undo"])
        .exits(1)
        .says("another has something");
    let mut asked = crate::terminal::Terminal::open(&sandbox, &["reprieve", "undo"], "xterm");
    assert!(asked.expect("Undo that?").send("y\r").wait().success());
    assert!(sandbox.exists("~/a/f") && sandbox.exists("~/b/f"));
}

#[test]
fn other_programs_see_our_trash_and_may_empty_it() {
    let sandbox = Sandbox::with_project();
    sandbox.write("a 100% é", "x");
    sandbox.agent("rm -r drafts a*").ok();
    sandbox
        .run(&["trash", "list"])
        .ok()
        .says("~/project/drafts")
        .says("2 files");
    if has("trash-list") {
        sandbox
            .bare("trash-list")
            .says("project/a 100% é")
            .says("project/drafts");
    }
    sandbox
        .bare("mv ~/.local/state ~/state && reprieve trash list && mv ~/state ~/.local/state")
        .says("no longer in the log")
        .says("a 100% é");
    sandbox.bare("cd ~/.local/share/Trash && rm -r files/* info/* && echo theirs > files/drafts && echo '[Trash Info]' > info/drafts.trashinfo").ok();
    sandbox
        .run(&["undo"])
        .exits(1)
        .says("no longer in the trash");
    sandbox.run(&["trash", "empty"]).ok();
    assert_eq!(
        sandbox.read("~/.local/share/Trash/files/drafts"),
        "theirs\n"
    );
}

#[test]
fn the_log_answers_the_mornings_question() {
    let sandbox = Sandbox::with_project();
    sandbox.agent("echo unlogged; echo x > src/app.py").ok();
    let overwrite = sandbox.run(&["log", "--json"]).json()[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox
        .run(&["show", &overwrite])
        .ok()
        .says("-edited")
        .says("+x");
    sandbox.agent("rm -r drafts").ok();
    sandbox.agent("echo allowed-and-unlogged").ok();
    let asked = sandbox
        .judge("PGPASSWORD=hunter2 psql -c \"drop table t; alter user a password 'hunter3'\" # \x1b[2J")
        .id_after("allow");
    crate::sandbox::finish(sandbox.command("reprieve").arg("hook"), b"{").exits(2);
    let log = sandbox
        .run(&["log"])
        .ok()
        .says("your files in ~/project/drafts are gone")
        .says(&asked)
        .says("is not JSON");
    assert!(!log.stdout.contains('\x1b') && log.stdout.contains("src/app.py"));
    sandbox
        .run(&["log", "--all"])
        .says("rewrite (delete.only-copy), by a rule")
        .says("nobody to ask")
        .says("by a failure of the guard");
    sandbox
        .run(&["show", &asked])
        .says("ASK  rule database.destroy");
    sandbox.bare("! grep -rE 'hunter|allowed-and' ~/.local/state && ! find ~/.local/state/reprieve ! -type l ! -path '*/copies/*/*' -perm /077 | grep .").ok();
    let count = |args: &[&str]| {
        sandbox
            .run(&[&["log", "--json"], args].concat())
            .ok()
            .json()
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        [
            count(&[]),
            count(&["--session", "s1"]),
            count(&["--since", "1h"]),
            count(&["--until", "2001-01-01"]),
            count(&["--project", "/usr"])
        ],
        [4, 3, 4, 0, 0]
    );
}

/// Makes an entry older by rewriting the times in its journal.
fn age(sandbox: &Sandbox, id: &str, hours: u64) {
    let journal = format!("~/.local/state/reprieve/journal/{id}.jsonl");
    let older = |line: &str| {
        let mut record: Value = serde_json::from_str(line).unwrap();
        if let Some(at) = record["at"].as_u64() {
            record["at"] = json!(at - hours * 3_600_000);
        }
        format!("\n{record}")
    };
    sandbox.write(
        &journal,
        sandbox
            .read(&journal)
            .lines()
            .skip(1)
            .map(older)
            .collect::<String>(),
    );
}

#[test]
fn retention_takes_the_old_then_the_largest_and_never_the_young_or_pinned() {
    let sandbox = Sandbox::new();
    sandbox.configure("retention.size = '100 KiB'");
    let files = [
        ("ancient", 1, 400),
        ("pinned", 30, 400),
        ("large", 50, 80),
        ("small", 5, 90),
        ("young", 60, 70),
    ];
    for (name, size, hours) in files {
        sandbox.write(name, vec![b'x'; size << 10]);
        let id = sandbox.run(&["rm", name]).ok().id_after("undo");
        sandbox.run(&["log", "-n", "0"]).says(name);
        age(&sandbox, &id, hours);
        if name == "pinned" {
            sandbox.run(&["pin", &id]).ok();
        }
    }
    sandbox.run(&["trash", "expire"]).ok();
    assert_eq!(
        sandbox.bare("ls ~/.local/share/Trash/files").stdout,
        "pinned\nsmall\nyoung\n"
    );
    sandbox
        .run(&["log"])
        .says("Expired what 2 commands had kept");
    sandbox
        .run(&["restore", "large"])
        .exits(1)
        .says("retention.size");

    sandbox.write("big", vec![b'x'; 40 << 10]);
    sandbox
        .judge("echo x > big")
        .says("deny")
        .says("past its limit");
    sandbox.agent("rm big").ok().says("over its limit");
    sandbox.run(&["trash", "empty"]).ok();
    assert_eq!(
        sandbox.bare("ls ~/.local/share/Trash/files").stdout,
        "pinned\n"
    );
}

#[test]
fn a_sweep_starts_by_itself() {
    let sandbox = Sandbox::with_project();
    let id = sandbox.run(&["rm", ".env"]).ok().id_after("undo");
    sandbox
        .bare("reprieve sweep && reprieve log")
        .says(".env is gone");
    age(&sandbox, &id, 400);
    let line = &format!(
        "touch -t 202001010000 ~/.local/state/reprieve/swept && reprieve rm -r drafts
        {} && ls -A ~/.local/share/Trash/files",
        eventually("reprieve log | grep -q Expired")
    );
    assert_eq!(sandbox.bare(line).ok().stdout, "drafts\n");
}

#[test]
fn a_store_in_format_1_opens_and_a_newer_one_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write(".reprieve/format", "1\n");
    sandbox.write(
        ".reprieve/journal/aaaaaaaa.jsonl",
        include_str!("../../fixtures/journal-format-1.jsonl"),
    );
    sandbox.write(".reprieve/copies/aaaaaaaa/bbbbbbbb", "old\n");
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("notes/a.txt"), "old\n");
    sandbox.write(".reprieve/format", "4\n");
    sandbox
        .run(&["show", "aaaaaaaa"])
        .exits(1)
        .says("newer reprieve");
}

#[test]
fn a_replacement_of_the_same_size_and_time_is_still_a_loss() {
    for line in [
        "mv drafts/idea.md t; mv drafts/plan.md t",
        "cp -p drafts/plan.md $(echo drafts)/idea.md",
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.bare("touch -r drafts/idea.md drafts/plan.md").ok();
        sandbox.agent(line).ok();
        sandbox.run(&["undo"]).ok();
        sandbox.bare("grep -rqx idea . && grep -rqx plan .").ok();
    }
}

#[test]
fn an_unreadable_file_comes_back() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("chmod 000 drafts/idea.md").ok();
    sandbox.agent("git clean -qfd").ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        sandbox.bare("chmod 600 drafts/*; cat drafts/*").stdout,
        "idea\nplan\n"
    );
}

#[test]
fn deleting_the_current_folder_does_not_lead_into_the_trash() {
    let sandbox = Sandbox::with_project();
    let before = sandbox.tree();
    let ran = sandbox
        .agent("cd drafts && rm -r \"$PWD\" && cd .. && pwd -P")
        .ok();
    assert_eq!(ran.stdout.trim_end(), sandbox.project.to_str().unwrap());
    assert!(!sandbox.exists("drafts"));
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn restore_finds_an_item_that_the_journal_has_lost() {
    let sandbox = Sandbox::with_project();
    sandbox.agent("rm -r drafts").ok();
    std::fs::remove_dir_all(sandbox.path("~/.local/state")).unwrap();
    sandbox.run(&["restore", "drafts/plan.md"]).ok();
    assert_eq!(sandbox.read("drafts/plan.md"), "plan\n");
}

#[test]
fn searches_step_around_the_projects_store() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("chmod 555 ~").ok();
    let id = sandbox.agent("rm -r drafts").ok().id_after("undo");
    for line in [
        "find . -name 'p*.md' -delete",
        "find . -name 'p*.md' -exec rm {} +",
        "find . -name 'p*.md' | xargs rm",
        &for_this_sed("find . -name 'p*.md' -exec sed -i d {} \\;"),
    ] {
        sandbox.write("page.md", "text");
        sandbox.agent(line).ok();
        assert!(
            !sandbox.exists("page.md") || sandbox.read("page.md").is_empty(),
            "{line}"
        );
    }
    assert_eq!(
        sandbox.verdict("find .reprieve -name '*.md' -delete"),
        "block"
    );
    sandbox.run(&["undo", &id]).ok();
    assert_eq!(sandbox.read("drafts/plan.md"), "plan\n");
}

#[test]
fn routine_clean_ups_pass_in_silence() {
    for line in [
        "sleep 0.05; export TMPDIR=$(mktemp -d); touch $TMPDIR/y; rm -rf \"$TMPDIR\"",
        "find .git/objects -type d -empty -delete",
    ] {
        let sandbox = Sandbox::with_project();
        assert!(
            !sandbox.agent(line).ok().stderr.contains("blocked"),
            "{line}"
        );
        assert!(
            !sandbox.wrapped(line).ok().stderr.contains("blocked"),
            "{line}"
        );
    }
}

#[test]
fn an_overwrite_through_another_name_is_kept() {
    for (set_up, line) in [
        (
            "ln -s drafts shared",
            "ln -sfn . shared && cp README.md shared/.env",
        ),
        ("ln .env dist/.env", "cp README.md dist/.env"),
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.bare(set_up).ok();
        sandbox.agent(line).ok();
        assert_eq!(sandbox.read(".env"), "readme\n");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read(".env"), "secret\n", "{line}");
    }
}

#[test]
fn what_the_line_made_again_is_not_later_work() {
    let (sandbox, line) = (Sandbox::with_project(), "rm .env && sh -c 'date >> .env'");
    sandbox.agent(line).ok();
    let mut finished = sandbox.event("Bash", json!({ "command": line }));
    finished["hook_event_name"] = json!("PostToolUse");
    sandbox.hook(&finished).ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read(".env"), "secret\n");
}

#[test]
#[cfg(target_os = "linux")]
fn an_access_control_list_comes_back() {
    use reprieve_host::attributes;

    // The kernel's own form: a version, then a kind, permissions and an id for each entry. User 4242 may read.
    let mut list = 2_u32.to_le_bytes().to_vec();
    for (kind, permissions, id) in [
        (1_u16, 6_u16, !0_u32),
        (2, 4, 4242),
        (4, 0, !0),
        (16, 4, !0),
        (32, 0, !0),
    ] {
        list.extend(
            [
                &kind.to_le_bytes()[..],
                &permissions.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    let length = (list.len() as u32).to_le_bytes();
    let packed = [&b"system.posix_acl_access\0"[..], &length, &list].concat();
    for line in ["opaque -c '/bin/rm .env'", "echo other > new; mv new .env"] {
        let sandbox = Sandbox::with_project();
        let path = sandbox.path(".env");
        attributes::write(&path, &packed);
        // Not every disk has such lists.
        if attributes::read(&path).unwrap().is_empty() {
            return;
        }
        sandbox.agent(line).ok();
        sandbox.run(&["undo"]).ok();
        assert_eq!(attributes::read(&path).unwrap(), packed, "{line}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn below_a_path_that_is_too_long_nothing_is_lost() {
    let sandbox = Sandbox::with_project();
    let name = "d".repeat(200);
    let descend = format!("for _ in $(seq 21); do mkdir -p {name}; cd {name}; done");
    sandbox.bare(&format!("{descend}; echo only > draft")).ok();
    let read = || sandbox.bare(&format!("{descend}; cat draft")).stdout;
    assert_ne!(
        sandbox
            .bare(&format!("{descend}; reprieve rm draft"))
            .status,
        0
    );
    assert_eq!(read(), "only\n");
    sandbox.agent(&format!("rm -r {name}")).ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(read(), "only\n");
}

#[test]
fn times_are_shown_in_the_local_zone() {
    let sandbox = Sandbox::with_project();
    sandbox.agent("rm .env").ok();
    let at = sandbox.run(&["log", "--json"]).json()[0]["time"].clone();
    let at: jiff::Timestamp = at.as_str().unwrap().parse().unwrap();
    let zone = jiff::tz::TimeZone::posix("EAST-5:45").unwrap();
    let shown = at
        .to_zoned_datetime(zone)
        .strftime("%Y-%m-%d %H:%M")
        .to_string();
    sandbox.bare("TZ=EAST-5:45 reprieve log").says(&shown);
}
