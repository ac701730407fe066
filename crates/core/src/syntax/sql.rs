//! Just enough SQL to tell where a statement ends, and whether it destroys.

use bstr::ByteSlice;

use crate::words::among;

/// A word in upper case, its depth in parentheses, and where it starts.
type Word = (String, usize, usize);

/// The words of each statement, without strings and comments.
fn statements(sql: &[u8]) -> Vec<Vec<Word>> {
    let (mut statements, mut words, mut depth, mut rest) = (Vec::new(), Vec::<Word>::new(), 0_usize, sql);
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
            [b'$', tag @ ..] if words.first().is_some_and(|(first, ..)| first == "DO") => {
                statements.push(std::mem::take(&mut words));
                (word_length(tag) + 2).min(rest.len())
            }
            [b'$', tag @ ..] if tag.get(word_length(tag)) == Some(&b'$') => {
                through(rest, word_length(tag) + 2, &rest[..word_length(tag) + 2])
            }
            _ if word_length(rest) > 0 => {
                words.push((
                    rest[..word_length(rest)].to_str_lossy().to_ascii_uppercase(),
                    depth,
                    sql.len() - rest.len(),
                ));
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

/// What in a statement destroys data, and the word at which that begins.
fn destructive_part(words: &[Word]) -> Option<(&'static str, usize)> {
    let unbounded = |at: usize| {
        let level = words[at].1;
        let has = |wanted| {
            words[at..].iter().take_while(|word| word.1 >= level).any(|word| word.1 == level && among(&word.0, wanted))
        };
        // As in `ON CONFLICT DO UPDATE`, `FOR UPDATE` and a `MERGE`.
        let is_clause = at > 0 && among(&words[at - 1].0, "DO KEY FOR ON THEN");
        match &*words[at].0 {
            "DELETE" if !has("WHERE") => Some(("a DELETE with no WHERE", at)),
            "UPDATE" if !is_clause && has("SET") && !has("WHERE JOIN LIMIT") => Some(("an UPDATE with no WHERE", at)),
            _ => None,
        }
    };
    let is_procedural = among(&words.first()?.0, "BEGIN IF ELSE ELSIF FOR");
    let opener = words.iter().rposition(|(word, ..)| is_procedural && among(word, "BEGIN THEN ELSE LOOP"));
    let start = opener.map_or(0, |at| at + 1);
    match &*words.get(start)?.0 {
        "DROP" => Some(("a DROP", start)),
        "TRUNCATE" => Some(("a TRUNCATE", start)),
        "ALTER" if words.windows(2).any(|pair| pair[0].0 == "DROP" && pair[1].0 == "COLUMN") => {
            Some(("a DROP COLUMN", start))
        }
        "UPDATE" if start > 0 => destructive_part(&words[start..]).map(|(what, _)| (what, start)),
        "DELETE" | "UPDATE" | "WITH" => (start..words.len()).find_map(unbounded),
        _ => None,
    }
}

/// What in these statements destroys data, if anything does, with the start of that statement.
pub fn destruction(sql: &[u8]) -> Option<String> {
    let (what, offset) =
        statements(sql).iter().find_map(|words| destructive_part(words).map(|(what, at)| (what, words[at].2)))?;
    let statement = super::show_unknowns(sql[offset..].split_str(";").next().unwrap_or_default());
    Some(format!("{what}: `{:.120}`", statement.split_whitespace().collect::<Vec<_>>().join(" ")))
}
