//! Waiting for a file's lock for a bounded time.

use std::fs::{File, TryLockError};
use std::io;
use std::sync::mpsc;
use std::time::Duration;

/// Gives the file back locked, or `None` if the time ran out.
pub fn within(file: File, patience: Duration) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => return Ok(Some(file)),
        Err(TryLockError::Error(error)) => return Err(error),
        Err(TryLockError::WouldBlock) => {}
    }
    // Waiting in the kernel's queue costs the holder no processor time, as polling would.
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(file.lock().map(|()| file)).is_ok())?;
    receiver.recv_timeout(patience).ok().transpose()
}
