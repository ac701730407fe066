//! How long things last, whatever the configuration says.

use reprieve_host::clock;

/// Nothing of a person's expires before they have had a weekend to notice.
pub const GRACE: u64 = 72 * clock::HOUR;
/// A line whose end has not come by now is taken to be over.
pub const LONGEST_LINE: u64 = 12 * clock::HOUR;
/// How long the log remembers an entry after its content would have expired.
pub const LOG_AFTERLIFE: u64 = 30 * clock::DAY;
