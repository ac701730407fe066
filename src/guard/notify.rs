//! Running the user's own command when something starts to wait, a loss is found or a net is missing.

use std::io::Write;
use std::process::{Command, Stdio};

use reprieve_core::report::text::shortened;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, detached};
use reprieve_store::{Decider, Decision, Entry, Filter, Line, Stores, missing};
use serde_json::{Value, json};

use crate::guard::Context;
use crate::guard::identity::{LINE_VARIABLE, RUN_VARIABLE};
use crate::guard::session::SESSION_VARIABLE;

/// The event is written before its reader starts, so it has to fit in a pipe.
const MAX_PATHS: usize = 10;
const MAX_TEXT: usize = 500;

impl Context {
    /// The event for a refusal that is about to be logged, unless its command waits already.
    pub(super) fn news_of_refusal(&self, line: &Line, decision: &Decision) -> Option<Value> {
        (self.config.notify.is_some() && decision.by == Decider::NobodyToAsk).then_some(())?;
        let queue = Stores::open(&self.places, &line.cwd.0)
            .waiting(Filter::default())
            .or_log()
            .unwrap_or_default();
        let details = json!({ "command": shortened(&decision.command, MAX_TEXT), "rule": decision.rules.first(), "reason": shortened(&decision.reason, MAX_TEXT) });
        queue
            .iter()
            .all(|waiting| waiting.decision.digest != decision.digest)
            .then(|| event("waiting", line, details))
    }

    pub(super) fn notify_of_losses(&self, stores: &Stores, entry: &Entry) {
        if self.config.notify.is_none() {
            return;
        }
        let (losses, _) = missing::of_entry(stores, entry, |_| true, None)
            .or_log()
            .unwrap_or_default();
        let name = |loss: &missing::Loss| {
            shortened(
                &self.config.keywords.mask(&loss.path.0.to_string_lossy()),
                MAX_TEXT,
            )
        };
        let mut paths: Vec<_> = losses.iter().map(name).collect();
        paths.truncate(MAX_PATHS);
        if !losses.is_empty() {
            self.notify(&event(
                "loss",
                &entry.line,
                json!({ "count": losses.len(), "paths": paths }),
            ));
        }
    }

    /// It runs by itself, so a slow or broken command holds nothing up. The log has the event either way.
    pub(super) fn notify(&self, event: &Value) {
        let Some((code, (reader, mut writer))) =
            self.config.notify.as_ref().zip(std::io::pipe().ok())
        else {
            return;
        };
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", code])
            .current_dir(&self.places.home)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
            .env_remove(LINE_VARIABLE)
            .env_remove(RUN_VARIABLE)
            .env_remove(SESSION_VARIABLE);
        writeln!(writer, "{event}")
            .and_then(|()| detached::start(&mut command))
            .or_log();
    }
}

pub(super) fn event(kind: &str, line: &Line, details: Value) -> Value {
    let mut event = json!({
        "event": kind, "id": line.id, "time": clock::iso(clock::now()), "client": line.client, "session": line.session,
        "project": line.project.0.to_string_lossy(), "cwd": line.cwd.0.to_string_lossy(), "command": shortened(&line.command, MAX_TEXT),
    });
    details
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| event[key] = value.clone());
    event
}
