//! Putting a line between two looks at the databases on this machine that it may change.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, anyhow, ensure};
use reprieve_core::programs::{self, Nature, Reach};
use reprieve_core::rules::{Judgement, Stake};
use reprieve_core::syntax::{Call, Host};
use reprieve_host::signals;
use reprieve_store::End;
use reprieve_store::checkpoint::{Databases, OpenOnDatabase};
use reprieve_store::resources::servers::{DUMP_TIME, Engine, Login, settings, targets};

use super::note_gap;
use crate::guard::Context;

fn checkpoint(context: &Context) -> Databases<'_> {
    Databases {
        places: &context.places,
        config: &context.config,
    }
}

fn is_on(context: &Context) -> bool {
    context.config.checkpoint.enabled && context.config.checkpoint.databases
}

/// A dump bounds its own time, and must not make a hook block for lack of it.
fn allow_time() {
    signals::postpone_alarm(2 * DUMP_TIME.as_secs() as u32);
}

pub fn of_call(context: &Context, call: &Call, sql: &[u8]) -> Result<Vec<Login>> {
    ensure!(is_on(context), "`checkpoint.databases` is off");
    targets::of_call(call, sql, &settings::own_variables()).map_err(|why| anyhow!(why))
}

/// Gives all the databases that the call reaches, if each is kept as it is now and can be put back.
pub fn ensure_kept(context: &Context, call: &Call, sql: &[u8]) -> Result<Vec<Login>> {
    let logins = of_call(context, call, sql)?;
    logins.iter().try_for_each(Login::ensure_local)?;
    for login in &logins {
        allow_time();
        let resource = login.resource();
        let kept = match login.engine {
            Engine::Redis => resource.mark().map(drop),
            _ => checkpoint(context).ensure_restorable(login),
        };
        kept.with_context(|| resource.kind().name())?;
    }
    Ok(logins)
}

/// Those that the line's clients name, and the project's own if it runs a program that cannot be read.
pub fn of_line(context: &Context, judgement: &Judgement) -> Vec<Login> {
    let mut logins = Vec::new();
    let mut folders = BTreeSet::new();
    for (call, found) in judgement
        .calls
        .iter()
        .filter(|(call, _)| is_on(context) && call.host == Host::Local)
    {
        for at in &found.stakes {
            if let Stake::Databases { sql } = &at.stake {
                logins.extend(of_call(context, call, sql).into_iter().flatten());
            }
        }
        if found.reach == Reach::Unknown
            && programs::named(call.program()).nature == Nature::Unknown
            && call.program() != "git"
        {
            folders.extend(call.cwd.known().into_iter().chain([&*context.project]));
        }
    }
    let variables = std::cell::LazyCell::new(settings::own_variables);
    for folder in folders {
        logins.extend(
            settings::candidates(folder, &variables)
                .found
                .into_iter()
                .map(|(login, _)| login),
        );
    }
    logins
}

/// For a session's start, so that its first line waits for no dump.
pub fn prepare(context: &Context) {
    if is_on(context) {
        let candidates = settings::candidates(&context.project, &settings::own_variables());
        begin(
            context,
            candidates
                .found
                .into_iter()
                .map(|(login, _)| login)
                .collect(),
            None,
        );
    }
}

/// True if the line is open on any. One that is elsewhere, or whose server is not running, is no gap.
pub fn begin(context: &Context, logins: Vec<Login>, line: Option<&OpenOnDatabase>) -> bool {
    let mut seen = Vec::new();
    let mut is_open = false;
    for login in logins
        .into_iter()
        .filter(|login| login.engine != Engine::Redis && !login.name.is_empty())
    {
        let key = (login.endpoint.clone(), login.name.clone());
        if seen.contains(&key) {
            continue;
        }
        seen.push(key);
        allow_time();
        match checkpoint(context).begin(&login, line.cloned()) {
            Ok(()) => is_open = true,
            Err(_) if login.ensure_local().is_err() => {}
            Err(error) => {
                is_open = true;
                note_gap(context, &login.resource().kind().name(), &error);
            }
        }
    }
    is_open
}

fn note_failures(context: &Context, failures: Vec<(String, anyhow::Error)>) {
    for (name, error) in failures {
        note_gap(context, &format!("what a command did to {name}"), &error);
    }
}

pub fn end(context: &Context, line: &str, end: End) {
    allow_time();
    note_failures(context, checkpoint(context).end(line, end));
}

pub fn catch_up(context: &Context) {
    note_failures(context, checkpoint(context).catch_up());
}
