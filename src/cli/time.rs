//! Times as people type them, and as they are shown.

use anyhow::{Result, anyhow};
use jiff::{Timestamp, civil};
use reprieve_host::clock;

pub fn parse(text: &str) -> Result<u64> {
    let time = at(
        text.trim(),
        &Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system()),
    );
    time.map(|time| time.as_millisecond().max(0) as u64)
        .ok_or_else(|| anyhow!("expected a time such as 8h, 09:30, yesterday, \"last night\" or \"2026-12-24 18:00\""))
}

/// A stretch of time stands for its start, and a time of day for the latest that has passed.
fn at(text: &str, now: &jiff::ZonedDateTime) -> Option<Timestamp> {
    let lower = text.to_lowercase();
    let words = match &*lower {
        "today" => "today 00:00",
        "yesterday" => "yesterday 00:00",
        "last night" | "yesterday evening" | "overnight" => "yesterday 18:00",
        "this morning" => "05:00",
        // The library would read one letter as a time zone.
        words if words.len() < 3 => "?",
        words => words,
    };
    let local = || {
        now.time_zone()
            .to_timestamp(text.parse::<civil::DateTime>().ok()?)
            .ok()
    };
    let ago = || {
        now.checked_sub(text.trim_end_matches(" ago").parse::<jiff::Span>().ok()?)
            .ok()
            .map(|then| then.timestamp())
    };
    let in_words = || {
        let time = parse_datetime::parse_datetime_at_date(now.clone(), words)
            .ok()?
            .as_zoned()?
            .clone();
        let is_weekday = words.ends_with("day") && !words.contains(' ');
        let back = if time <= *now {
            0
        } else if is_weekday {
            7
        } else {
            i64::from(time.date() == now.date())
        };
        time.checked_sub(jiff::Span::new().days(back))
            .ok()
            .map(|time| time.timestamp())
    };
    // As a span, `09:30:00` would be nine and a half hours.
    let is_time_of_day = text.contains(':') && !text.contains([' ', '-']);
    text.parse()
        .ok()
        .or_else(local)
        .or_else(|| if is_time_of_day { None } else { ago() })
        .or_else(in_words)
}

pub fn when(at: u64) -> String {
    clock::local(at, "%Y-%m-%d %H:%M")
}

/// For a narrow column.
pub fn brief(at: u64) -> String {
    clock::local(
        at,
        if clock::now().saturating_sub(at) < 6 * clock::DAY {
            "%a %H:%M"
        } else {
            "%b %e   "
        },
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_are_taken_as_people_mean_them() {
        let now = "2026-12-26T08:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let cases = [
            ("yesterday", "25T00:00"),
            ("Last night", "25T18:00"),
            ("07:30", "26T07:30"),
            ("09:30", "25T09:30"),
            ("07:30:00", "26T07:30"),
            ("8h", "26T00:00"),
            ("2 hours ago", "26T06:00"),
            ("yesterday 23:15", "25T23:15"),
            ("2026-12-24", "24T00:00"),
            ("2026-12-24 18:00", "24T18:00"),
            ("monday", "21T00:00"),
        ];
        for (text, expected) in cases {
            assert_eq!(
                super::at(text, &now).map(|time| time.to_string()),
                Some(format!("2026-12-{expected}:00Z")),
                "{text}"
            );
        }
        assert_eq!(
            ["works", "a", ""].map(|text| super::at(text, &now)),
            [None; 3]
        );
    }
}
