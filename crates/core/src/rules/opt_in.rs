//! The rules that are off until configured: misplaced files, keywords, and starting outside a repository.

use std::path::Path;

use super::changes::Change;
use super::check::CallCheck;
use crate::config::Keywords;
use crate::syntax::Text;
use crate::world::WorldExt;
use crate::world::git::Repo;

rules! {
    MISPLACED = "files.misplaced" Block,
        "The configuration names another place for such files.",
        "Write it there instead. Deleting it, or moving it out, is fine.",
        fires [],
        passes ["echo x > reports/today.md"];
    KEYWORD = "files.keyword" Block,
        "That word must stay out of repositories that may be shared.",
        "Reword it, or write the file somewhere that git ignores.",
        fires [],
        passes ["echo hello > greeting.txt"];
    OUTSIDE_REPOSITORY = "session.outside-repository" Allow,
        "Git cannot bring back anything changed here. This is a note at the start of a session, never a refusal.",
        "Tell the user, and suggest starting in the project's repository.",
        fires [],
        passes [];
}

/// How much of a copied file is searched.
const MAX_SEARCHED: usize = 4 << 20;

/// Where in `text` each whole-word match of `word` lies, ignoring check.
fn matches<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
    let starts = text
        .char_indices()
        .filter(|(at, _)| !text[..*at].ends_with(char::is_alphanumeric));
    starts.filter_map(move |(start, _)| {
        let mut rest = text[start..].chars();
        let is_same = word.chars().all(|wanted| {
            rest.next()
                .is_some_and(|found| found.to_lowercase().eq(wanted.to_lowercase()))
        });
        (is_same && !word.is_empty() && !rest.as_str().starts_with(char::is_alphanumeric))
            .then(|| start..text.len() - rest.as_str().len())
    })
}

impl Keywords {
    fn all(&self) -> impl Iterator<Item = &String> {
        self.words.iter().chain(&self.content_words)
    }

    fn are_in(&self, path: &str, content: &str) -> bool {
        self.words
            .iter()
            .any(|word| matches(path, word).next().is_some())
            || self
                .all()
                .any(|word| matches(content, word).next().is_some())
    }

    /// `text` without the words, for messages and the log.
    pub fn mask(&self, text: &str) -> String {
        self.all().fold(text.to_owned(), |text, word| {
            let mut masked = String::new();
            let mut at = 0;
            for found in matches(&text, word) {
                if found.start >= at {
                    masked.extend([&text[at..found.start], "***"]);
                    at = found.end;
                }
            }
            masked + &text[at..]
        })
    }
}

pub(super) fn placement(check: &mut CallCheck, change: &Change) {
    let judge = check.judge;
    let path = &change.path;
    if let Some((_, belongs)) = judge
        .config
        .misplaced
        .iter()
        .find(|(pattern, _)| pattern.covers(path))
    {
        check.fire(
            &MISPLACED,
            Some(path),
            &format!("{} belongs in {belongs}", judge.show(path)),
        );
    }
    let keywords = &judge.config.keywords;
    let Some(repo) = keywords
        .all()
        .next()
        .and_then(|_| judge.world.repository(path))
    else {
        return;
    };
    let copied = change
        .other
        .as_ref()
        .and_then(|origin| judge.world.read(origin, MAX_SEARCHED))
        .unwrap_or_default();

    let texts = change
        .content
        .iter()
        .map(Text::lossy)
        .chain([String::from_utf8_lossy(&copied)]);
    let inside = path
        .strip_prefix(&repo.root)
        .unwrap_or(path)
        .to_string_lossy();
    if keywords.are_in(&inside, &texts.collect::<Vec<_>>().join("\n"))
        && may_be_shared(check, &repo, path)
    {
        check.fire(
            &KEYWORD,
            Some(path),
            "The file's path or its new content holds a configured keyword",
        );
    }
}

fn may_be_shared(check: &CallCheck, repo: &Repo, path: &Path) -> bool {
    let world = check.judge.world;
    let allowed = &check.judge.config.keywords.allowed_origins;
    let origin = world
        .settings(Some(repo))
        .into_iter()
        .flatten()
        .rfind(|(key, _)| key == "remote.origin.url");
    let is_allowed = origin.is_some_and(|(_, url)| {
        allowed
            .iter()
            .any(|pattern| pattern.matches(&url) || pattern.matches(url.trim_end_matches(".git")))
    });
    !is_allowed && !path.starts_with(&repo.git_dir) && world.is_ignored(repo, path) != Ok(true)
}

pub(super) fn session(check: &mut CallCheck, cwd: &Path, settings: &[&str], starting: bool) {
    let judge = check.judge;
    let Some(repo) = judge.world.repository(&judge.world.resolve_existing(cwd)) else {
        if starting && judge.world.stat(&judge.project.join(".jj")).is_none() {
            check.fire(
                &OUTSIDE_REPOSITORY,
                Some(cwd),
                &format!(
                    "This session started in {}, outside any repository",
                    judge.places.show(cwd)
                ),
            );
        }
        return;
    };
    if judge.config.keywords.all().next().is_some() {
        for name in settings.iter() {
            let file = repo.root.join(name);
            let content = judge.world.read(&file, MAX_SEARCHED).unwrap_or_default();
            if judge
                .config
                .keywords
                .are_in("", &String::from_utf8_lossy(&content))
                && may_be_shared(check, &repo, &file)
            {
                check.fire(
                    &KEYWORD,
                    Some(&file),
                    &format!("{name} holds a configured keyword"),
                );
            }
        }
    }
}
