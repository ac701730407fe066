//! What people and models read.

use std::io::IsTerminal;
use std::sync::LazyLock;

use reprieve_core::report::text::{self, Paint};
use reprieve_core::rule::Level;
use reprieve_core::rules::Finding;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Prints a line, and goes on if nobody is reading.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($arguments)*);
    }};
}

macro_rules! warn_user {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all((format!($($arguments)*) + "\n").as_bytes());
    }};
}

pub(crate) use {say, warn_user};

/// What an agent is told about a refused command. `id` is the entry that a person could approve.
pub fn refusal(finding: &Finding, id: Option<&str>) -> String {
    let rule = &finding.rule;
    let reason = text::printable(&finding.reason);
    let alternative = text::printable(&finding.alternative);
    let opening = match finding.action {
        Level::Ask => format!(
            "reprieve blocked this command (rule {rule}): it needs a person's approval, and there is nobody to ask."
        ),
        _ => format!("reprieve blocked this command (rule {rule})."),
    };
    let approval = id.map(|id| {
        format!(" If it is really needed, tell the user, who can run `reprieve allow {id}` in a terminal of their own.")
    });
    format!(
        "{opening} {reason}\nInstead: {alternative}\nDo not work around this by other means; go on with other work.{}",
        approval.unwrap_or_default()
    )
}

/// What a client shows in its own prompt, or hands to the model when it has no prompt.
pub fn question(finding: &Finding, id: Option<&str>) -> String {
    let approval = id
        .map(|id| format!(" A person can also approve it with `reprieve allow {id}`."))
        .unwrap_or_default();
    let reason = text::printable(&finding.reason);
    let alternative = text::printable(&finding.alternative);
    format!(
        "reprieve asks first (rule {}). {reason}\nInstead: {alternative}\nIf it is not approved, do not work around it.{approval}",
        finding.rule
    )
}

pub fn paint() -> Paint {
    static HAS_COLOURS: LazyLock<bool> = LazyLock::new(|| {
        let variable = |name: &str| std::env::var_os(name).unwrap_or_default();
        std::io::stdout().is_terminal()
            && variable("NO_COLOR").is_empty()
            && variable("TERM") != "dumb"
    });
    Paint(*HAS_COLOURS)
}

/// On a terminal, as much of a row as fits on one line.
pub fn fitted(row: &str) -> String {
    let columns = reprieve_host::terminal::window_size(std::io::stdout())
        .map_or(0, |size| usize::from(size.ws_col));
    if columns <= 20 || row.width() <= columns {
        return row.into();
    }
    let mut width = 0;
    let fits = |letter: &char| {
        width += letter.width().unwrap_or(0);
        width < columns
    };
    row.chars().take_while(fits).chain(['…']).collect()
}

/// A table's rows, with its columns lined up.
pub fn aligned<const N: usize>(table: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|at| table.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let padded =
        |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
    table
        .iter()
        .map(|row| {
            row.iter()
                .zip(widths)
                .map(padded)
                .collect::<String>()
                .trim_end()
                .into()
        })
        .collect()
}

pub fn joined(notes: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    notes
        .into_iter()
        .flatten()
        .reduce(|all, note| all + "\n" + &note)
}
