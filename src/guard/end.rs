//! A line's end. It may be reported twice, or never, so each step here can be repeated.

use std::process::Stdio;

use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, detached, files, platform};
pub use reprieve_store::End;
use reprieve_store::Stores;

use super::{cover, losses, session, stakes, trace};
use crate::guard::Context;
use crate::guard::ticket::Ticket;
use crate::report::joined;

/// Ends a line that its shell has just seen finish, and gives what its agent should be told.
pub fn end(context: &Context, id: &str) -> Option<String> {
    let ticket = Ticket::with_id(&context.places, id).filter(|ticket| ticket.ended.is_none())?;
    let end = End::Reported { succeeded: None };
    // A container kills us as its shell exits. Once the checkpoints have closed the line, nobody else would end it.
    if !ticket.checkpoints.is_empty() {
        let stores = Stores::open(&context.places, &ticket.line.cwd.0);
        context
            .recorder(&ticket.line)
            .line_ended(&stores, end)
            .or_log();
    }
    close(context, ticket, end)
}

/// Ends a line, and gives what its agent should be told. That is nothing unless the end was reported,
/// since what is missing may then be a person's own doing.
pub(super) fn close(context: &Context, mut ticket: Ticket, end: End) -> Option<String> {
    let places = &context.places;
    let own = (ticket.line.project.0 != context.project)
        .then(|| Context::new(places.clone(), ticket.line.project.0.clone()));
    let context = own.as_ref().unwrap_or(context);
    let stores = Stores::open(places, &ticket.line.cwd.0);
    let is_reported = matches!(end, End::Reported { .. });

    if let Some(helper) = &ticket.helper {
        trace::check(context, &helper.0);
    }
    let failure = cover::end(context, &mut ticket, end);
    if ticket.has_databases {
        stakes::databases::end(context, &ticket.line.id, end);
    }
    let mut recorder = context.recorder(&ticket.line);
    // Where this fails, undo takes the line's changes for later work, and replaces nothing.
    recorder.line_ended(&stores, end).or_log();
    recorder.finish();
    reprieve_store::log::index_if_behind(places);

    // A line that stays on its channels is ended again with its turn. So a busy checkpoint gets a second try.
    ticket.ended = Some(platform::uptime());
    let is_to_retry = is_reported && failure.is_some();
    if ticket.update(places).or_log().is_some() && !is_to_retry {
        for channel in &ticket.channels {
            channel.close(places, &ticket.line.id).or_log();
        }
    }

    if is_reported && let Some(session) = &ticket.line.session {
        // Without the row, what the line made is kept like anyone else's.
        let file = session::spans_of(places, session);
        let row = format!("{} {}\n", ticket.line.at, clock::now());
        let append = || files::append(&file, row.as_bytes());
        append()
            .or_else(|_| files::private_folder(&file.with_file_name("")).and_then(|()| append()))
            .or_log();
    }
    let entry = stores.read(&ticket.line.id).or_log().flatten();
    if let Some(entry) = &entry {
        context.notify_of_losses(&stores, entry);
    }
    if !is_reported {
        return None;
    }
    let losses = entry.and_then(|entry| losses::for_agent(context, &stores, &entry));
    joined([
        losses.or(failure),
        context.news_of_hooks(ticket.line.session.as_deref().unwrap_or_default()),
    ])
}

/// For a line that is about to become another program: has a process of ours wait for that to exit, and end the line.
pub fn end_on_exit(context: &Context, id: &str) {
    let mut waiter = detached::command(&context.places);
    // If it cannot start, whoever comes next ends the line.
    let _ = detached::start(
        waiter
            .args(["ended", id, &std::process::id().to_string()])
            .current_dir("/")
            .stderr(Stdio::inherit()),
    );
}
