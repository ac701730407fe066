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
    let own =
        (ticket.line.project.0 != context.project).then(|| Context::new(places.clone(), ticket.line.project.0.clone()));
    let (context, stores) = (own.as_ref().unwrap_or(context), Stores::open(places, &ticket.line.cwd.0));
    let (failure, mut recorder) = (cover::end(context, &ticket), context.recorder(&ticket.line));
    // Where this fails, undo takes the line's changes for later work, and replaces nothing.
    let _ = recorder.line_ended(&stores);
    recorder.finish();
    ticket.ended = Some(platform::uptime());
    // If these fail the line stays open, and is ended again with its turn.
    let _ =
        ticket.update(places).and_then(|()| ticket.channels.iter().try_for_each(|channel| channel.close(places, id)));
    stores
        .read(id)
        .ok()
        .flatten()
        .inspect(|entry| context.notify_of_losses(entry))
        .and_then(|entry| cover::losses(context, &entry))
        .or(failure)
}

fn open_tickets(places: &Places, session: &str) -> Vec<Ticket> {
    let ids = Channel::of_session(session).lines(places).unwrap_or_default();
    ids.iter().filter_map(|id| Ticket::with_id(places, id)).collect()
}

/// The client reports that the call of this name has returned. One in the background has not ended by that.
pub fn call_returned(context: &Context, session: &str, name: &str, is_background: bool) -> Option<String> {
    let mut ticket =
        open_tickets(&context.places, session).into_iter().find(|ticket| ticket.names.iter().any(|own| own == name))?;
    if is_background {
        // Without the mark it is ended with its turn.
        ticket.is_background = true;
        let _ = ticket.update(&context.places);
        for checkpoint in
            ticket.checkpoints.iter().filter_map(|root| Checkpoint::existing(&context.places, &context.config, &root.0))
        {
            let _ = checkpoint.move_to_background(&ticket.line.id);
        }
        return None;
    }
    end(context, &ticket.line.id)
}

/// A turn is over, so whatever is still open has been interrupted or was never run.
pub fn turn_ended(context: &Context, session: &str) -> Option<String> {
    let left = open_tickets(&context.places, session).into_iter().filter(|ticket| !ticket.is_background);
    left.filter_map(|ticket| end(context, &ticket.line.id)).reduce(|all, note| all + "\n" + &note)
}

/// For a line that is about to become another program: has a process of ours wait for that to exit, and end the line.
pub fn end_on_exit(context: &Context, id: &str) {
    let mut waiter = detached::command(&context.places);
    // If it cannot start, whoever comes next ends the line.
    let _ = detached::start(
        waiter.args(["ended", id, &std::process::id().to_string()]).current_dir("/").stderr(Stdio::inherit()),
    );
}
