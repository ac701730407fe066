//! Collecting what a helper program prints, within a deadline.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Output};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Reads whichever of the command's streams are piped. Past the deadline it is killed.
pub fn output(
    mut command: Command,
    input: Option<Vec<u8>>,
    deadline: Option<Instant>,
) -> io::Result<Output> {
    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let mut child = command.spawn()?;
    if let Some((mut stdin, input)) = child.stdin.take().zip(input) {
        std::thread::Builder::new().spawn(move || stdin.write_all(&input))?;
    }
    let drained = drain(&mut child, deadline);
    if drained.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    drained.map(|[stdout, stderr]| Output {
        status,
        stdout,
        stderr,
    })
}

fn drain(child: &mut Child, deadline: Option<Instant>) -> io::Result<[Vec<u8>; 2]> {
    let as_file = |fd: std::os::fd::OwnedFd| std::fs::File::from(fd);
    let mut pipes = [
        child.stdout.take().map(|pipe| as_file(pipe.into())),
        child.stderr.take().map(|pipe| as_file(pipe.into())),
    ];
    let mut outputs = [Vec::new(), Vec::new()];
    let mut buffer = [0; 1 << 16];
    while pipes.iter().any(Option::is_some) {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.map_or(PollTimeout::NONE, |left| {
            left.try_into().unwrap_or(PollTimeout::MAX)
        });
        let mut watched: Vec<_> = pipes
            .iter()
            .flatten()
            .map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN))
            .collect();
        match poll(&mut watched, timeout) {
            Err(nix::Error::EINTR) => continue,
            Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
            result => result?,
        };
        let ready: Vec<_> = watched.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        let open = pipes
            .iter_mut()
            .zip(&mut outputs)
            .filter(|(pipe, _)| pipe.is_some());
        for ((pipe, output), _) in open.zip(ready).filter(|(_, ready)| *ready) {
            match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
                0 => *pipe = None,
                count => output.extend_from_slice(&buffer[..count]),
            }
        }
    }
    Ok(outputs)
}

/// What a program prints, given `input`. If it fails, the error has the last thing that it said.
///
/// It has no terminal, so it can ask nobody for a password.
pub fn answer(
    mut command: Command,
    input: Option<Vec<u8>>,
    patience: std::time::Duration,
) -> io::Result<Vec<u8>> {
    use std::process::Stdio;
    let name = std::path::Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    command.stdin(if input.is_some() {
        Stdio::piped()
    } else {
        Stdio::null()
    });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env_remove(reprieve_trace::wire::VARIABLE);
    crate::terminal::in_new_session(&mut command, false);
    let output = output(command, input, Some(Instant::now() + patience)).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("{name}: {}", crate::files::describe(&error)),
        )
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let rows: Vec<_> = said
        .lines()
        .map(str::trim)
        .filter(|row| !row.is_empty())
        .collect();
    let telling = rows
        .iter()
        .find(|row| row.to_lowercase().contains("error"))
        .or(rows.last());
    Err(io::Error::other(
        telling.map_or(format!("{name} failed"), |row| row.to_string()),
    ))
}
