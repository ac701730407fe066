//! One answer, for a client to word. A reply that a client does not understand runs the original command.
use serde_json::{Map, Value, json};

use crate::clients::Payload;

#[derive(Default)]
pub struct Answer {
    pub objection: Option<Objection>,
    /// The tool's whole input, with the command replaced. Most clients lose any field that is left out.
    pub input: Option<Value>,
    /// For the model.
    pub note: Option<String>,
}

pub enum Objection {
    Ask(String),
    Deny(String),
}

impl Answer {
    pub fn noting(note: Option<String>) -> Self {
        Self {
            note,
            ..Self::default()
        }
    }

    pub fn denying(message: String) -> Self {
        Self {
            objection: Some(Objection::Deny(message)),
            ..Self::default()
        }
    }

    /// The decision, its reason, the input and the note.
    pub(super) fn fields(self) -> [Option<Value>; 4] {
        let (decision, reason) = match self.objection {
            Some(Objection::Ask(reason)) => (Some("ask".into()), Some(reason.into())),
            Some(Objection::Deny(reason)) => (Some("deny".into()), Some(reason.into())),
            None => (None, None),
        };
        [decision, reason, self.input, self.note.map(Value::from)]
    }

    /// For a client that takes a rewrite only with an `allow`. Elsewhere that would skip the user's own prompt.
    pub(super) fn fields_with_allow(self) -> [Option<Value>; 4] {
        let [decision, reason, input, note] = self.fields();
        [
            decision.or(input.as_ref().map(|_| "allow".into())),
            reason,
            input,
            note,
        ]
    }
}

/// An object of those fields that have a value.
pub fn object<const N: usize>(keys: [&str; N], values: [Option<Value>; N]) -> Option<Value> {
    let present: Map<_, _> = keys
        .into_iter()
        .zip(values)
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect();
    (!present.is_empty()).then(|| present.into())
}

pub fn specific(payload: &Payload, fields: Option<Value>) -> Option<Value> {
    let mut inner = Map::from_iter([("hookEventName".to_owned(), json!(payload.name))]);
    inner.extend(fields?.as_object()?.clone());
    Some(json!({ "hookSpecificOutput": inner }))
}

pub const USUAL_KEYS: [&str; 4] = [
    "permissionDecision",
    "permissionDecisionReason",
    "updatedInput",
    "additionalContext",
];

pub fn usual(payload: &Payload, answer: Answer) -> Option<Value> {
    specific(payload, object(USUAL_KEYS, answer.fields()))
}

/// For the plugins in `shims/`.
pub fn to_plugin(_: &Payload, answer: Answer) -> Option<Value> {
    let [_, reason, input, note] = answer.fields();
    object(["deny", "args", "note"], [reason, input, note])
}
