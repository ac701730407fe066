//! `reprieve rules`: list, show and test the rules, and write their reference page.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, bail};
use reprieve_core::config::{Config, PRESETS, Response, UserRule, suggestion};
use reprieve_core::report::text::printable;
use reprieve_core::rule::{Level, Rule};
use reprieve_core::rules::{self, Judge, Moment, configured};
use reprieve_core::words::plural;
use reprieve_core::world::{Declaration, VirtualWorld, WorldExt};
use reprieve_host::world::RealWorld;
use serde_json::{Value, json};

use crate::guard::{current_folder, load_config};
use crate::report::{say, warn_user};

pub const DEMO_WORLD: &str = include_str!("../../fixtures/demo.toml");

pub fn run(words: &[String], preset: Option<&str>, as_json: bool) -> Result<u8> {
    let world = RealWorld::default();
    let places = reprieve_host::places::from_environment();
    let cwd = current_folder();
    let config = load_config(&places, &world.project(&cwd), preset);
    if let Some(complaint) = config.complaint() {
        warn_user!("{}", printable(&complaint));
    }
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["list"] => list(&config, as_json),
        ["page"] => say!("{}", reference_page().trim_end()),
        ["test"] => {
            let judge = Judge::new(
                &world,
                &config,
                &places,
                &world.project(&cwd),
                Moment::Before,
            );
            return test(&judge, &cwd);
        }
        ["show", id] | [id] => show(&config, id)?,
        _ => bail!("expected `list`, `show ID`, `test` or `page`"),
    }
    Ok(0)
}

fn list(config: &Config, as_json: bool) {
    let own = config
        .user_rules
        .iter()
        .map(|rule| (&*rule.id, response(rule), &*rule.reason));
    let all = rules::all()
        .map(|rule| (rule.id, config.action(rule, None).name(), rule.reason))
        .chain(own);
    if as_json {
        say!(
            "{:#}",
            all.map(|(id, action, reason)| json!({ "id": id, "action": action, "reason": reason }))
                .collect::<Value>()
        );
        return;
    }
    say!("Preset: {}", config.preset);
    for (id, action, reason) in all {
        say!("{:27} {action:6} {}", printable(id), printable(reason));
    }
}

/// Runs every rule's examples.
fn test(judge: &Judge, cwd: &Path) -> Result<u8> {
    let config = judge.config;
    let own = config
        .user_rules
        .iter()
        .flat_map(|rule| check(judge, cwd, &rule.id, &rule.fires, &rule.passes));
    let results: Vec<_> = check_built_in()?.into_iter().chain(own).collect();
    for failure in results.iter().flatten() {
        say!("FAILED {}", printable(failure));
    }
    let failed = results.iter().flatten().count();
    say!(
        "{} of {} passed, for the built-in rules and {}.",
        results.len() - failed,
        plural(results.len(), "example"),
        plural(config.user_rules.len(), "configured rule")
    );
    Ok(u8::from(failed > 0 || !config.problems.is_empty()))
}

fn response(rule: &UserRule) -> &'static str {
    if let Response::Refuse(action) = rule.response {
        action.name()
    } else {
        "swap"
    }
}

fn show(config: &Config, id: &str) -> Result<()> {
    let owned = |examples: &[&str]| {
        examples
            .iter()
            .map(|example| (*example).to_owned())
            .collect::<Vec<_>>()
    };
    let (action, reason, alternative, fires, passes) = match (
        rules::named(id),
        config.user_rules.iter().find(|rule| rule.id == id),
    ) {
        (Some(rule), _) => (
            config.action(rule, None).name(),
            rule.reason,
            rule.alternative,
            owned(rule.fires),
            owned(rule.passes),
        ),
        (None, Some(rule)) => (
            response(rule),
            &*rule.reason,
            &*rule.alternative,
            rule.fires.clone(),
            rule.passes.clone(),
        ),
        (None, None) => bail!(
            "no rule is named `{id}`{}",
            suggestion(id, rules::all().map(|rule| rule.id))
        ),
    };
    say!(
        "{id}: {action}\n  {}\n  Instead: {}",
        printable(reason),
        printable(alternative)
    );
    for (title, examples) in [("Fires on:", fires), ("Passes:", passes)]
        .iter()
        .filter(|(_, examples)| !examples.is_empty())
    {
        say!("{title}");
        examples
            .iter()
            .for_each(|example| say!("  {}", printable(example)));
    }
    Ok(())
}

/// For each example, what is wrong, if anything.
fn check(
    judge: &Judge,
    cwd: &Path,
    id: &str,
    fires: &[impl AsRef<str>],
    passes: &[impl AsRef<str>],
) -> Vec<Option<String>> {
    let examples = fires
        .iter()
        .map(|example| (example.as_ref(), true))
        .chain(passes.iter().map(|example| (example.as_ref(), false)));
    let check =
        |(example, must_fire): (&str, bool)| {
            let judgement = judge.example(cwd, example);
            let mut findings =
                judgement
                    .calls
                    .iter()
                    .flat_map(|(_, found)| &found.refusals)
                    .chain(judgement.verdict.finding().filter(|finding| {
                        finding.action > Level::Keep || rules::named(id).is_none()
                    }));
            (findings.any(|finding| finding.rule == id) != must_fire).then(|| {
                format!(
                    "{id} must{} fire on: {example}",
                    if must_fire { "" } else { " not" }
                )
            })
        };
    examples.map(check).collect()
}

/// Each rule's examples are judged in the demonstration world, with that rule set to block so that it shows.
pub fn check_built_in() -> Result<Vec<Option<String>>> {
    let world = VirtualWorld::new(&Declaration::parse(DEMO_WORLD)?)?;
    let check_rule = |rule: &Rule| {
        let mut config = configured((None, None), &world, &world.places.home, &world.cwd, None);
        config.set_action(rule, Level::Block);
        check(
            &Judge::new(&world, &config, &world.places, &world.cwd, Moment::Before),
            &world.cwd,
            rule.id,
            rule.fires,
            rule.passes,
        )
    };
    Ok(rules::all().flat_map(check_rule).collect())
}

pub fn reference_page() -> String {
    let mut page = String::from(include_str!("rules_preface.md"));
    let presets = PRESETS.map(|(name, _)| {
        configured(
            (None, None),
            &RealWorld::default(),
            "/".as_ref(),
            "/".as_ref(),
            Some(name),
        )
    });
    let _ = writeln!(
        page,
        "\n| Rule | {} |\n|---|---|---|---|---|",
        PRESETS.map(|(name, _)| name).join(" | ")
    );
    for rule in rules::all() {
        let cells = presets
            .iter()
            .map(|config| config.action(rule, None))
            .enumerate()
            .map(|(at, action)| {
                if at == 0 || action != rule.default {
                    action.name()
                } else {
                    ""
                }
            });
        let _ = writeln!(
            page,
            "| [`{}`](#{}) | {} |",
            rule.id,
            rule.id.replace('.', ""),
            cells.collect::<Vec<_>>().join(" | ")
        );
    }
    for rule in rules::all() {
        let _ = writeln!(
            page,
            "\n## {}\n\n{} {}",
            rule.id, rule.reason, rule.alternative
        );
        let lists = [("fires", rule.fires), ("passes", rule.passes)];
        let lines: Vec<_> = lists
            .iter()
            .flat_map(|(label, examples)| {
                examples
                    .iter()
                    .map(move |example| format!("{label:7}{}\n", printable(example)))
            })
            .collect();
        if !lines.is_empty() {
            let _ = writeln!(page, "\n```text\n{}```", lines.concat());
        }
    }
    page
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_example_does_what_it_says() {
        let failures: Vec<_> = super::check_built_in()
            .unwrap()
            .into_iter()
            .flatten()
            .collect();
        assert!(failures.is_empty(), "{failures:#?}");
    }

    #[test]
    fn the_reference_page_is_current() {
        assert!(
            super::reference_page() == include_str!("../../docs/rules.md"),
            "run `cargo run -q -- rules page > docs/rules.md`"
        );
    }
}
