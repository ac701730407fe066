//! Telling of what is missing: the agent as its line ends, and the person as the turn does.

use std::path::Path;
use std::time::{Duration, Instant};

use reprieve_core::report::text::{listed, printable};
use reprieve_core::words::plural;
use reprieve_host::debug_log::OrLog;
use reprieve_store::log::attention;
use reprieve_store::missing::{self, Loss, What};
use reprieve_store::{Entry, Harm, Origin, SavedItem, Stores, WATCH};

use super::{Context, presence};

/// Once something has been found, a hook spends no longer than this on finding the rest.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

impl Context {
    /// Relative to the project, if it lies in it.
    pub fn near(&self, path: &Path) -> String {
        match path.strip_prefix(&self.project) {
            Ok(inside) if !inside.as_os_str().is_empty() => inside.display().to_string(),
            _ => self.places.show(path),
        }
    }

    /// A loss in a sentence for the person whose work it was.
    pub fn describe_loss(&self, loss: &Loss, name: &str) -> String {
        let is_gone = |count: usize| if count == 1 { "is gone" } else { "are gone" };
        let what = match &loss.what {
            What::File => format!("{name} is gone"),
            What::Folder => format!("your files in {name} are gone"),
            What::Lines(count) => format!(
                "{} that you wrote {} from {name}",
                plural(*count, "line"),
                is_gone(*count)
            ),
            What::Content => format!("what {name} held was replaced"),
            What::History => format!(
                "the history in {} is gone",
                name.trim_end_matches("/objects")
            ),
            What::Commits(names) => {
                format!("{} {} from {name}", listed(names, 3), is_gone(names.len()))
            }
            What::Resource(words) => format!("{words} gone"),
            What::Rows(tables) => {
                let count = tables.iter().map(|(_, rows)| *rows as usize).sum();
                let names: Vec<_> = tables.iter().map(|(name, _)| name.clone()).collect();
                format!(
                    "{} of {} {} from {name}",
                    plural(count, "row"),
                    listed(&names, 3),
                    is_gone(count)
                )
            }
        };
        let doubt = if loss.is_in_doubt {
            " (others were at work too)"
        } else {
            ""
        };
        let copy = if loss.has_copy {
            ""
        } else {
            ", and no copy was kept"
        };
        printable(&self.config.keywords.mask(&format!("{what}{doubt}{copy}")))
    }
}

/// What to tell an agent whose line has surely destroyed someone else's work, unless the call itself has said so.
pub(super) fn for_agent(context: &Context, stores: &Stores, entry: &Entry) -> Option<String> {
    let has_foreseen_git = entry.git_items().any(|(git, _)| git.origin == Origin::Kept);
    let is_news = |saved: &SavedItem| match saved {
        _ if saved.origin() == Origin::Overlapped => false,
        // Judging it takes a look at all that git has. The end of the turn does that once, for all edits.
        SavedItem::File(item) if item.origin == Origin::Edit && item.harm() < Harm::Gutted => false,
        SavedItem::File(item) => item.origin != Origin::Kept || item.act == WATCH,
        SavedItem::Git(..) => !has_foreseen_git,
        SavedItem::Resource(_) => true,
    };
    let (losses, is_cut_short) =
        missing::of_entry(stores, entry, is_news, Some(Instant::now() + PATIENCE)).or_log()?;
    if losses.is_empty() {
        return None;
    }
    let name = |loss: &Loss| match &loss.what {
        What::Commits(names) => listed(names, 3),
        What::Resource(words) => format!("{words} gone"),
        _ => context.near(&loss.path.0),
    };
    let names = listed(&losses.iter().map(name).collect::<Vec<_>>(), 5);
    let more = if is_cut_short {
        ", and perhaps others"
    } else {
        ""
    };
    let way = if losses.iter().any(|loss| loss.has_copy) {
        format!("to get it back: reprieve undo {}", entry.line.id)
    } else {
        "no checkpoint covered it, so tell the user".into()
    };
    let text = format!(
        "reprieve: this command destroyed unsaved work that this session did not write: {names}{more}; {way}"
    );
    Some(printable(&context.config.keywords.mask(&text)))
}

/// One line for the person, if the session has lost work of theirs that they have not yet been told of.
pub fn for_person(context: &Context, session: &str) -> Option<String> {
    let Context {
        places, project, ..
    } = context;
    if !attention::is_asked(places, project) {
        return None;
    }
    let stores = Stores::open(places, project);
    let mut losses = missing::look(places, &stores, project).or_log()?.losses;
    let is_sessions = |loss: &Loss| {
        loss.line
            .session
            .as_ref()
            .is_some_and(|own| stores.root_of(own).is_ok_and(|root| root == session))
    };
    losses.retain(is_sessions);
    let mut lines: Vec<_> = losses.iter().map(|loss| loss.line.id.clone()).collect();
    lines.dedup();
    lines.retain(|id| presence::is_first_time(places, &[b"loss", id.as_bytes()]));
    losses.retain(|loss| lines.contains(&loss.line.id));
    let first = losses.first()?;
    let more = if losses.len() > 1 {
        format!(", and {} more", losses.len() - 1)
    } else {
        String::new()
    };
    let what = context.describe_loss(first, &context.near(&first.path.0));
    Some(format!(
        "reprieve: {what}{more}. `reprieve status` lists what is missing, and `reprieve undo` brings it back."
    ))
}
