//! A line's end. It may be reported twice, or never, so each step here can be repeated.

use std::process::Stdio;

use reprieve_core::places::Places;
use reprieve_host::{detached, platform};
use reprieve_store::Stores;
use reprieve_store::checkpoint::Checkpoint;

use super::cover;
use crate::guard::Context;
use crate::guard::session::Channel;
use crate::guard::ticket::Ticket;

/// Ends a line, and gives what its agent should be told.
pub fn end(context: &Context, id: &str) -> Option<String> {
    let places = &context.places;
    let mut ticket = Ticket::with_id(places, id).filter(|ticket| ticket.ended.is_none())?;
    let own = (ticket.line.project.0 != context.project)
        .then(|| Context::new(places.clone(), ticket.line.project.0.clone()));
    let (context, stores) = (
        own.as_ref().unwrap_or(context),
        Stores::open(places, &ticket.line.cwd.0),
    );
    let (failure, mut recorder) = (cover::end(context, &ticket), context.recorder(&ticket.line));
    // Where this fails, undo takes the line's changes for later work, and replaces nothing.
    let _ = recorder.line_ended(&stores);
    recorder.finish();
    ticket.ended = Some(platform::uptime());
    // If these fail the line stays open, and is ended again with its turn.
    let _ = ticket.update(places).and_then(|()| {
        ticket
            .channels
            .iter()
            .try_for_each(|channel| channel.close(places, id))
    });
    let losses = stores
        .read(id)
        .ok()
        .flatten()
        .inspect(|entry| context.notify_of_losses(entry))
        .and_then(|entry| cover::losses(context, &entry));
    joined([
        losses.or(failure),
        context.news_of_hooks(ticket.line.session.as_deref().unwrap_or_default()),
    ])
}

pub fn joined(notes: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    notes
        .into_iter()
        .flatten()
        .reduce(|all, note| all + "\n" + &note)
}

fn open_tickets(places: &Places, session: &str) -> Vec<Ticket> {
    let ids = Channel::of_session(session)
        .lines(places)
        .unwrap_or_default();
    ids.iter()
        .filter_map(|id| Ticket::with_id(places, id))
        .collect()
}

/// The client reports that the call of this name has returned. One in the background has not ended by that.
pub fn call_returned(
    context: &Context,
    session: &str,
    name: &str,
    is_background: bool,
) -> Option<String> {
    let mut ticket = open_tickets(&context.places, session)
        .into_iter()
        .find(|ticket| ticket.names.iter().any(|own| own == name))?;
    if is_background {
        // Without the mark it is ended with its turn.
        ticket.is_background = true;
        let _ = ticket.update(&context.places);
        for checkpoint in ticket
            .checkpoints
            .iter()
            .filter_map(|root| Checkpoint::existing(&context.places, &context.config, &root.0))
        {
            let _ = checkpoint.move_to_background(&ticket.line.id);
        }
        return None;
    }
    end(context, &ticket.line.id)
}

/// For a client that reports the text that it ran: what to say if that was not our rewrite, and nothing reached us.
pub fn check_rewrite(context: &Context, session: &str, name: &str, ran: &str) -> Option<String> {
    let is_replaced = |ticket: &Ticket| {
        ticket.is_rewritten
            && ticket.names.iter().any(|own| own == name)
            && !ticket.is_in(ran.as_bytes())
    };
    let line = open_tickets(&context.places, session)
        .into_iter()
        .find(is_replaced)?
        .line;
    let entry = Stores::open(&context.places, &line.cwd.0)
        .read(&line.id)
        .ok()
        .flatten();
    entry.is_none_or(|entry| !entry.keeps()).then(|| {
        context.alarm(&format!(
            "another hook replaced the rewrite of line {}, so what that line destroyed may not come back. `reprieve doctor` names the other hooks",
            line.id
        ))
    })
}

/// A turn is over, so whatever is still open has been interrupted or was never run.
pub fn turn_ended(context: &Context, session: &str) -> Option<String> {
    let left = open_tickets(&context.places, session)
        .into_iter()
        .filter(|ticket| !ticket.is_background);
    joined(left.map(|ticket| end(context, &ticket.line.id)))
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
