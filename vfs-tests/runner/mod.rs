//! Runs the tables in `vfs-tests/`.

mod on_disk;

use std::path::{Path, PathBuf};

use reprieve_core::config::PRESETS;
use reprieve_core::report::explanation::Explanation;
use reprieve_core::report::text::Paint;
use reprieve_core::rule::Level;
use reprieve_core::rules::{Judge, Moment, configured};
use reprieve_core::world::{Declaration, VirtualWorld, World, WorldExt};

use self::on_disk::OnDisk;

#[derive(Clone, Default)]
struct Case {
    place: String,
    world: String,
    cwd: Option<String>,
    preset: Option<String>,
    config: String,
    verdict: String,
    rule: String,
    command: String,
    rewritten: Option<String>,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    let tables = root()
        .join("vfs-tests")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for table in tables.filter(|path| path.extension().is_some_and(|extension| extension == "txt"))
    {
        let mut setting = Case::default();
        for (number, line) in std::fs::read_to_string(&table).unwrap().lines().enumerate() {
            let Some((first, rest)) = line.split_once(' ').filter(|_| !line.starts_with('#'))
            else {
                continue;
            };
            let rest = rest.trim_start().replace('⏎', "\n");
            match first {
                "world" => setting.world = rest,
                "cwd" => setting.cwd = Some(rest),
                "preset" => setting.preset = Some(rest),
                "config" => setting.config = rest,
                "=>" => cases.last_mut().unwrap().rewritten = Some(rest),
                verdict => {
                    let (rule, command) = rest.split_once(' ').unwrap();
                    let place = format!("{}:{}", table.file_name().unwrap().display(), number + 1);
                    cases.push(Case {
                        place,
                        verdict: verdict.into(),
                        rule: rule.into(),
                        command: command.trim_start().into(),
                        ..setting.clone()
                    });
                }
            }
        }
    }
    cases
}

fn explain(
    world: &dyn World,
    declared: &VirtualWorld,
    cwd: &Path,
    case: &Case,
    command: &str,
) -> Explanation {
    let project = world.project(cwd);
    let texts = (Some((PathBuf::from("config"), case.config.clone())), None);
    let config = configured(
        texts,
        world,
        &declared.places.home,
        &project,
        case.preset.as_deref(),
    );
    assert_eq!(config.complaint(), None);
    let judge = Judge::new(world, &config, &declared.places, &project, Moment::Before);
    Explanation::new(
        &judge,
        command.as_bytes(),
        &judge.example(cwd, command),
        10_000,
    )
}

#[test]
fn every_case_has_its_verdict_in_both_worlds() {
    let (mut cases, mut failures) = (cases(), Vec::new());
    cases.sort_by(|a, b| a.world.cmp(&b.world));
    for group in cases.chunk_by(|a, b| a.world == b.world) {
        let declaration = Declaration::parse(
            &std::fs::read_to_string(root().join("fixtures").join(&group[0].world)).unwrap(),
        )
        .unwrap();
        let declared = VirtualWorld::new(&declaration).unwrap();
        let real = OnDisk::build(&declaration, &declared);
        for case in group {
            let cwd = case
                .cwd
                .as_ref()
                .map_or(declared.cwd.clone(), |cwd| declaration.path(cwd));
            let [expected, found] = [&declared as &dyn World, &real]
                .map(|world| explain(world, &declared, &cwd, case, &case.command));
            let [expected_text, found_text] = [&expected, &found]
                .map(|it| it.render(Paint(false)) + &serde_json::to_string(it).unwrap());
            let verdict = if found.verdict == "allow" && !found.keeps.is_empty() {
                "keep"
            } else {
                found.verdict
            };
            let is_right = match &*case.verdict {
                "pass" => !["ask", "block"].contains(&verdict),
                wanted => wanted == verdict && found.rule.as_deref().unwrap_or("-") == case.rule,
            };
            let again = found
                .command
                .as_ref()
                .filter(|_| verdict == "rewrite")
                .map(|text| explain(&real, &declared, &cwd, case, text).command);
            if !is_right
                || case
                    .rewritten
                    .as_ref()
                    .is_some_and(|text| found.command.as_ref() != Some(text))
                || again.is_some_and(|again| again != found.command)
            {
                failures.push(format!(
                    "{}: {}\n{}",
                    case.place,
                    case.command,
                    found.render(Paint(false))
                ));
            } else if expected_text != found_text {
                failures.push(format!(
                    "{}: the worlds differ\n{}{}",
                    case.place,
                    expected.render(Paint(false)),
                    found.render(Paint(false))
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_rule_has_a_case_and_a_near_miss_under_each_preset_that_changes_it() {
    let cases = cases();
    // The rest are about the guard's own failures, a session and the watch. `tests/cli/` has those.
    let about_commands = || {
        reprieve_core::rules::all().filter(|rule| {
            !rule.is_fixed() && !["session.outside-repository", "watch.sudo"].contains(&rule.id)
        })
    };
    let mut missing = Vec::new();
    for (name, _) in PRESETS {
        let config = configured(
            (None, None),
            &reprieve_host::world::RealWorld::default(),
            "/".as_ref(),
            "/".as_ref(),
            Some(name),
        );
        for rule in about_commands()
            .filter(|rule| name == "default" || config.action(rule, None) != rule.default)
        {
            let own: Vec<_> = cases
                .iter()
                .filter(|case| {
                    case.rule == rule.id && case.preset.as_deref().unwrap_or("default") == name
                })
                .collect();
            let action = config.action(rule, None);
            let is_set_by_preset = name == "default" && rule.id == "program.banned";
            let has_case = action <= Level::Keep
                || is_set_by_preset
                || own.iter().any(|case| case.verdict == action.name());
            if !has_case || !own.iter().any(|case| case.verdict == "pass") {
                missing.push(format!("{} under {name}", rule.id));
            }
        }
    }
    assert!(missing.is_empty(), "{missing:#?}");
}
