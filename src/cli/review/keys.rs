//! What each key does.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result};
use nix::sys::signal::Signal;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use reprieve_core::report::text::printable;

use crate::cli::diff::Tone;
use crate::cli::review::model::{Mode, Model, Pane};
use crate::cli::review::view;

const PAGE: usize = 10;
const PANES: [Pane; 4] = [Pane::Sessions, Pane::Lines, Pane::Files, Pane::Diff];
const HELP: &str = "j k ↓ ↑   move; PgDn PgUp g G go further
Tab ← →   change pane; so do 1 to 4
/         search this pane; n finds the next
r         restore the file as it was before
u         undo what the line destroyed
w         rewind the session to before here;
          in Sessions, rewind all of it
p         pin the line, or unpin it
a  A      approve a command; A also runs it
d         deny a waiting command
q         quit

LOST  destroyed unsaved work, not yet restored
WAIT  waits for your approval";

pub enum Next {
    Stay,
    Quit,
    Signal(Signal),
    /// Leave the screen to a command that talks to the person itself.
    HandOver(Vec<OsString>),
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(Into::into).collect()
}

fn tell(model: &mut Model, text: &str) {
    (model.message, model.scroll) = (
        Some(
            text.lines()
                .map(|line| (Tone::Plain, printable(line)))
                .collect(),
        ),
        0,
    );
}

/// Runs one of our commands, and shows what it printed.
fn run(model: &mut Model, arguments: &[OsString]) -> Result<bool> {
    let folder = model
        .session()
        .map(|session| &*session.project.0)
        .filter(|project| project.is_dir())
        .unwrap_or(&model.here.cwd);
    let output = Command::new(&model.here.context.places.executable)
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()?;
    model.refresh()?;
    tell(
        model,
        &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
    );
    Ok(output.status.success())
}

fn preview(model: &mut Model, question: &str, arguments: Vec<OsString>) -> Result<()> {
    if run(model, &[&arguments[..], &["--dry-run".into()]].concat())? {
        model.mode = Mode::Confirming(question.into(), arguments);
    }
    Ok(())
}

fn find(model: &mut Model, skip: usize) -> Result<()> {
    model.refresh()?;
    let (rows, sought) = (view::rows(model, model.focus), model.search.to_lowercase());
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
            let _ = (code == KeyCode::Backspace).then(|| model.search.pop());
            model.mode = Mode::Searching;
        }
        (Mode::Confirming(_, arguments), KeyCode::Char('y')) => _ = run(model, &arguments)?,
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
    let (at, pane) = (model.at(model.focus), model.focus as usize);
    let line = model
        .entry
        .as_ref()
        .map(|entry| entry.line.id.clone())
        .context("Select a line first.");
    let first = model
        .selected_lines()
        .last()
        .map(|id| (*id).to_owned())
        .context("Select a line, or a turn that has some.");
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
        KeyCode::Char('r') => {
            let path = model.file().context("Select a file first.")?.path.clone();
            let question = format!(
                "Restore {} as it was before this line?",
                view::name(model, &path)
            );
            model.mode = Mode::Confirming(
                question,
                [
                    words(&["restore", "--from", &line?, "--"]),
                    vec![path.into()],
                ]
                .concat(),
            );
        }
        KeyCode::Char('u') => preview(model, "Undo this line?", words(&["undo", &line?]))?,
        KeyCode::Char('w') => {
            let session = format!(
                "--session={}",
                model.session().context("There is no session.")?.id
            );
            let to = if model.focus == Pane::Sessions {
                Vec::new()
            } else {
                words(&["--to", &first?])
            };
            preview(
                model,
                "Rewind?",
                [words(&["rewind", &session]), to].concat(),
            )?;
        }
        KeyCode::Char('p') if model.entry.as_ref().is_some_and(|entry| entry.pinned) => {
            _ = run(model, &words(&["pin", "--remove", &line?]))?
        }
        KeyCode::Char('p') => _ = run(model, &words(&["pin", &line?]))?,
        KeyCode::Char('d') => _ = run(model, &words(&["deny", &line?]))?,
        KeyCode::Char('a') => return Ok(Next::HandOver(words(&["allow", &line?]))),
        KeyCode::Char('A') => return Ok(Next::HandOver(words(&["allow", "--run", &line?]))),
        _ => {}
    }
    Ok(Next::Stay)
}
