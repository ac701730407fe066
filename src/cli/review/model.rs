//! What the screen shows, and what is selected. Only the selected line's entry is read.

use std::collections::HashSet;
use std::ffi::OsString;

use anyhow::Result;
use ratatui::widgets::ListState;
use reprieve_core::report::text::printable;
use reprieve_store::patch::{self, FileChange};
use reprieve_store::timeline::{Event, Summary};
use reprieve_store::{Entry, Filter};

use crate::cli::diff::{self, Tone};
use crate::cli::{Here, log, sessions};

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
    /// A question, and the command that a yes runs.
    Confirming(String, Vec<OsString>),
}

pub struct Model<'a> {
    pub here: &'a Here,
    pub sessions: Vec<Summary>,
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

fn by_turn(events: impl Iterator<Item = Event>) -> Vec<Event> {
    let (mut ordered, mut turn_starts_at) = (Vec::new(), 0);
    for event in events {
        if matches!(event, Event::Turn { .. }) {
            ordered.insert(turn_starts_at, event);
            turn_starts_at = ordered.len();
        } else {
            ordered.push(event);
        }
    }
    ordered
}

fn identity(event: &Event) -> (u64, Option<String>) {
    match event {
        Event::Turn { at, .. } => (*at, None),
        Event::Line { at, id, .. } => (*at, Some(id.clone())),
    }
}

impl<'a> Model<'a> {
    pub fn new(here: &'a Here) -> Result<Self> {
        let (sessions, events, waiting, entry, files, text, message, lists, search, notice) =
            Default::default();
        let mut model = Self {
            here,
            sessions,
            events,
            waiting,
            entry,
            files,
            text,
            message,
            lists,
            scroll: 0,
            focus: Pane::Lines,
            mode: Mode::Browsing,
            search,
            notice,
        };
        model.refresh().map(|()| model)
    }

    pub fn at(&self, pane: Pane) -> usize {
        self.lists
            .get(pane as usize)
            .map_or(self.scroll, |list| list.selected().unwrap_or(0))
    }

    pub fn session(&self) -> Option<&Summary> {
        self.sessions.get(self.at(Pane::Sessions))
    }

    pub fn file(&self) -> Option<&FileChange> {
        self.files.get(self.at(Pane::Files))
    }

    /// The selected line, or all the lines of the selected turn, newest first.
    pub fn selected_lines(&self) -> Vec<&str> {
        let from = self.events.get(self.at(Pane::Lines)..).unwrap_or(&[]);
        let span = if let [Event::Turn { .. }, rest @ ..] = from {
            rest
        } else {
            &from[..from.len().min(1)]
        };
        span.iter()
            .map_while(|event| {
                if let Event::Line { id, .. } = event {
                    Some(&**id)
                } else {
                    None
                }
            })
            .collect()
    }

    fn wanted(&self, pane: Pane) -> usize {
        if self.search.is_empty() {
            self.at(pane).saturating_add(READ_AHEAD)
        } else {
            usize::MAX
        }
    }

    /// Reads the lists again. The selection stays on its row, or on the newest line if it was there.
    pub fn refresh(&mut self) -> Result<()> {
        let (session, was) = (
            self.session()
                .map(|session| (session.id.clone(), session.files)),
            self.events.get(self.at(Pane::Lines)).map(identity),
        );
        let newest = |events: &[Event]| {
            events
                .iter()
                .position(|event| matches!(event, Event::Line { .. }))
        };
        let follows = newest(&self.events).is_none_or(|at| at == self.at(Pane::Lines));
        self.sessions = sessions::latest(self.here, self.wanted(Pane::Sessions), |_| true)?;
        self.lists[0].select(
            self.sessions
                .iter()
                .position(|it| Some(&it.id) == session.as_ref().map(|(id, _)| id))
                .or(Some(0)),
        );
        self.waiting = self
            .here
            .stores
            .waiting(Filter::default())
            .into_iter()
            .flat_map(|waiting| waiting.lines)
            .map(|line| line.id)
            .collect();
        self.read_events()?;
        let same = self
            .events
            .iter()
            .position(|event| Some(identity(event)) == was)
            .filter(|_| !follows);
        self.lists[1].select(same.or(newest(&self.events)).or(Some(0)));
        let held = self.entry.as_ref().map(|entry| {
            (
                entry.saved.len(),
                entry.restored.len(),
                entry.pinned,
                entry.approved || entry.denied,
            )
        });
        let entry = self.read_entry()?;
        let is_same = self.events.get(self.at(Pane::Lines)).map(identity) == was
            && held
                == entry.map(|entry| {
                    (
                        entry.saved.len(),
                        entry.restored.len(),
                        entry.pinned,
                        entry.approved || entry.denied,
                    )
                });
        if is_same && was.is_some() {
            Ok(())
        } else {
            self.read_line()
        }
    }

    fn read_events(&mut self) -> Result<()> {
        let Some(session) = self.session() else {
            return Ok(());
        };
        self.events = by_turn(
            self.here
                .timeline()?
                .events(&session.id)?
                .take(self.wanted(Pane::Lines).max(self.events.len())),
        );
        Ok(())
    }

    fn read_entry(&self) -> Result<Option<Entry>> {
        let Some(Event::Line { id, .. }) = self.events.get(self.at(Pane::Lines)) else {
            return Ok(None);
        };
        Ok(self.here.stores.read(id)?)
    }

    fn read_line(&mut self) -> Result<()> {
        let entries = self
            .selected_lines()
            .into_iter()
            .filter_map(|id| self.here.stores.read(id).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        (self.entry, self.files) = (
            self.read_entry()?,
            patch::changes(entries.iter(), |_| true)?,
        );
        self.lists[2] = ListState::default().with_selected(Some(0));
        self.read_file();
        Ok(())
    }

    fn read_file(&mut self) {
        let mut text = Vec::new();
        for decision in self
            .entry
            .iter()
            .flat_map(|entry| &entry.decisions)
            .filter(|_| self.files.is_empty())
        {
            text.push((Tone::Heading, log::decided(decision)));
            text.extend(
                [&decision.command, &decision.reason]
                    .into_iter()
                    .flat_map(|it| it.lines())
                    .map(|line| (Tone::Plain, printable(line))),
            );
        }
        for (entry, saved) in self
            .entry
            .iter()
            .flat_map(|entry| entry.saved.iter().map(move |saved| (entry, saved)))
            .filter(|_| self.files.is_empty())
        {
            text.push((Tone::Plain, log::describe(self.here, entry, saved)));
        }
        if let Some((file, session)) = self.file().zip(self.session()) {
            text.extend(
                diff::readable(self.here, file, &session.project.0)
                    .into_iter()
                    .filter(|(tone, line)| {
                        *tone != Tone::Heading
                            || !["diff --git ", "--- ", "+++ "]
                                .iter()
                                .any(|start| line.starts_with(start))
                    }),
            );
        }
        (self.text, self.scroll) = (text, 0);
    }

    pub fn shown_text(&self) -> &[(Tone, String)] {
        self.message.as_deref().unwrap_or(&self.text)
    }

    /// Moves the selection of the pane in focus, as far as there are rows.
    pub fn select(&mut self, wanted: usize) -> Result<()> {
        let within = |count: usize| Some(wanted.min(count.saturating_sub(1)));
        match self.focus {
            Pane::Sessions => {
                self.sessions = sessions::latest(
                    self.here,
                    wanted.saturating_add(READ_AHEAD).max(self.sessions.len()),
                    |_| true,
                )?;
                self.lists[0].select(within(self.sessions.len()));
                (self.events, self.lists[1]) = Default::default();
                self.refresh()
            }
            Pane::Lines => {
                self.lists[1].select(Some(wanted));
                self.read_events()?;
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
