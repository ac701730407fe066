//! One answer, in each client's words. A reply that a client does not understand runs the original command.

use serde_json::{Map, Value, json};

use super::Client;
use super::event::Envelope;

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

/// An object of those fields that have a value.
fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Option<Value> {
    let present: Map<_, _> = fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    (!present.is_empty()).then(|| present.into())
}

impl Envelope {
    fn specific(&self, fields: Option<Value>) -> Option<Value> {
        let mut inner = Map::from_iter([("hookEventName".to_owned(), json!(self.name))]);
        inner.extend(fields?.as_object()?.clone());
        Some(json!({ "hookSpecificOutput": inner }))
    }

    pub fn reply(&self, answer: Answer) -> Option<Value> {
        let Answer { objection, input, note } = answer;
        let (decision, reason) = match objection {
            Some(Objection::Ask(reason)) => (Some(json!("ask")), Some(json!(reason))),
            Some(Objection::Deny(reason)) => (Some(json!("deny")), Some(json!(reason))),
            None => (None, None),
        };
        let note = note.map(Value::from);
        // Codex and Cursor take a rewrite only with an `allow`. Elsewhere that would skip the user's own prompt.
        let decision = decision.or_else(|| {
            (input.is_some() && matches!(self.client, Client::Codex | Client::Cursor)).then(|| json!("allow"))
        });
        match self.client {
            Client::Opencode => object([("deny", reason), ("args", input), ("note", note)]),
            Client::Gemini if decision.is_some() => {
                object([("decision", decision), ("reason", reason.clone()), ("systemMessage", reason)])
            }
            Client::Gemini if self.name == "BeforeTool" => self.specific(object([("tool_input", input)])),
            Client::Cursor if self.name == "sessionStart" => object([("additional_context", note)]),
            Client::Cursor => object([
                ("permission", decision),
                ("user_message", reason.clone()),
                ("agent_message", reason.or(note)),
                ("updated_input", input),
            ]),
            Client::Copilot if self.payload.get("hook_event_name").is_none() => object([
                ("permissionDecision", decision),
                ("permissionDecisionReason", reason),
                ("modifiedArgs", input),
                ("additionalContext", note),
            ]),
            _ => self.specific(object([
                ("permissionDecision", decision),
                ("permissionDecisionReason", reason),
                ("updatedInput", input),
                ("additionalContext", note),
            ])),
        }
    }

    /// Sends the agent back to work at the end of its turn.
    pub fn keep_going(&self, reason: &str) -> Value {
        match self.client {
            Client::Cursor => json!({ "followup_message": reason }),
            Client::Gemini => json!({ "decision": "deny", "reason": reason }),
            Client::Vscode => {
                json!({ "hookSpecificOutput": { "hookEventName": self.name, "decision": "block", "reason": reason } })
            }
            _ => json!({ "decision": "block", "reason": reason }),
        }
    }
}
