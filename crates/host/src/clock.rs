//! Time, as milliseconds since the epoch.

use std::time::{SystemTime, UNIX_EPOCH};

pub const SECOND: u64 = 1_000;
pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;
pub const DAY: u64 = 24 * HOUR;

pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |elapsed| elapsed.as_millis() as u64)
}

pub fn now() -> u64 {
    millis(SystemTime::now())
}

/// `time` in the local zone, by a `strftime` format.
pub fn local(time: u64, format: &str) -> String {
    let timestamp = i64::try_from(time)
        .ok()
        .and_then(|time| jiff::Timestamp::from_millisecond(time).ok())
        .unwrap_or_default();
    let zone = jiff::tz::TimeZone::fixed(offset_at(timestamp));
    timestamp
        .to_zoned_datetime(zone)
        .strftime(format)
        .to_string()
}

/// The C library reads one file for this. Jiff would first list all the world's zones, which takes a millisecond.
fn offset_at(time: jiff::Timestamp) -> jiff::tz::Offset {
    // SAFETY: `tm` is plain data, and the call writes nothing else.
    let seconds = unsafe {
        let mut fields: nix::libc::tm = std::mem::zeroed();
        nix::libc::localtime_r(&time.as_second(), &mut fields);
        fields.tm_gmtoff
    };
    jiff::tz::Offset::from_seconds(seconds as i32).unwrap_or(jiff::tz::Offset::UTC)
}

pub fn iso(time: u64) -> Option<String> {
    Some(
        jiff::Timestamp::from_millisecond(i64::try_from(time).ok()?)
            .ok()?
            .to_string(),
    )
}

pub fn micros() -> u64 {
    let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since.map_or(0, |since| since.as_micros() as u64)
}
