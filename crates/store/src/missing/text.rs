//! Judging what is gone of a person's text. There is no I/O here.
//!
//! The unit is a *row*: one line of the file, with its white space taken out. So order and layout do not count.
//! A row is a person's if it first appears in a version that was theirs, and no agent had written it before.
//! An agent has *dropped* it if it was there before one of that agent's changes, and not after.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

pub type Row = Vec<u8>;

pub fn rows(text: &[u8]) -> HashSet<Row> {
    text.lines()
        .map(row)
        .filter(|row| !row.is_empty())
        .collect()
}

fn row(line: &[u8]) -> Row {
    line.iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace())
        .collect()
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_between = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
    text.split(is_between).filter(|word| !word.is_empty())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manner {
    /// The new text was made from the old, or may have been.
    Edit,
    /// A whole new text was written.
    Replacement,
    /// The file was deleted, or put back to what git has.
    Discard,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Author {
    Agent,
    /// An agent's line was running, and so may a person have been at work.
    Perhaps,
    Other,
}

/// One change to the file.
pub struct Step<'a> {
    pub before: &'a [u8],
    pub after: &'a [u8],
    pub author: Author,
    /// Someone other than its author had a hand in the text before it, which git did not have.
    pub held_others_work: bool,
    /// What it dropped is not missed: it was moved, restored or dismissed.
    pub is_excused: bool,
}

/// Follows a person's rows through the changes to one file, oldest first.
#[derive(Default)]
pub struct Ledger {
    /// Each of a person's rows, as it was written, and the step that has dropped it.
    theirs: HashMap<Row, (Vec<u8>, Option<usize>)>,
    agents: HashSet<Row>,
    steps: usize,
}

/// What is missing.
#[derive(Debug, PartialEq)]
pub struct Finding {
    pub rows: usize,
    /// The steps that dropped them, oldest first.
    pub steps: Vec<usize>,
}

impl Ledger {
    pub fn add(&mut self, step: &Step) {
        let before = rows(step.before);
        let after = rows(step.after);
        if step.held_others_work {
            for line in step.before.lines() {
                let own = row(line);
                if !own.is_empty() && !self.agents.contains(&own) {
                    self.theirs.insert(own, (line.to_vec(), None));
                }
            }
        }
        for dropped in before.difference(&after) {
            if step.author == Author::Other || step.is_excused {
                self.theirs.remove(dropped);
            } else if let Some((_, by)) = self.theirs.get_mut(dropped) {
                *by = Some(self.steps);
            }
        }
        for added in after.difference(&before) {
            match self.theirs.get_mut(added) {
                Some((_, by)) => *by = None,
                None if step.author == Author::Agent => _ = self.agents.insert(added.clone()),
                None => {}
            }
        }
        self.steps += 1;
    }

    /// The steps that have dropped a person's row.
    pub fn droppers(&self) -> impl Iterator<Item = usize> {
        self.theirs.values().filter_map(|(_, by)| *by)
    }

    /// Whether an agent has dropped a row that `present` lacks.
    pub fn lacks_any(&self, present: &HashSet<Row>) -> bool {
        self.theirs
            .iter()
            .any(|(own, (_, by))| by.is_some() && !present.contains(own))
    }

    /// `committed` are the rows that git has. `on_disk` is the file today, and any other that its text may have gone to.
    pub fn judge(
        &self,
        committed: &HashSet<Row>,
        on_disk: &[u8],
        manner: impl Fn(usize) -> Manner,
    ) -> Option<Finding> {
        let present = rows(on_disk);
        let part: Vec<_> = self
            .theirs
            .iter()
            .filter(|(own, _)| !committed.contains(*own))
            .collect();
        let gone: Vec<_> = part
            .iter()
            .filter(|(own, _)| !present.contains(*own))
            .filter_map(|(_, (line, by))| Some((&line[..], (*by)?)))
            .collect();
        let mut steps: Vec<_> = gone.iter().map(|(_, by)| *by).collect();
        steps.sort_unstable();
        steps.dedup();

        // A formatter breaks rows up and joins them, so their words are looked for in the rows that are new.
        let is_new = |line: &&[u8]| !self.theirs.contains_key(&row(line));
        let new_words: HashSet<_> = on_disk.lines().filter(is_new).flat_map(words).collect();
        let vanished = |line: &[u8]| words(line).filter(|word| !new_words.contains(word)).count();
        let lost_rows = gone.iter().filter(|(line, _)| vanished(line) > 0).count();
        let lost_words: usize = gone.iter().map(|(line, _)| vanished(line)).sum();
        let all_words: usize = part.iter().map(|(_, (line, _))| words(line).count()).sum();
        // Changing one row of several is an edit, however short the text is.
        let is_one_edit = lost_rows == 1 && part.len() > 1;
        let is_much =
            lost_words * 2 > all_words || lost_rows * 2 >= part.len() && lost_words * 3 > all_words;
        let is_mostly_gone = is_much && !is_one_edit;

        let rows = match steps.iter().map(|step| manner(*step)).max()? {
            // Where most of it lives on, the file was moved and edited.
            Manner::Discard if gone.len() * 2 >= part.len() => gone.len(),
            Manner::Replacement => lost_rows,
            Manner::Discard | Manner::Edit if is_mostly_gone => lost_rows,
            Manner::Discard | Manner::Edit => 0,
        };
        (rows > 0).then_some(Finding { rows, steps })
    }
}

#[cfg(test)]
mod tests {
    use super::{Author, Ledger, Manner, Step, rows};

    /// How many rows are missing after agents took a person's file through these versions.
    fn missing(committed: &str, versions: &[&str], manner: Manner) -> usize {
        let mut ledger = Ledger::default();
        for pair in versions.windows(2) {
            ledger.add(&Step {
                before: pair[0].as_bytes(),
                after: pair[1].as_bytes(),
                author: Author::Agent,
                held_others_work: true,
                is_excused: false,
            });
        }
        let today = versions.last().unwrap().as_bytes();
        let finding = ledger.judge(&rows(committed.as_bytes()), today, |_| manner);
        finding.map_or(0, |finding| finding.rows)
    }

    #[test]
    fn a_discard_counts_for_one_character_and_not_for_what_git_has() {
        assert_eq!(
            missing(
                "a < b\nc\n",
                &["a <= b\nc\n", "a < b\nc\n"],
                Manner::Discard
            ),
            1
        );
        assert_eq!(missing("a\nb\n", &["b\n  a\n", ""], Manner::Discard), 0);
    }

    #[test]
    fn a_formatter_and_a_small_edit_lose_nothing() {
        let mine = "total = add(first, second)\nprint('the sum is', total)\n";
        let formatted = "total = add(\n    first,\n    second,\n)\nprint(\"the sum is\", total)\n";
        assert_eq!(missing("", &[mine, formatted], Manner::Edit), 0);
        assert_eq!(missing("", &[mine, formatted], Manner::Replacement), 0);
        assert_eq!(
            missing("", &[mine, &mine.replace("total", "result")], Manner::Edit),
            0
        );
    }

    #[test]
    fn cuts_add_up_over_several_changes() {
        let rows = |count: usize| {
            (0..count)
                .map(|at| format!("row{at}\n"))
                .collect::<String>()
        };
        assert_eq!(missing("", &[&rows(100), &rows(70)], Manner::Edit), 0);
        assert_eq!(
            missing("", &[&rows(100), &rows(70), &rows(40)], Manner::Edit),
            60
        );
    }

    #[test]
    fn what_an_agent_wrote_is_never_missed() {
        let versions = ["mine\n", "mine\none\ntwo\nthree\n", "mine\n"];
        assert_eq!(missing("", &versions, Manner::Replacement), 0);
    }

    #[test]
    fn one_replaced_secret_is_missed() {
        let versions = [
            "HOST=here\nPORT=1\nKEY=s3cret\nUSER=me\n",
            "HOST=here\nPORT=1\nKEY=changeme\nUSER=me\n",
        ];
        assert_eq!(missing("", &versions, Manner::Replacement), 1);
    }
}
