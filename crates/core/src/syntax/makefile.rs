//! Just enough of make to list the commands of a target and of what it depends on.

use std::collections::{BTreeMap, BTreeSet};

/// Stands for what only make could work out.
const UNKNOWN: &str = "${make}";
const MAX_EXPANSION: usize = 1 << 14;

#[derive(Default)]
struct Makefile {
    variables: BTreeMap<String, String>,
    /// For each target: what it depends on, and its recipe.
    rules: BTreeMap<String, (Vec<String>, Vec<String>)>,
    first: Option<String>,
}

/// `words` are make's operands: targets, and assignments that outrank the file's.
pub fn commands(text: &str, words: &[String]) -> Vec<String> {
    let mut file = Makefile::read(text);
    file.variables.extend(
        words
            .iter()
            .filter_map(|word| word.split_once('='))
            .map(|(name, value)| (name.into(), value.into())),
    );
    let mut pending: Vec<_> = words
        .iter()
        .filter(|word| !word.contains('='))
        .cloned()
        .collect();
    if pending.is_empty() {
        pending.extend(
            file.variables
                .get(".DEFAULT_GOAL")
                .or(file.first.as_ref())
                .cloned(),
        );
    }
    let mut seen = BTreeSet::new();
    let mut commands = Vec::new();
    while let Some(target) = pending.pop() {
        if let Some((needs, recipe)) = file.rules.get(&target)
            && seen.insert(target.clone())
        {
            pending.extend(needs.iter().cloned());
            commands.extend(recipe.iter().map(|line| {
                file.expand(line, 0)
                    .trim_start_matches(['@', '-', '+', ' ', '\t'])
                    .to_owned()
            }));
        }
    }
    commands
}

impl Makefile {
    fn read(text: &str) -> Self {
        let given = [
            ("MAKE", "make"),
            ("RM", "rm -f"),
            ("HOME", "$$HOME"),
            ("CURDIR", "$$PWD"),
        ];
        let mut file = Self {
            variables: given
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            ..Self::default()
        };
        let mut targets = Vec::<String>::new();
        let mut is_defining = false;
        for line in text.replace("\r\n", "\n").replace("\\\n", " ").lines() {
            let was_defining = is_defining;
            is_defining = line.starts_with("define ") || was_defining && !line.starts_with("endef");
            let (code, mut recipe) = line.strip_prefix('\t').map_or(
                (line.split('#').next().unwrap_or_default(), None),
                |recipe| ("", Some(recipe)),
            );
            let colon = code
                .find(':')
                .filter(|at| !code[*at..].trim_start_matches(':').starts_with('='));
            match (code.split_once('='), colon) {
                _ if was_defining || is_defining => continue,
                (Some((name, value)), _) if colon.is_none_or(|at| at > name.len()) => {
                    file.assign(name, value.trim())
                }
                (_, Some(at)) => {
                    let rest = code[at..].trim_start_matches(':');
                    let (needs, inline) = rest
                        .split_once(';')
                        .map_or((rest, None), |(needs, inline)| (needs, Some(inline)));
                    recipe = inline;
                    targets = file.add_rule(&code[..at], needs);
                }
                _ => {}
            }
            for target in &targets {
                let (_, recipes) = file.rules.entry(target.clone()).or_default();
                recipes.extend(recipe.map(String::from));
            }
        }
        file
    }

    /// Gives the rule's targets.
    fn add_rule(&mut self, targets: &str, needs: &str) -> Vec<String> {
        let words = |text: &str| {
            self.expand(text, 0)
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let needs = words(needs);
        let targets = words(targets);
        if self.first.is_none() {
            let is_ordinary = |target: &&String| !target.starts_with('.') && !target.contains('%');
            self.first = targets.iter().find(is_ordinary).cloned();
        }
        for target in &targets {
            let (known, _) = self.rules.entry(target.clone()).or_default();
            known.extend_from_slice(&needs);
        }
        targets
    }

    /// Of several assignments, a condition may choose any.
    fn assign(&mut self, head: &str, value: &str) {
        let name = head
            .trim_end_matches([':', '?', '+', '!'])
            .split_whitespace()
            .next_back()
            .unwrap_or_default();
        let is_plain = !self.variables.contains_key(name) && !head.ends_with(['+', '!']);
        self.variables.insert(
            name.into(),
            if is_plain {
                value.into()
            } else {
                "$(shell)".into()
            },
        );
    }

    fn expand(&self, mut text: &str, depth: usize) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$')
            && expanded.len() < MAX_EXPANSION
        {
            let mut open = 0;
            let closes = |(_, letter): &(usize, char)| {
                open += i32::from("({".contains(*letter)) - i32::from(")}".contains(*letter));
                open <= 0
            };
            let (reference, rest) = after.split_at(
                after
                    .char_indices()
                    .find(closes)
                    .map_or(after.len(), |(at, letter)| at + letter.len_utf8()),
            );
            let value = if depth < 4 {
                self.variables
                    .get(reference.trim_matches(['(', ')', '{', '}']))
            } else {
                None
            };
            expanded += before;
            expanded += &if reference == "$" {
                "$".into()
            } else {
                value.map_or(UNKNOWN.into(), |value| self.expand(value, depth + 1))
            };
            text = rest;
        }
        expanded + text
    }
}
