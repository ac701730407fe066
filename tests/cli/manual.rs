//! Promises of the manual that no other test shows.

use crate::sandbox::{Sandbox, has, with_mounts};

#[test]
fn an_only_copy_and_its_record_are_flushed_before_it_is_overwritten() {
    if !has("strace") {
        return;
    }
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("strace -f -y -e trace=fsync,fdatasync,syncfs,open,openat -o ~/calls reprieve shell -c 'echo new > drafts/idea.md'")
        .ok();
    let calls = sandbox.read("~/calls");
    let is_the_overwrite = |row: &str| row.contains("idea.md") && row.contains("O_TRUNC");
    assert!(calls.lines().any(is_the_overwrite), "{calls}");
    for part in ["/content/", "/journal/"] {
        let mut before = calls.lines().take_while(|row| !is_the_overwrite(row));
        assert!(
            before.any(|row| row.contains("sync(") && row.contains(part)),
            "{part} is not flushed"
        );
    }
}

#[test]
fn a_disks_shared_trash_is_used_only_if_it_is_sticky() {
    let sandbox = Sandbox::with_project();
    let line = "mkdir -m 1777 ~/disk/.Trash; echo a > ~/disk/a; echo b > ~/disk/b
        reprieve rm ~/disk/a; test -f ~/disk/.Trash/$UID/files/a; reprieve undo; test -f ~/disk/a
        chmod -t ~/disk/.Trash
        reprieve rm ~/disk/b; test -f ~/disk/.Trash-$UID/files/b";
    if let Some(ran) = with_mounts(&sandbox, &["~/disk"], line) {
        ran.ok();
    }
}

#[test]
fn the_short_status_counts_what_is_missing_and_what_waits() {
    let sandbox = Sandbox::with_project();
    let short = || sandbox.run(&["status", "--short"]).ok().stdout;
    assert_eq!(short(), "nothing missing\n");
    sandbox.agent("rm drafts/idea.md drafts/plan.md").ok();
    sandbox.judge("terraform destroy");
    assert_eq!(short(), "2 missing, 1 waiting\n");
    sandbox.run(&["undo"]).ok();
    assert_eq!(short(), "1 waiting\n");
}

#[test]
fn named_checkpoints_are_listed() {
    let sandbox = Sandbox::with_project();
    sandbox.run(&["checkpoint", "it-works"]).ok();
    sandbox.run(&["checkpoint", "list"]).ok().says("it-works");
}

#[test]
fn folders_beyond_the_fourth_are_a_gap() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("for n in 1 2 3 4 5; do mkdir ~/d$n; echo $n > ~/d$n/f; done")
        .ok();
    let program = sandbox.program("idle", ":");
    sandbox
        .agent(&format!("{program} ~/d1 ~/d2 ~/d3 ~/d4 ~/d5"))
        .ok();
    sandbox.run(&["status"]).says("more than 4 folders");
}

#[test]
fn a_link_among_many_arguments_is_followed_out_of_the_project() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("trace = false");
    sandbox.bare("ln -s ~/notes/todo.txt last").ok();
    let program = sandbox.program("blank", "for last; do :; done; echo > \"$last\"");
    let names: String = (0..100).map(|at| format!("file{at} ")).collect();
    sandbox.agent(&format!("{program} {names} last")).ok();
    assert_eq!(sandbox.read("~/notes/todo.txt"), "\n");
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
}

#[test]
fn committed_files_are_not_copied_whatever_form_the_index_has() {
    let forms = [
        ("", ":"),
        ("--object-format=sha256", ":"),
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index"),
        ("", "git sparse-checkout set --cone --sparse-index src"),
    ];
    for (format, change) in forms {
        let sandbox = Sandbox::new();
        sandbox
            .bare(&format!(
                "git init -q {format} . && mkdir src far && head -c 3000000 /dev/urandom > src/large && echo far > far/f
                 git add . && git commit -qm start && {change} && echo mine > src/new && git add -N src/new"
            ))
            .ok();
        let large = std::fs::read(sandbox.path("src/large")).unwrap();
        let idle = sandbox.program("idle", ":");
        sandbox.agent(&idle).ok();
        let used = sandbox.bare("du -sk ~/.local/state/reprieve/content | cut -f1");
        let used: u64 = used.ok().stdout.trim().parse().unwrap();
        assert!(used < 1000, "{format} {change}: {used} kB");

        let program = sandbox.program("wipe", "echo > src/large; echo > src/new");
        sandbox.agent(&program).ok();
        sandbox.run(&["undo"]).ok();
        assert!(std::fs::read(sandbox.path("src/large")).unwrap() == large);
        assert_eq!(sandbox.read("src/new"), "mine\n");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_users_options_for_a_sanitizer_stay() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("ASAN_OPTIONS=detect_leaks=0 reprieve run -- sh -c 'echo \"$ASAN_OPTIONS\"'")
        .ok()
        .says("detect_leaks=0")
        .says("verify_asan_link_order=0");
}

#[test]
fn a_sessions_counts_follow_it_between_listings() {
    let sandbox = Sandbox::with_project();
    for count in 1..4 {
        sandbox.agent(&format!("echo new > file{count}")).ok();
        for _ in 0..2 {
            let listed = sandbox.run(&["sessions", "--json"]).json();
            assert_eq!(listed[0]["lines"], count);
            assert_eq!(listed[0]["files_changed"], count);
        }
    }
}
