//! Just enough SQL to tell where a statement ends, and whether it destroys.

use bstr::ByteSlice;

use crate::words::among;

/// The words of each statement in upper case with their depth in parentheses, without strings and comments.
fn statements(sql: &[u8]) -> Vec<Vec<(String, usize)>> {
    let (mut statements, mut words, mut depth, mut rest) = (Vec::new(), Vec::new(), 0_usize, sql);
    let through =
        |rest: &[u8], skip: usize, end: &[u8]| rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len());
    let word_length =
        |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    while let Some(&byte) = rest.first() {
        let length = match rest {
            // A client's own commands, such as `\c shop` and `.mode csv`, end with their line.
            [b'\\' | b'.', ..] if words.is_empty() => through(rest, 1, b"\n"),
            [b'-', b'-', ..] => through(rest, 2, b"\n"),
            [b'/', b'*', ..] => through(rest, 2, b"*/"),
            [b'\'' | b'"' | b'`', ..] => through(rest, 1, &[byte]),
            // The body of a `DO` runs at once, so its statements count.
            [b'$', tag @ ..] if words.first().is_some_and(|(first, _)| first == "DO") => {
                statements.push(std::mem::take(&mut words));
                (word_length(tag) + 2).min(rest.len())
            }
            [b'$', tag @ ..] if tag.get(word_length(tag)) == Some(&b'$') => {
                through(rest, word_length(tag) + 2, &rest[..word_length(tag) + 2])
            }
            _ if word_length(rest) > 0 => {
                words.push((rest[..word_length(rest)].to_str_lossy().to_ascii_uppercase(), depth));
                word_length(rest)
            }
            _ => {
                match byte {
                    b'(' => depth += 1,
                    b')' => depth = depth.saturating_sub(1),
                    b';' => statements.push(std::mem::take(&mut words)),
                    _ => {}
                }
                1
            }
        };
        rest = &rest[length..];
    }
    statements.push(words);
    statements
}

/// All of `sql` if a client would run it now, else nothing.
pub fn complete_sql_length(sql: &[u8]) -> usize {
    // A word put after it shows whether a string or a statement is still open.
    let is_closed =
        statements(&[sql, b" END"].concat()).last().is_some_and(|words| words.len() == 1 && words[0].0 == "END");
    let is_sent = sql.lines().next_back().is_some_and(|line| {
        line.contains(&b';') || line.contains_str("\\g") || line.trim_ascii().eq_ignore_ascii_case(b"go")
    });
    if is_closed || is_sent { sql.len() } else { 0 }
}

fn destructive_part(words: &[(String, usize)]) -> Option<&'static str> {
    let is_unbounded_delete = |at: usize| {
        let mut same_level = words[at..]
            .iter()
            .take_while(|(_, depth)| *depth >= words[at].1)
            .filter(|(_, depth)| *depth == words[at].1);
        words[at].0 == "DELETE" && !same_level.any(|(word, _)| word == "WHERE")
    };
    let is_procedural = among(&words.first()?.0, "BEGIN IF ELSE ELSIF FOR");
    let opener = words.iter().rposition(|(word, _)| is_procedural && among(word, "BEGIN THEN ELSE LOOP"));
    let start = opener.map_or(0, |at| at + 1);
    match &*words.get(start)?.0 {
        "DROP" => Some("DROP"),
        "TRUNCATE" => Some("TRUNCATE"),
        "ALTER" if words.windows(2).any(|pair| pair[0].0 == "DROP" && pair[1].0 == "COLUMN") => Some("DROP COLUMN"),
        "DELETE" | "WITH" if (0..words.len()).any(is_unbounded_delete) => Some("DELETE with no WHERE"),
        _ => None,
    }
}

/// What in these statements destroys data, if anything does.
pub fn destruction(sql: &[u8]) -> Option<&'static str> {
    statements(sql).iter().find_map(|words| destructive_part(words))
}
