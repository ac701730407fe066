//! One judgement, in one of the declared worlds.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use reprieve_core::config::PRESETS;
use reprieve_core::report::explanation::Explanation;
use reprieve_core::rules::{self, Judge, Judgement, Moment, configured};
use reprieve_core::world::{Declaration, VirtualWorld, WorldExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::marks::Marker;
use crate::tree::{self, GitState};

const WORLDS: [(&str, &str); 2] = [
    ("demo", include_str!("../../fixtures/demo.toml")),
    ("mac", include_str!("../../fixtures/mac.toml")),
];
const COUNTED_ENTRIES: usize = 10_000;

/// An empty preset or directory stands for the configuration's or the world's own.
#[derive(Deserialize)]
pub struct Question {
    command: String,
    world: String,
    cwd: String,
    preset: String,
    config: String,
    /// The files whose state the visitor has changed.
    states: BTreeMap<String, GitState>,
}

/// A sample machine, with the states that the visitor has given its files.
fn machine(name: &str, states: &BTreeMap<String, GitState>) -> Result<Declaration> {
    let (_, text) = WORLDS
        .iter()
        .find(|(own, _)| *own == name)
        .with_context(|| format!("there is no machine {name}"))?;
    let mut declaration = Declaration::parse(text)?;
    for (path, state) in states {
        tree::set_state(&mut declaration, path.as_ref(), *state)?;
    }
    Ok(declaration)
}

pub fn to(question: Question) -> Result<Value> {
    let Question {
        command,
        world,
        cwd,
        preset,
        config,
        states,
    } = question;
    let declaration = machine(&world, &states)?;
    let world = VirtualWorld::new(&declaration)?;
    let cwd = if cwd.is_empty() {
        world.cwd.clone()
    } else {
        declaration.path(cwd)
    };
    ensure!(
        world.is_folder(&cwd),
        "{} is not a directory",
        cwd.display()
    );
    let preset = Some(&*preset).filter(|name| !name.is_empty());
    ensure!(
        preset.is_none_or(|name| PRESETS.iter().any(|(own, _)| *own == name)),
        "there is no such preset"
    );

    let project = world.project(&cwd);
    let configure = |preset| {
        configured(
            (Some(("config.toml".into(), config.clone())), None),
            &world,
            &world.places.home,
            &project,
            preset,
        )
    };
    let config = configure(preset);
    // A preset that is chosen on the page must not hide what the file says of one.
    let own = configure(None);
    let mut problems = own.problems;
    if own.preset != "default" && own.preset != config.preset {
        problems.push(format!(
            "The preset chosen above is used, and not the file's {}.",
            own.preset
        ));
    }
    let mut judge = Judge::new(&world, &config, &world.places, &project, Moment::Before);
    judge.approved = config.excepted(command.as_bytes(), &cwd, String::new);
    let judgement = judge.example(&cwd, &command);
    let explanation = Explanation::new(&judge, command.as_bytes(), &judgement, COUNTED_ENTRIES);
    let marker = Marker {
        judge: &judge,
        judgement: &judgement,
        has_checkpoint: explanation.checkpoint,
    };
    Ok(json!({
        "explanation": explanation,
        "manner": manner(&command, &judgement, &explanation),
        "summary": explanation.summary,
        "cover": explanation.cover,
        "rewritten": explanation.rewritten.as_ref().map(|(text, changes)| pieces(text, changes)),
        "problems": problems,
        "cwd": world.places.show(&cwd),
        "tree": tree::rows(&world, &project, &marker.marks())?,
        "unforeseen": marker.unforeseen(),
    }))
}

/// The verdict, or a more exact word where that would mislead.
fn manner(command: &str, judgement: &Judgement, explanation: &Explanation) -> &'static str {
    let mut found = judgement.calls.iter().map(|(_, found)| found);
    match explanation.verdict {
        "allow" if command.trim().is_empty() => "empty",
        "allow" if !explanation.allowed_by_configuration.is_empty() => "configured",
        "allow" if found.any(|found| found.unparsed.is_some()) => "unparsed",
        "rewrite" if explanation.rule.as_deref().and_then(rules::named).is_none() => "swap",
        verdict => verdict,
    }
}

/// The text cut so that every second piece is new.
fn pieces(text: &[u8], changes: &[std::ops::Range<usize>]) -> Vec<String> {
    let cuts = changes.iter().flat_map(|change| [change.start, change.end]);
    let cuts: Vec<_> = [0].into_iter().chain(cuts).chain([text.len()]).collect();
    cuts.windows(2)
        .map(|piece| String::from_utf8_lossy(&text[piece[0]..piece[1]]).into_owned())
        .collect()
}
