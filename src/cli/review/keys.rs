//! What each key does.

use anyhow::{Context as _, Result};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use reprieve_core::report::text::printable;
use reprieve_host::signals::Signal;

use crate::cli::diff::Tone;
use crate::cli::plan::{self, Tense};
use crate::cli::review::model::{Mode, Model, Pane};
use crate::cli::review::view;
use crate::service::{Prepared, Range, Request, Version};

const PAGE: usize = 10;
const PANES: [Pane; 4] = [Pane::Sessions, Pane::Lines, Pane::Files, Pane::Diff];
const HELP: &str = "j k ↓ ↑   move; PgDn PgUp g G go further
Tab ← →   change pane; so do 1 to 4
/         search this pane; n finds the next
r         restore the file as it was before
u         undo what the command destroyed
w         rewind the session to before here;
          in Sessions, rewind all of it
t         take back just this prompt's work
W         choose what to rewind, hunk by hunk
x         dismiss the command's losses
p         pin the command, or unpin it
a  A      approve a command; A also runs it
d         deny a waiting command
o         show other projects too
q         quit

LOST  destroyed unsaved work, not yet restored
WAIT  waits for your approval";

pub enum Next {
    Stay,
    Quit,
    Signal(Signal),
    /// These two leave the screen, and talk to the person themselves.
    Approve {
        id: String,
        runs_it: bool,
    },
    ChooseHunks(Range),
}

fn tell(model: &mut Model, text: &str) {
    model.message = Some(
        text.lines()
            .map(|line| (Tone::Plain, printable(line)))
            .collect(),
    );
    model.scroll = 0;
}

/// Says what has been done, beside the lists as they are now.
fn done(model: &mut Model, text: &str) -> Result<()> {
    model.refresh()?;
    tell(model, text);
    Ok(())
}

fn show_plan(model: &mut Model, prepared: &Prepared, tense: Tense) -> Result<()> {
    let account = plan::account(model.service, prepared, tense);
    done(model, &[account.rows, account.failures].concat().join("\n"))
}

fn preview(model: &mut Model, question: &str, request: &Request) -> Result<()> {
    model.service.catch_up(true)?;
    let prepared = model.service.prepare(request)?;
    show_plan(model, &prepared, Tense::Planned)?;
    model.mode = Mode::Confirming(question.into(), prepared.into());
    Ok(())
}

/// The selected session, from the selected command on unless the session itself is in focus.
fn range(model: &Model) -> Result<Range> {
    let mut range = Range {
        session: Some(model.session().context("There is no session.")?.id.clone()),
        ..Range::default()
    };
    if model.focus != Pane::Sessions {
        range.to = Some(
            model
                .selected_lines()
                .pop()
                .context("Select a command, or a prompt that has some.")?
                .into(),
        );
    }
    Ok(range)
}

fn find(model: &mut Model, skip: usize) -> Result<()> {
    model.refresh()?;
    let rows = view::rows(model, model.focus);
    let sought = model.search.to_lowercase();
    let mut order = (0..rows.len())
        .cycle()
        .skip(model.at(model.focus) + skip)
        .take(rows.len());
    let found = order.find(|at| rows[*at].to_string().to_lowercase().contains(&sought));
    model.select(found.with_context(|| format!("Nothing in this pane has \"{}\"", model.search))?)
}

pub fn press(model: &mut Model, key: KeyEvent) -> Result<Next> {
    model.notice.clear();
    match (std::mem::replace(&mut model.mode, Mode::Browsing), key.code) {
        (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return Ok(Next::Quit);
        }
        (_, KeyCode::Char('z')) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return Ok(Next::Signal(Signal::SIGTSTP));
        }
        (Mode::Searching, KeyCode::Enter) => find(model, 0)?,
        (Mode::Searching, KeyCode::Esc) => model.search.clear(),
        (Mode::Searching, code) => {
            model.search.extend(code.as_char());
            if code == KeyCode::Backspace {
                model.search.pop();
            }
            model.mode = Mode::Searching;
        }
        (Mode::Confirming(_, mut prepared), KeyCode::Char('y')) => {
            model.service.apply(&mut prepared)?;
            show_plan(model, &prepared, Tense::Done)?;
        }
        (mode @ Mode::Confirming(..), KeyCode::Down | KeyCode::Char('j')) => {
            (model.mode, model.scroll) = (mode, model.scroll + 1)
        }
        (mode @ Mode::Confirming(..), KeyCode::Up | KeyCode::Char('k')) => {
            (model.mode, model.scroll) = (mode, model.scroll.saturating_sub(1))
        }
        (Mode::Confirming(..), _) => {
            (model.message, model.scroll, model.notice) = (None, 0, "Nothing was changed.".into())
        }
        (Mode::Browsing, code) => return browse(model, code),
    }
    Ok(Next::Stay)
}

fn browse(model: &mut Model, code: KeyCode) -> Result<Next> {
    model.message = None;
    let at = model.at(model.focus);
    let pane = model.focus as usize;
    match code {
        KeyCode::Char('q') => return Ok(Next::Quit),
        KeyCode::Esc => model.search.clear(),
        KeyCode::Char('?') => tell(model, HELP),
        KeyCode::Down | KeyCode::Char('j') => model.select(at + 1)?,
        KeyCode::Up | KeyCode::Char('k') => model.select(at.saturating_sub(1))?,
        KeyCode::PageDown | KeyCode::Char(' ') => model.select(at + PAGE)?,
        KeyCode::PageUp => model.select(at.saturating_sub(PAGE))?,
        KeyCode::Home | KeyCode::Char('g') => model.select(0)?,
        KeyCode::End | KeyCode::Char('G') => model.select(usize::MAX)?,
        KeyCode::Tab | KeyCode::Right | KeyCode::Enter | KeyCode::Char('l') => {
            model.focus = PANES[(pane + 1) % 4]
        }
        KeyCode::BackTab | KeyCode::Left | KeyCode::Char('h') => {
            model.focus = PANES[(pane + 3) % 4]
        }
        KeyCode::Char(digit @ '1'..='4') => model.focus = PANES[digit as usize - '1' as usize],
        KeyCode::Char('/') => (model.mode, model.search) = (Mode::Searching, String::new()),
        KeyCode::Char('n') => find(model, 1)?,
        KeyCode::Char('o') => {
            model.shows_all = !model.shows_all;
            model.refresh()?;
        }
        KeyCode::Char(key) => return act(model, key),
        _ => {}
    }
    Ok(Next::Stay)
}

/// The keys that change something.
fn act(model: &mut Model, key: char) -> Result<Next> {
    let service = model.service;
    let id = model
        .entry
        .as_ref()
        .map(|entry| entry.line.id.clone())
        .context("Select a command first.");
    match key {
        'r' => preview_restore(model, id)?,
        'u' => preview(
            model,
            "Undo this command?",
            &Request::Undo { id: Some(id?) },
        )?,
        'w' => preview(model, "Rewind?", &Request::Rewind(range(model)?))?,
        'W' => return Ok(Next::ChooseHunks(range(model)?)),
        't' => preview_turn(model)?,
        'x' => {
            service.dismiss(id?.as_ref())?;
            done(model, "Dismissed. It can still be restored.")?;
        }
        'p' => {
            let pinned = !model.entry.as_ref().is_some_and(|entry| entry.pinned);
            service.pin(&id?, pinned)?;
            done(
                model,
                if pinned {
                    "Pinned. It will not expire."
                } else {
                    "It is no longer pinned."
                },
            )?;
        }
        'd' => done(
            model,
            &format!("Turned down: {}", service.deny(&id?)?.command),
        )?,
        'a' | 'A' => {
            return Ok(Next::Approve {
                id: id?,
                runs_it: key == 'A',
            });
        }
        _ => {}
    }
    Ok(Next::Stay)
}

fn preview_restore(model: &mut Model, id: Result<String>) -> Result<()> {
    let path = model.file().context("Select a file first.")?.path.clone();
    let question = format!(
        "Restore {} as it was before this command?",
        view::name(model, &path)
    );
    preview(
        model,
        &question,
        &Request::Restore {
            path: path.as_path().into(),
            version: Version::From(id?),
            to: None,
        },
    )
}

fn preview_turn(model: &mut Model) -> Result<()> {
    let event = model
        .events
        .get(model.at(Pane::Lines))
        .context("Select a prompt first.")?;
    let turn = Range {
        turn: Some(event.id.clone()),
        ..Range::default()
    };
    preview(
        model,
        "Take back this prompt's work?",
        &Request::Rewind(turn),
    )
}
