//! Commands that another program only passes on, or looks up in a file. The disasters here are only ever judged.

use crate::sandbox::{Sandbox, has};

fn rule(sandbox: &Sandbox, line: &str) -> String {
    sandbox.run(&["explain", "--json", "--", line]).ok().json()["rule"]
        .as_str()
        .unwrap_or("-")
        .into()
}

#[test]
fn a_script_or_a_target_is_judged_as_what_it_runs() {
    let sandbox = Sandbox::with_project();
    let scripts = r#""db:reset": "prisma migrate reset", "fresh": "npm run db:reset && echo done", "loop": "npm run loop",
        "prebuild": "rm -rf dist", "build": "tsc", "presail": "terraform destroy", "sail": "true", "db": "alembic""#;
    sandbox.write(
        "package.json",
        format!("\u{feff}{{\"scripts\": {{{scripts}}}}}"),
    );
    sandbox.write(
        "Makefile",
        "DB := shop\nall: build\nbuild:\n\tcc main.c\nreset: stop\n\t@dropdb $(DB)\nstop:\n\t-docker compose down\n\
         again: reset\nclean:\n\trm -rf dist $(OUT)\n",
    );
    sandbox.write(
        "packages/db/package.json",
        r#"{"name": "@shop/db", "scripts": {"build": "dropdb shop", "db:reset": "true"}}"#,
    );
    for (line, wanted) in [
        ("npm run db:reset", "database.destroy"),
        ("cd src && yarn fresh", "database.destroy"),
        ("pnpm run sail", "infrastructure.destroy"),
        ("npm run db -- downgrade base", "database.destroy"),
        ("npm run db -- upgrade head", "-"),
        ("npm run build", "-"),
        ("npm run loop", "-"),
        ("npm run missing", "-"),
        ("npm run build -w packages/db", "database.destroy"),
        ("cd src && pnpm --filter @shop/db build", "database.destroy"),
        ("yarn workspace @shop/db run build", "database.destroy"),
        ("pnpm --filter db db:reset", "-"),
        ("pnpm --filter other db:reset", "-"),
        ("npx run-s build db:reset", "database.destroy"),
        ("run-p build loop", "-"),
        ("concurrently -n a,b 'npm:fresh' tsc", "database.destroy"),
        ("concurrently 'tsc -w' 'npm:build'", "-"),
        ("make", "-"),
        ("make stop clean", "-"),
        ("make -n reset", "-"),
        ("make reset", "database.destroy"),
        ("cd src && make -C .. again", "database.destroy"),
        ("make clean OUT=$HOME", "delete.protected"),
    ] {
        assert_eq!(rule(&sandbox, line), wanted, "{line}");
    }
    sandbox
        .run(&["explain", "make reset"])
        .says("`dropdb shop`");
}

#[test]
fn what_a_target_deletes_outside_the_project_comes_back() {
    if has("make") {
        let sandbox = Sandbox::with_project();
        sandbox.write("Makefile", "tidy:\n\t/bin/rm -r $(HOME)/notes\n");
        sandbox.agent("make tidy").ok();
        assert!(!sandbox.exists("~/notes"));
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
    }
}

#[test]
fn deletions_in_fish_and_through_busybox_come_back() {
    for (program, line) in [
        (
            "fish",
            "fish -c 'for name in ~/notes/*; true; and rm $name; end'",
        ),
        ("busybox", "busybox rm \"$(echo ~/notes/todo.txt)\""),
    ] {
        if has(program) {
            let sandbox = Sandbox::with_project();
            sandbox.agent(line).ok();
            assert!(!sandbox.exists("~/notes/todo.txt"), "{line}");
            sandbox.run(&["undo"]).ok();
            assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
        }
    }
}

#[test]
fn under_posixly_correct_an_option_after_an_operand_is_a_name() {
    let sandbox = Sandbox::with_project();
    let [real, ours] = ["/bin/rm", "reprieve rm"].map(|rm| {
        sandbox.bare(&format!(
            "POSIXLY_CORRECT=1 {rm} drafts -r 2>&1 | cut -d: -f2-"
        ))
    });
    assert_eq!(ours, real);
    assert!(sandbox.exists("drafts/idea.md"));
}
