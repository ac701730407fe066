//! The time by which things grow old. It follows the clock, but no faster than time can have passed.

use bstr::ByteSlice;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, files, platform};

use crate::store::Store;

/// The time to go by now. After a holiday it catches up at twice the speed, and by a day for each restart.
pub fn believed_time(home: &Store, earliest_entry: u64) -> u64 {
    let file = home.root.join("calendar");
    let text = files::read_plain(&file)
        .into_iter()
        .collect::<Vec<_>>()
        .concat();
    let mut numbers = text
        .split_str(" ")
        .filter_map(|word| word.to_str().ok()?.parse::<u64>().ok());
    let uptime = platform::uptime();
    let latest = match numbers.next().zip(numbers.next()) {
        Some((believed, then)) if then <= uptime => believed + 2 * (uptime - then) + clock::SECOND,
        Some((believed, _)) => believed + 2 * uptime + clock::DAY,
        None => earliest_entry.saturating_add(clock::DAY),
    };
    let believed = clock::now().min(latest);
    files::replace(&file, format!("{believed} {uptime}").as_bytes()).or_log();
    believed
}
