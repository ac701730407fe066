//! What the screen shows, and what is selected. Only the selected line's entry is read.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use ratatui::widgets::ListState;
use reprieve_core::report::text::printable;
use reprieve_store::log::family_of;
use reprieve_store::log::sessions::{Event, Summary};
use reprieve_store::patch::{self, FileChange};
use reprieve_store::{Entry, Filter};

use crate::cli::diff::{self, Tone};
use crate::cli::entries::{decided, describe};
use crate::service::report::{Query, Session};
use crate::service::{Prepared, Service};

/// Lists are read this far beyond the selection.
const READ_AHEAD: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Sessions,
    Lines,
    Files,
    Diff,
}

pub enum Mode {
    Browsing,
    Searching,
    /// A question, and the plan that a yes applies.
    Confirming(String, Box<Prepared>),
}

pub struct Model<'a> {
    pub service: &'a Service,
    pub sessions: Vec<Session>,
    /// The sessions of all projects are listed, and not only this one's.
    pub shows_all: bool,
    /// The other projects in which agents have been at work lately.
    pub others: BTreeSet<PathBuf>,
    /// Newest first, with each turn's title above its lines.
    pub events: Vec<Event>,
    pub waiting: HashSet<String>,
    pub entry: Option<Entry>,
    pub files: Vec<FileChange>,
    pub text: Vec<(Tone, String)>,
    /// Takes the place of the diff: the help, a plan, or what a command printed.
    pub message: Option<Vec<(Tone, String)>>,
    /// The selection in each of the first three panes.
    pub lists: [ListState; 3],
    pub scroll: usize,
    pub focus: Pane,
    pub mode: Mode,
    pub search: String,
    pub notice: String,
}

fn by_turn(events: Vec<Event>) -> Vec<Event> {
    let mut ordered = Vec::new();
    let mut turn_starts_at = 0;
    for event in events {
        if event.is_turn {
            ordered.insert(turn_starts_at, event);
            turn_starts_at = ordered.len();
        } else {
            ordered.push(event);
        }
    }
    ordered
}

/// What of an entry the screen shows.
fn state_of(entry: &Entry) -> (&str, usize, usize, bool, bool) {
    (
        &entry.line.id,
        entry.saved.len(),
        entry.restored.len(),
        entry.pinned,
        entry.approved || entry.denied,
    )
}

impl<'a> Model<'a> {
    pub fn new(service: &'a Service) -> Result<Self> {
        let own = family_of(&service.context.project);
        let mut others = BTreeSet::from_iter(service.stores.families_of_latest(READ_AHEAD as u32)?);
        let has_own =
            others.remove(&own) || !service.stores.sessions(Some(&own), 1, |_| true)?.is_empty();
        let mut model = Self {
            service,
            sessions: Vec::new(),
            shows_all: !has_own,
            others,
            events: Vec::new(),
            waiting: HashSet::new(),
            entry: None,
            files: Vec::new(),
            text: Vec::new(),
            message: None,
            lists: Default::default(),
            scroll: 0,
            focus: Pane::Lines,
            mode: Mode::Browsing,
            search: String::new(),
            notice: String::new(),
        };
        model.refresh().map(|()| model)
    }

    pub fn at(&self, pane: Pane) -> usize {
        self.lists
            .get(pane as usize)
            .map_or(self.scroll, |list| list.selected().unwrap_or(0))
    }

    pub fn session(&self) -> Option<&Summary> {
        self.sessions
            .get(self.at(Pane::Sessions))
            .map(|session| &session.summary)
    }

    pub fn file(&self) -> Option<&FileChange> {
        self.files.get(self.at(Pane::Files))
    }

    /// The selected command, or all the commands of the selected turn, newest first.
    pub fn selected_lines(&self) -> Vec<&str> {
        let span = match self.events.get(self.at(Pane::Lines)..).unwrap_or(&[]) {
            [first, rest @ ..] if first.is_turn => rest,
            from => &from[..from.len().min(1)],
        };
        span.iter()
            .take_while(|event| !event.is_turn)
            .map(|event| &*event.id)
            .collect()
    }

    fn wanted(&self, pane: Pane) -> usize {
        if self.search.is_empty() {
            self.at(pane).saturating_add(READ_AHEAD)
        } else {
            usize::MAX
        }
    }

    fn read_sessions(&mut self, most: usize) -> Result<()> {
        let project = (!self.shows_all).then_some(&*self.service.context.project);
        self.sessions = self.service.sessions(
            &Query {
                project,
                ..Query::default()
            },
            most,
        )?;
        Ok(())
    }

    fn selected_id(&self) -> Option<String> {
        self.events
            .get(self.at(Pane::Lines))
            .map(|event| event.id.clone())
    }

    /// Reads the lists again. The selection stays on its row, or on the newest command if it was there.
    pub fn refresh(&mut self) -> Result<()> {
        let session = self.session().map(|session| session.id.clone());
        let was = self.selected_id();
        let newest = |events: &[Event]| events.iter().position(|event| !event.is_turn);
        let follows = newest(&self.events).is_none_or(|at| at == self.at(Pane::Lines));
        self.read_sessions(self.wanted(Pane::Sessions))?;
        let same_session = self
            .sessions
            .iter()
            .position(|it| Some(&it.summary.id) == session.as_ref());
        self.lists[0].select(same_session.or(Some(0)));
        let waiting = self.service.stores.waiting(Filter::default())?;
        self.waiting = waiting
            .into_iter()
            .flat_map(|waiting| waiting.lines)
            .map(|line| line.id)
            .collect();
        let events = self
            .session()
            .map(|session| self.service.stores.events(&session.id))
            .transpose()?;
        self.events = by_turn(events.unwrap_or_default());
        let same = if follows {
            None
        } else {
            self.events
                .iter()
                .position(|event| Some(&event.id) == was.as_ref())
        };
        self.lists[1].select(same.or(newest(&self.events)).or(Some(0)));
        let is_same = was.is_some()
            && self.selected_id() == was
            && self.entry.as_ref().map(state_of) == self.read_entry()?.as_ref().map(state_of);
        if is_same { Ok(()) } else { self.read_line() }
    }

    fn read_entry(&self) -> Result<Option<Entry>> {
        match self.events.get(self.at(Pane::Lines)) {
            Some(event) if !event.is_turn => Ok(self.service.stores.read(&event.id)?),
            _ => Ok(None),
        }
    }

    fn read_line(&mut self) -> Result<()> {
        let entries = self
            .selected_lines()
            .into_iter()
            .filter_map(|id| self.service.stores.read(id).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        self.entry = self.read_entry()?;
        self.files = patch::changes(&self.service.stores, entries.iter(), |_| true)?;
        self.lists[2] = ListState::default().with_selected(Some(0));
        self.read_file();
        Ok(())
    }

    fn read_file(&mut self) {
        let mut text = Vec::new();
        if self.files.is_empty()
            && let Some(entry) = &self.entry
        {
            for decision in &entry.decisions {
                text.push((Tone::Heading, decided(decision)));
                let rows = decision.command.lines().chain(decision.reason.lines());
                text.extend(rows.map(|row| (Tone::Plain, printable(row))));
            }
            text.extend(
                entry
                    .saved
                    .iter()
                    .map(|saved| (Tone::Plain, describe(self.service, entry, saved))),
            );
        }
        if let Some((file, session)) = self.file().zip(self.session()) {
            text.extend(
                diff::readable(self.service, file, &session.project)
                    .into_iter()
                    .filter(|(tone, line)| {
                        *tone != Tone::Heading
                            || !["diff --git ", "--- ", "+++ "]
                                .iter()
                                .any(|start| line.starts_with(start))
                    }),
            );
        }
        self.text = text;
        self.scroll = 0;
    }

    pub fn shown_text(&self) -> &[(Tone, String)] {
        self.message.as_deref().unwrap_or(&self.text)
    }

    /// Moves the selection of the pane in focus, as far as there are rows.
    pub fn select(&mut self, wanted: usize) -> Result<()> {
        let within = |count: usize| Some(wanted.min(count.saturating_sub(1)));
        match self.focus {
            Pane::Sessions => {
                self.read_sessions(wanted.saturating_add(READ_AHEAD).max(self.sessions.len()))?;
                self.lists[0].select(within(self.sessions.len()));
                (self.events, self.lists[1]) = Default::default();
                self.refresh()
            }
            Pane::Lines => {
                self.lists[1].select(within(self.events.len()));
                self.read_line()
            }
            Pane::Files => {
                self.lists[2].select(within(self.files.len()));
                self.read_file();
                Ok(())
            }
            Pane::Diff => {
                self.scroll = within(self.shown_text().len()).unwrap_or(0);
                Ok(())
            }
        }
    }
}
