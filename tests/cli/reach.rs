//! Cover beyond the project with no help from the kernel: scripts, tools, pointed places, modes and the probably disposable.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::sandbox::Sandbox;

fn untraced() -> Sandbox {
    let sandbox = Sandbox::with_project();
    sandbox.configure("trace = false");
    sandbox
}

fn install_tool(sandbox: &Sandbox, name: &str, code: &str) {
    let file = sandbox.root.join("bin").join(name);
    std::fs::write(file.with_extension("draft"), format!("#!/bin/sh\n{code}\n")).unwrap();
    // Another process makes the program, or a fork in another test could hold it open for writing.
    let installed = std::process::Command::new("install")
        .arg(file.with_extension("draft"))
        .arg(&file)
        .status();
    assert!(installed.unwrap().success());
}

fn mode(sandbox: &Sandbox, path: &str) -> u32 {
    sandbox.path(path).metadata().unwrap().permissions().mode() & 0o777
}

fn is_in_the_store(sandbox: &Sandbox, text: &str) -> bool {
    sandbox
        .bare(&format!("grep -rqs -D skip {text} ~/.local/state"))
        .status
        == 0
}

#[test]
fn a_tool_is_judged_however_it_is_started_and_is_found_as_before() {
    let sandbox = untraced();
    install_tool(&sandbox, "kubectl", "echo \"$*\" >> ~/calls");
    sandbox.write(
        "ops",
        "case $1 in\nlook) kubectl get pods;;\nwipe) kubectl delete namespace shop;;\nesac\n",
    );
    let session = sandbox.session("one", "");
    session.run("sh ops look").ok();
    session
        .run("opaque ops wipe")
        .exits(126)
        .says("kubernetes.delete");
    assert_eq!(sandbox.read("~/calls"), "get pods\n");
    let found = session
        .run("which kubectl; command -v sea-orm-cli || echo none")
        .ok()
        .stdout;
    assert_eq!(
        found,
        format!("{}/bin/kubectl\nnone\n", sandbox.root.display())
    );
}

#[test]
fn a_version_manager_that_searches_path_again_reaches_the_real_tool() {
    let sandbox = untraced();
    install_tool(&sandbox, "dbmate", "echo real");
    sandbox.write(
        "~/manager/dbmate",
        "#!/bin/sh\nPATH=$(echo \"$PATH\" | sed \"s|$HOME/manager:||\") exec dbmate \"$@\"\n",
    );
    let ran = sandbox.bare("cp ~/manager/dbmate ~/t && install ~/t ~/manager/dbmate; PATH=~/manager:$PATH reprieve shell -c 'dbmate status'");
    assert_eq!(ran.ok().stdout, "real\n");
}

#[test]
fn a_pointed_folder_is_covered_without_its_keys_and_only_for_the_session() {
    let sandbox = untraced();
    sandbox.write("~/notes/server.pem", "PRIVATEKEY");
    sandbox.write("~/notes/idle.txt", "UNTOUCHED");
    let program = sandbox.program("tidy", "rm \"$1\"/todo.txt");
    let session = sandbox.session("one", "");
    session
        .run(&format!("{program} ~/notes"))
        .ok()
        .says("destroyed unsaved work");
    assert!(is_in_the_store(&sandbox, "UNTOUCHED") && !is_in_the_store(&sandbox, "PRIVATEKEY"));
    session.fire("SessionEnd", json!({ "reason": "prompt_input_exit" }));
    assert_eq!(
        sandbox
            .bare("find ~/.local/state/reprieve/checkpoints -name guest")
            .stdout,
        ""
    );
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
}

#[test]
fn a_large_file_is_copied_only_if_it_is_deleted() {
    let sandbox = untraced();
    let film: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(9 << 20)
        .collect();
    sandbox.write("~/films/one.mp4", &film);
    let session = sandbox.session("one", "");
    session
        .run(&format!("{} ~/films", sandbox.program("look", "ls \"$1\"")))
        .ok();
    let kilobytes = sandbox
        .bare("du -sk ~/.local/state | cut -f1")
        .stdout
        .trim()
        .parse::<u32>();
    assert!(kilobytes.unwrap() < 4_000);
    session
        .run(&format!(
            "{} ~/films",
            sandbox.program("tidy", "rm \"$1\"/one.mp4")
        ))
        .ok();
    sandbox.run(&["undo"]).ok();
    assert!(std::fs::read(sandbox.path("~/films/one.mp4")).unwrap() == film);
}

#[test]
fn a_recursive_chmod_is_undone_around_a_later_one_and_that_can_be_undone() {
    let sandbox = untraced();
    sandbox.bare("cd ~/notes; mkdir deep; touch deep/key later; chmod 600 deep/key; chmod 640 later todo.txt").ok();
    let session = sandbox.session("one", "");
    session.run("chmod -R 755 ~/notes").ok();
    sandbox.bare("chmod 400 ~/notes/later").ok();
    sandbox.run(&["diff", "last"]).ok().says("# +100755");
    let id = sandbox
        .run(&["undo"])
        .ok()
        .says("modes and owners")
        .id_after("undo");
    let modes = || {
        ["~/notes/deep/key", "~/notes/todo.txt", "~/notes/later"].map(|path| mode(&sandbox, path))
    };
    assert_eq!(modes(), [0o600, 0o640, 0o400]);
    sandbox.run(&["undo", &id]).ok();
    assert_eq!(modes(), [0o755, 0o755, 0o400]);
}

#[test]
fn what_is_disposable_only_by_name_is_kept_without_a_word_unless_the_session_made_it() {
    let sandbox = untraced();
    sandbox.write("~/../tmp/export.csv", "rows");
    std::thread::sleep(std::time::Duration::from_millis(20));
    let session = sandbox.session("one", "");
    session.run("echo mine > $TMPDIR/scratch.txt").ok();
    assert_eq!(
        session
            .run("rm -r dist $TMPDIR/export.csv $TMPDIR/scratch.txt")
            .ok()
            .stderr,
        ""
    );
    sandbox.run(&["status"]).ok().says("Nothing is missing");
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        sandbox.read("dist/app.js") + &sandbox.read("~/../tmp/export.csv"),
        "built\nrows"
    );
    assert!(!sandbox.exists("~/../tmp/scratch.txt"));
}
