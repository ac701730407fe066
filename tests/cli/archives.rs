//! Real archivers, unpacking over files that exist nowhere else.

use crate::sandbox::{Sandbox, has};

const PACK: &str =
    "mkdir -p ~/theirs/app/drafts && cd ~/theirs/app && echo theirs | tee .env drafts/idea.md drafts/é.md
    tar czf ~/flat.tgz . && tar cf ~/nested.tar -C .. app && gzip -c .env > ~/project/.env.gz
    echo mine > ~/project/drafts/é.md";

#[track_caller]
fn is_undone(set_up: &str, line: &str) {
    let sandbox = Sandbox::with_project();
    sandbox.bare(&format!("{PACK}\n{set_up}")).ok();
    let mut before = sandbox.tree();
    sandbox.agent(line).ok();
    assert_ne!(sandbox.tree(), before, "{line}");
    sandbox.run(&["undo"]).ok();
    let after = sandbox.tree();
    // Undo brings back what was replaced, and takes no new file away.
    before.retain(|path, entry| after.get(path) != Some(entry));
    assert_eq!(before, Default::default(), "{line}");
}

#[test]
fn what_tar_and_gzip_replace_comes_back() {
    for line in [
        "tar xzf ~/flat.tgz",
        "tar -x --overwrite -f ~/flat.tgz ./.env",
        "cd ~ && tar xfC nested.tar project --strip-components=1",
        "cp ~/flat.tgz new.tgz && tar -xf new.tgz",
        "tar xf \"$(ls ~/*.tgz)\"",
        "tar xz < ~/flat.tgz",
        "cat ~/flat.tgz | tar xz",
        "git archive HEAD | tar x",
        "tar -C ~ -C project -xf ~/flat.tgz",
        "cd ~ && tar xf flat.tgz --one-top-level=project",
        "tar czf src/app.py README.md",
        "gunzip -fk .env.gz",
        "gzip -fk .env",
    ] {
        is_undone("", line);
    }
}

#[test]
fn what_unzip_replaces_comes_back() {
    if has("zip") && has("unzip") {
        for line in [
            "unzip -qo ~/flat -x nothing",
            "zip -qrm ~/new.zip drafts",
            "unzip -qoj ~/flat.zip -d drafts",
        ] {
            is_undone("zip -qr ~/flat.zip .", line);
        }
    }
}

#[test]
fn unpacking_beside_other_files_keeps_nothing() {
    let sandbox = Sandbox::with_project();
    sandbox.bare(PACK).ok();
    assert_eq!(sandbox.judge("tar xf ~/nested.tar").stdout, "");
    assert_eq!(
        sandbox
            .agent("cp ~/nested.tar new.tar && tar xf new.tar")
            .ok()
            .stderr,
        ""
    );
    assert_eq!(
        sandbox
            .agent("cat new.tar | tar x --exclude=.env --exclude=drafts")
            .ok()
            .stderr,
        ""
    );
    sandbox.run(&["undo"]).exits(1).says("nothing to undo");
}
