//! Drawing the four panes. All text from files, commands and prompts goes through `printable`.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, List, Paragraph, Wrap};
use reprieve_core::report::text::{listed, printable};
use reprieve_core::words::plural;
use reprieve_host::clock;
use reprieve_store::log::sessions::Event;

use crate::cli::diff::Tone;
use crate::cli::review::model::{Mode, Model, Pane};
use crate::cli::time;
use crate::service::report::Session;

const KEYS: &str =
    "r restore  u undo  w rewind  p pin  a approve  d deny  / search  ? help  q quit";

fn coloured(colour: Color) -> Style {
    if crate::report::paint().0 {
        Style::new().fg(colour)
    } else {
        Style::new()
    }
}

fn flag(is_set: bool, text: &'static str, colour: Color) -> Span<'static> {
    Span::styled(if is_set { text } else { "" }, coloured(colour).bold())
}

pub fn name(model: &Model, path: &Path) -> String {
    model.service.show(
        model
            .session()
            .and_then(|session| path.strip_prefix(&session.project).ok())
            .unwrap_or(path),
    )
}

fn toned((tone, text): &(Tone, String)) -> Line<'static> {
    let style = match tone {
        Tone::Plain => Style::new(),
        Tone::Heading => Style::new().bold(),
        Tone::Hunk => coloured(Color::Cyan),
        Tone::Added => coloured(Color::Green),
        Tone::Removed => coloured(Color::Red),
    };
    Line::styled(text.clone(), style)
}

pub fn rows(model: &Model, pane: Pane) -> Vec<Line<'static>> {
    let project = model
        .session()
        .map_or(Path::new("/"), |session| &session.project);
    let event = |event: &Event| {
        if event.is_turn {
            let title = printable(event.text.as_deref().unwrap_or("a new turn"));
            return Line::styled(format!("» {title}"), coloured(Color::Cyan).bold());
        }
        let is_lost = model
            .sessions
            .iter()
            .any(|session| session.losses.contains(&event.id));
        let command = event
            .text
            .as_deref()
            .unwrap_or_default()
            .replace(&format!(" {}/", project.display()), " ");
        Line::from(vec![
            clock::local(event.at, "%H:%M ").dim(),
            flag(is_lost, "LOST ", Color::Red),
            flag(model.waiting.contains(&event.id), "WAIT ", Color::Yellow),
            flag(event.by_subagent, "↳ ", Color::Cyan),
            printable(&command).into(),
        ])
    };
    let session = |Session { summary, losses }: &Session| {
        let title = format!(
            "{} {}",
            summary.client,
            summary.title.as_ref().unwrap_or(&summary.id)
        );
        Line::from(vec![
            (time::brief(summary.latest) + " ").dim(),
            flag(!losses.is_empty(), "LOST ", Color::Red),
            printable(&title).into(),
        ])
    };
    match pane {
        Pane::Sessions => model.sessions.iter().map(session).collect(),
        Pane::Lines => model.events.iter().map(event).collect(),
        Pane::Files => (model.files.iter())
            .map(|file| {
                let colour = match file.status() {
                    "deleted" => Color::Red,
                    "added" => Color::Green,
                    _ => Color::Yellow,
                };
                Line::from(vec![
                    Span::styled(format!("{:9}", file.status()), coloured(colour)),
                    name(model, &file.path).into(),
                ])
            })
            .collect(),
        Pane::Diff => model.shown_text().iter().map(toned).collect(),
    }
}

fn sessions_title(model: &Model) -> String {
    if model.shows_all || model.others.is_empty() {
        return "Sessions".into();
    }
    let names: Vec<_> = model
        .others
        .iter()
        .map(|project| {
            model
                .service
                .show(project.file_name().unwrap_or_default().as_ref())
        })
        .collect();
    format!("Sessions (o: {})", listed(&names, 2))
}

fn block(pane: Pane, focus: Pane, title: &str) -> Block<'static> {
    let block = Block::bordered().title(format!(" {} {title} ", pane as usize + 1));
    if pane == focus {
        block
            .border_type(BorderType::Thick)
            .border_style(coloured(Color::Green))
    } else {
        block.border_type(BorderType::Rounded)
    }
}

fn commands_title(model: &Model) -> String {
    let place = model.session().map_or(String::new(), |it| {
        format!(
            " in {}, {}",
            model.service.show(&it.project),
            plural(it.files, "file")
        )
    });
    format!("Commands{place}")
}

fn files_title(model: &Model) -> String {
    let Some(entry) = &model.entry else {
        return "Files".into();
    };
    let pinned = if entry.pinned { ", pinned" } else { "" };
    let undone = if entry.undone { ", undone" } else { "" };
    format!("Files of {}{pinned}{undone}", entry.line.id)
}

fn draw_diff(frame: &mut Frame, model: &mut Model, diff: Rect) {
    let mut text: Vec<_> = model
        .shown_text()
        .iter()
        .skip(model.scroll)
        .take(diff.height.into())
        .map(toned)
        .collect();
    if model.sessions.is_empty() && text.is_empty() {
        text.push(Line::from(
            "No agent has been at work yet. Sessions appear here as they run.",
        ));
    }
    let title = if model.message.is_some() {
        "Message"
    } else {
        "Diff"
    };
    frame.render_widget(
        Paragraph::new(text).wrap(Wrap { trim: false }).block(block(
            Pane::Diff,
            model.focus,
            title,
        )),
        diff,
    );
}

pub fn draw(frame: &mut Frame, model: &mut Model) {
    let [body, footer] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(body);
    let split = |area, rows: usize| {
        Layout::vertical([
            Constraint::Length(rows.clamp(3, usize::from(body.height / 4).max(3)) as u16 + 2),
            Constraint::Fill(1),
        ])
        .areas(area)
    };
    let [sessions, lines] = split(left, model.sessions.len());
    let [files, diff] = split(right, model.files.len());
    let focus = model.focus;
    for (pane, area, title) in [
        (Pane::Sessions, sessions, sessions_title(model)),
        (Pane::Lines, lines, commands_title(model)),
        (Pane::Files, files, files_title(model)),
    ] {
        let list = List::new(rows(model, pane)).block(block(pane, focus, &title));
        frame.render_stateful_widget(
            list.highlight_style(if pane == focus {
                Style::new().reversed()
            } else {
                Style::new().underlined()
            }),
            area,
            &mut model.lists[pane as usize],
        );
    }
    draw_diff(frame, model, diff);
    let status = match &model.mode {
        Mode::Searching => Line::from(format!("/{}", printable(&model.search))),
        Mode::Confirming(question, _) => {
            Line::styled(format!("[y/N] {question}"), coloured(Color::Yellow).bold())
        }
        Mode::Browsing if model.notice.is_empty() => Line::from(KEYS).dim(),
        Mode::Browsing => Line::from(printable(&model.notice)).bold(),
    };
    frame.render_widget(status, footer);
}
