//! Just enough SQL to tell where a statement ends, and whether it destroys.

use bstr::ByteSlice;

use crate::words::among;

/// What `ALTER TABLE` can drop without losing a value.
const NO_DATA: &str =
    "CONSTRAINT DEFAULT NOT INDEX KEY PRIMARY FOREIGN UNIQUE CHECK IDENTITY EXPRESSION COMMENT TTL";
const DROPPABLE: &str = "TABLE TABLES DATABASE SCHEMA KEYSPACE INDEX VIEW MATERIALIZED SEQUENCE TYPE EXTENSION FUNCTION PROCEDURE \
    TRIGGER POLICY ROLE USER OWNED TABLESPACE TEMPORARY EXTERNAL FOREIGN";

/// A word in upper case, its depth in parentheses, and where it starts.
type Word = (String, usize, usize);

/// The words of each statement, without comments. A string or a quoted name is an empty word.
fn statements(sql: &[u8]) -> Vec<Vec<Word>> {
    let mut statements = Vec::new();
    let mut words = Vec::<Word>::new();
    let mut depth = 0_usize;
    let mut rest = sql;
    let through = |rest: &[u8], skip: usize, end: &[u8]| {
        rest[skip..]
            .find(end)
            .map_or(rest.len(), |at| skip + at + end.len())
    };
    let word_length = |text: &[u8]| {
        text.iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
            .count()
    };
    while let Some(&byte) = rest.first() {
        let length = match rest {
            // A client's own commands, such as `\c shop` and `.mode csv`, end with their line, as do MySQL's comments.
            [b'\\' | b'.' | b'#', ..] if words.is_empty() => through(rest, 1, b"\n"),
            [b'\n', line @ ..]
                if line
                    .get(..2)
                    .is_some_and(|go| go.eq_ignore_ascii_case(b"go"))
                    && matches!(line.get(2), None | Some(b'\r' | b'\n')) =>
            {
                statements.push(std::mem::take(&mut words));
                3
            }
            [b'-', b'-', ..] => through(rest, 2, b"\n"),
            [b'/', b'*', ..] => through(rest, 2, b"*/"),
            [b'\'' | b'"' | b'`', ..] => {
                words.push((String::new(), depth, sql.len() - rest.len()));
                through(rest, 1, &[byte])
            }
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
                    rest[..word_length(rest)]
                        .to_str_lossy()
                        .to_ascii_uppercase(),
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
    let is_closed = statements(&[sql, b" END"].concat())
        .last()
        .is_some_and(|words| words.len() == 1 && words[0].0 == "END");
    let is_sent = sql.lines().next_back().is_some_and(|line| {
        line.contains(&b';')
            || line.contains_str("\\g")
            || line.trim_ascii().eq_ignore_ascii_case(b"go")
    });
    if is_closed || is_sent { sql.len() } else { 0 }
}

/// What in a statement destroys data, and the word at which that begins.
fn destructive_part(words: &[Word]) -> Option<(&'static str, usize)> {
    let unbounded = |at: usize| {
        let level = words[at].1;
        let has = |wanted| {
            words[at..]
                .iter()
                .take_while(|word| word.1 >= level)
                .any(|word| word.1 == level && among(&word.0, wanted))
        };
        let condition = words[at..]
            .iter()
            .map(|word| &*word.0)
            .skip_while(|word| *word != "WHERE")
            .skip(1);
        let is_always_true = matches!(
            condition.take(3).collect::<Vec<_>>()[..],
            ["1", "1"] | ["TRUE"]
        );
        let is_bounded = has("LIMIT") || has("WHERE") && !is_always_true;
        // As in `ON CONFLICT DO UPDATE`, `FOR UPDATE` and a `MERGE`.
        let is_clause = at > 0 && among(&words[at - 1].0, "DO KEY FOR ON THEN");
        match &*words[at].0 {
            "DELETE" if !is_bounded => Some(("a DELETE with no WHERE", at)),
            "UPDATE" if !is_clause && has("SET") && !has("JOIN") && !is_bounded => {
                Some(("an UPDATE with no WHERE", at))
            }
            _ => None,
        }
    };
    let is_procedural = among(&words.first()?.0, "BEGIN IF ELSE ELSIF FOR");
    let opener = words
        .iter()
        .rposition(|(word, ..)| is_procedural && among(word, "BEGIN THEN ELSE LOOP"));
    // In Transact-SQL a statement follows its condition with no word between.
    let consequence = || {
        words
            .iter()
            .position(|(word, ..)| words[0].0 == "IF" && among(word, "DROP TRUNCATE DELETE"))
    };
    let start = opener.map(|at| at + 1).or_else(consequence).unwrap_or(0);
    let drops_column = |pair: &[Word]| pair[0].0 == "DROP" && !among(&pair[1].0, NO_DATA);
    match &*words.get(start)?.0 {
        "DROP" => Some(("a DROP", start)),
        "TRUNCATE" => Some(("a TRUNCATE", start)),
        "ALTER"
            if words
                .get(start + 1)
                .is_some_and(|(kind, ..)| kind == "TABLE")
                && words.windows(2).any(drops_column) =>
        {
            Some(("a DROP COLUMN", start))
        }
        "EXPLAIN" if words.iter().any(|(word, ..)| word == "ANALYZE") => {
            (start..words.len()).find_map(unbounded)
        }
        "UPDATE" if start > 0 => destructive_part(&words[start..]).map(|(what, _)| (what, start)),
        "DELETE" | "UPDATE" | "WITH" => (start..words.len()).find_map(unbounded),
        _ => None,
    }
}

/// Whether the statements around a destructive one show that no rows are lost by it.
fn is_made_good(earlier: &[Vec<Word>], own: &[Word], later: &[Vec<Word>]) -> bool {
    const NEARBY: usize = 50;
    let plain = |words: &[Word]| {
        let is_filler = |word: &&str| among(word, "OR REPLACE COLUMN");
        words
            .iter()
            .map(|word| if word.0.is_empty() { "?" } else { &*word.0 })
            .filter(|word| !is_filler(word))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let earlier: Vec<_> = earlier
        .iter()
        .rev()
        .take(NEARBY)
        .map(|words| plain(words) + " ")
        .collect();
    let later: Vec<_> = later
        .iter()
        .take(NEARBY)
        .map(|words| plain(words) + " ")
        .collect();
    let has = |statements: &[String], start: String| {
        !start.contains('?') && statements.iter().any(|text| text.starts_with(&start))
    };
    let bound = |text: &&String| {
        text.split(' ').next().is_some_and(|verb| {
            among(
                verb,
                "BEGIN START COMMIT END ROLLBACK CREATE ALTER DROP TRUNCATE",
            )
        })
    };
    // MySQL commits at each change of a schema.
    let is_rolled_back = earlier.iter().find(bound).is_some_and(|text| {
        among(
            &text.replace(' ', ""),
            "BEGIN BEGINTRANSACTION STARTTRANSACTION",
        )
    }) && later
        .iter()
        .find(bound)
        .is_some_and(|text| text == "ROLLBACK ");
    let text = plain(own).replacen("IF EXISTS ", "", 1);
    match text.split(' ').collect::<Vec<_>>()[..] {
        ["DROP", "TABLE", name] => ["TEMP", "TEMPORARY"]
            .iter()
            .any(|temp| has(&earlier, format!("CREATE {temp} TABLE {name} "))),
        ["DROP", kind, name, ref rest @ ..]
            if among(kind, "VIEW FUNCTION PROCEDURE INDEX TRIGGER POLICY") =>
        {
            !rest.contains(&"CASCADE") && has(&later, format!("CREATE {kind} {name} "))
        }
        ["UPDATE", table, "SET", column, _]
            if has(&earlier, format!("ALTER TABLE {table} ADD {column} ")) =>
        {
            true
        }
        ["UPDATE" | "DELETE" | "EXPLAIN", ..] => is_rolled_back,
        _ => false,
    }
}

/// Whether a text that may be a search as well as SQL only begins like a statement, as "drop zone example" does.
pub fn is_prose(text: &str) -> bool {
    let upper = text.to_ascii_uppercase();
    let has_marks_of_sql = text.contains([';', '='])
        || text.split_whitespace().next() == upper.split_whitespace().next();
    !has_marks_of_sql
        && match upper.split_whitespace().collect::<Vec<_>>()[..] {
            ["DROP", kind, ..] => !among(kind, DROPPABLE),
            ["DELETE", next, ref rest @ ..] => {
                next != "FROM" || rest.len() > 1 && !rest.contains(&"RETURNING")
            }
            ["TRUNCATE", next, .., last] => {
                !among(next, "TABLE ONLY")
                    && !next.ends_with(',')
                    && !among(last, "CASCADE IDENTITY")
            }
            ["UPDATE", ..] => true,
            _ => false,
        }
}

/// What in these statements destroys data, if anything does, with the start of that statement.
pub fn destruction(sql: &[u8]) -> Option<String> {
    let found_in = |sql: &[u8]| {
        let all = statements(sql);
        let part = |(number, words): (usize, &Vec<Word>)| {
            let (what, at) = destructive_part(words)?;
            (!is_made_good(&all[..number], words, &all[number + 1..])).then(|| (what, words[at].2))
        };
        all.iter().enumerate().find_map(part)
    };
    // To MySQL, a quote after a backslash does not end a string.
    let (what, offset) = found_in(sql).or_else(|| {
        found_in(
            &sql.contains_str("\\'")
                .then(|| sql.replace("\\\\", "  ").replace("\\'", "  "))?,
        )
    })?;
    let statement = super::show_unknowns(sql[offset..].split_str(";").next().unwrap_or_default());
    Some(format!(
        "{what}: `{:.120}`",
        statement.split_whitespace().collect::<Vec<_>>().join(" ")
    ))
}
