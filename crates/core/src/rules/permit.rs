//! A person's approval of one call, carried from the door that asked to the doors that see the call again.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::syntax::{Call, Text};
use crate::world::{World, WorldExt};

/// Holds hashes, since arguments may be credentials.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Permit {
    rule: String,
    cwd: Option<u64>,
    /// The words that were known, and whether any others may follow them.
    words: Vec<u64>,
    is_open: bool,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn words(call: &Call) -> impl Iterator<Item = Option<u64>> {
    let rest = call.arguments().iter().chain(
        call.redirection
            .as_ref()
            .map(|redirection| &redirection.target),
    );
    let known = |word: &Text| word.is_proven().then(|| hash(&word.bytes));
    [Some(hash(call.program()))]
        .into_iter()
        .chain(rest.map(known))
}

fn cwd(call: &Call, world: &dyn World) -> Option<u64> {
    call.cwd
        .known()
        .map(|cwd| hash(world.resolve_existing(cwd)))
}

impl Permit {
    pub fn new(rule: &str, call: &Call, world: &dyn World) -> Self {
        let known: Vec<_> = words(call).map_while(|word| word).collect();
        Self {
            rule: rule.into(),
            cwd: cwd(call, world),
            is_open: known.len() < words(call).count(),
            words: known,
        }
    }

    pub fn is_for(&self, rule: &str) -> bool {
        self.rule == rule
    }

    pub fn covers(&self, rule: &str, call: &Call, world: &dyn World) -> bool {
        let given = words(call).take(if self.is_open {
            self.words.len()
        } else {
            usize::MAX
        });
        self.rule == rule
            && given.eq(self.words.iter().copied().map(Some))
            && self.cwd.is_none_or(|own| cwd(call, world) == Some(own))
    }
}
