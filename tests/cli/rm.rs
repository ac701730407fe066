//! `reprieve rm` against GNU rm, on generated trees and argument lists.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use fastrand::Rng;

use crate::sandbox::{Sandbox, finish, tree};

const TREE: &str = r#"mkdir -p "$1" && cd "$1" && mkdir -p d/e empty locked/in sealed ro-empty && : > zero
    for f in a b -dash "it's" 'sp ace' $'new\nline' $'bad\xff' é "$(printf 'x%.0s' {1..255})" d/e/f d/ro locked/in/f sealed/f readonly; do echo "$f" > "./$f"; done
    ln -s d link; ln -s a filelink; ln -s nowhere broken; mkfifo fifo; ln a hard
    chmod 444 readonly d/ro; chmod 555 locked/in ro-empty; chmod 000 sealed"#;
const OPTIONS: &str = "-r -r -r -R -f -f -rf -fr -v -v -d -i -I --recursive --force --rec --verbose --dir --interactive \
    --interactive=once --interactive=never --interactive=bad --one-file-system --preserve-root=all ---presume-input-tty -z --forc=1 -- -dv";
const OPERANDS: &[&[u8]] = &[
    b"a",
    b"a",
    b"b",
    b"./-dash",
    b"it's",
    b"sp ace",
    b"new\nline",
    b"bad\xff",
    "é".as_bytes(),
    &[b'x'; 255],
    &[b'x'; 256],
    b"zero",
    b"readonly",
    b"d",
    b"d",
    b"d/",
    b"d//",
    b"d/e",
    b"d/e/f",
    b"d/.",
    b"d/e/..",
    b"empty",
    b"locked",
    b"locked/in/f",
    b"sealed",
    b"sealed/f",
    b"ro-empty",
    b"link",
    b"link/",
    b"link/e",
    b"filelink",
    b"broken",
    b"fifo",
    b"hard",
    b"missing",
    b"a/",
    b"a/b",
    b"",
];

#[test]
fn it_does_what_gnu_rm_does() {
    let sandbox = Sandbox::new();
    if !sandbox.bare("rm --version").stdout.contains("GNU") {
        return eprintln!("skipped: rm is not GNU rm");
    }
    for seed in
        0..150 * std::env::var("REPRIEVE_TEST_SCALE").map_or(1, |factor| factor.parse().unwrap())
    {
        let mut random = Rng::with_seed(seed);
        let options: Vec<_> = OPTIONS.split_whitespace().collect();
        let mut args: Vec<OsString> = (0..random.usize(..4))
            .map(|_| random.choice(&options).unwrap().into())
            .collect();
        args.extend(
            (0..random.usize(..6))
                .map(|_| OsString::from_vec(random.choice(OPERANDS).unwrap().to_vec())),
        );
        random.shuffle(&mut args);
        // GNU rm words its complaint differently for a link whose folder it has just deleted.
        if args
            .iter()
            .any(|arg| ["d", "d/", "d//"].iter().any(|folder| arg == folder))
        {
            args.retain(|arg| arg != "link/");
        }
        let answers: String = (0..30)
            .map(|_| if random.u8(..4) == 0 { "n\n" } else { "y\n" })
            .collect();
        // In the home it trashes, and in `$TMPDIR` it deletes.
        let parent = if seed % 3 == 0 {
            sandbox.root.join("tmp")
        } else {
            sandbox.home.join("trees")
        };
        let [(ours, our_tree, before), (real, real_tree, _)] = [(true, "reprieve"), (false, "rm")]
            .map(|(is_ours, program)| {
                let folder = parent.join(format!("{seed}-{program}"));
                finish(
                    sandbox.command("bash").args(["-c", TREE, "-"]).arg(&folder),
                    b"",
                )
                .ok();
                let before = tree(&folder);
                let mut command = sandbox.command("env");
                // The line began in the project, as the wrapper would have told it.
                command.current_dir(&folder).env(
                    "REPRIEVE_LINE",
                    format!("{seed:08} {} -1 {}", u64::MAX, sandbox.project.display()),
                );
                let ran = finish(
                    command
                        .arg(program)
                        .args(is_ours.then_some("rm"))
                        .args(&args),
                    answers.as_bytes(),
                );
                (ran, tree(&folder), before)
            });
        let (complaints, note) = ours
            .stderr
            .split_once("reprieve: moved ")
            .unwrap_or((&ours.stderr, ""));
        let context = format!("seed {seed}: rm {args:?}");
        assert_eq!(
            (ours.status, &ours.stdout, complaints),
            (real.status, &real.stdout, &*real.stderr),
            "{context}"
        );
        assert_eq!(our_tree, real_tree, "{context}");
        // With `-d`, a folder that only the earlier operands empty is not judged, and so is trashed even in scratch.
        let empties_folder = args.contains(&"d/e/f".into()) && args.contains(&"d/e".into());
        let is_file = |(mode, _): &(u32, _)| mode & 0o170_000 != 0o040_000;
        let took_files = before
            .iter()
            .any(|(path, entry)| is_file(entry) && !our_tree.contains_key(path));
        assert!(
            empties_folder || note.is_empty() == (seed % 3 == 0 || !took_files),
            "{context}"
        );
        if !note.is_empty() && seed % 3 != 0 {
            sandbox.run(&["undo", &ours.id_after("undo")]).ok();
            assert_eq!(
                tree(&parent.join(format!("{seed}-reprieve"))),
                before,
                "{context}"
            );
        }
    }
}

#[test]
fn unlink_and_find_do_what_the_real_ones_do() {
    for line in [
        "unlink .env",
        "unlink drafts",
        "unlink missing",
        "unlink .env README.md",
        "unlink",
        "find drafts -print -delete | sort",
        "find drafts -type d -delete",
        "find drafts -name idea.md -delete -o -name plan.md -print",
        "mkdir -p e/f/g && find e drafts -type d -empty -delete -print",
        "find drafts -type f -exec grep -q idea {} ';' -delete",
        "find drafts -prune -delete",
        "cd drafts && find -delete",
    ] {
        let (guarded, bare) = (Sandbox::with_project(), Sandbox::with_project());
        let before = guarded.tree();
        let (ours, real) = (guarded.agent(line), bare.bare(line));
        assert_eq!(
            (ours.status, &ours.stdout, guarded.tree()),
            (real.status, &real.stdout, bare.tree()),
            "{line}: {ours:?}"
        );
        guarded.run(&["undo"]);
        assert!(
            before
                .iter()
                .all(|(path, entry)| guarded.tree().get(path) == Some(entry)),
            "{line}"
        );
    }
}

#[test]
fn every_operand_is_checked_before_one_is_touched() {
    let sandbox = Sandbox::with_project();
    let before = sandbox.tree();
    sandbox
        .run(&["rm", "-rf", "dist", "drafts", ".git"])
        .exits(126)
        .says("delete.protected");
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn what_a_tool_evidently_made_is_really_deleted() {
    let sandbox = Sandbox::with_project();
    sandbox.write("package.json", "{}");
    let ran = sandbox
        .bare("mkdir $TMPDIR/job && reprieve rm -r dist $TMPDIR/job")
        .ok();
    assert_eq!(ran.stderr, "");
    assert!(!sandbox.exists("dist") && !sandbox.exists("~/.local/share/Trash"));
}

#[test]
fn with_no_usable_store_it_refuses_and_touches_nothing() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("touch ~/.local .reprieve").ok();
    let before = sandbox.tree();
    sandbox
        .run(&["rm", "-r", "dist", "drafts"])
        .exits(126)
        .says("guard.cannot-keep");
    assert_eq!(sandbox.tree(), before);
}
