//! The page writes a question as JSON into one buffer, and reads the answer from the same buffer.

mod answer;
mod marks;
mod tree;

use std::cell::RefCell;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Gives the buffer this length, and says where it is.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(length: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(length, 0);
        buffer.as_mut_ptr()
    })
}

/// Replaces the question by its answer, and gives that one's length.
#[unsafe(no_mangle)]
pub extern "C" fn ask() -> usize {
    BUFFER.with_borrow_mut(|buffer| {
        let answer = serde_json::from_slice(buffer)
            .map_err(Into::into)
            .and_then(answer::to);
        let answer =
            answer.unwrap_or_else(|error| serde_json::json!({ "error": format!("{error:#}") }));
        *buffer = answer.to_string().into_bytes();
        buffer.len()
    })
}
