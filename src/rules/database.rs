//! Statements handed to a database client.

use bstr::ByteSlice;

use super::case::{Case, among};
use crate::syntax::{Options, Text};

rules! {
    DESTROY = "database.destroy" Ask,
        "No undo reaches a database.",
        "Delete with a `WHERE` clause, use a throw-away database, or show the user the statement.",
        fires ["psql -c 'DROP TABLE users'", "echo 'truncate users;' | mysql app", "sqlite3 app.db 'delete from users'", "redis-cli FLUSHALL", "mongosh --eval 'db.users.drop()'", "dropdb shop", "npx prisma migrate reset", "bin/rails db:drop", "php artisan migrate:fresh", "python manage.py flush", "docker exec db psql -c 'drop database shop'"],
        passes ["psql -c \"SELECT 'DROP TABLE users'\"", "psql -c 'DELETE FROM jobs WHERE id = 4'", "mysql -e 'SELECT TRUNCATE(1.5, 0) -- drop table x'", "sqlite3 :memory: 'create table t(a); drop table t'", "redis-cli GET flushall", "rails db:migrate"];
}

const SQL_CLIENTS: &str =
    "psql pgcli mysql mycli mariadb sqlite3 sqlite litecli duckdb sqlcmd clickhouse-client cockroach";
const OTHER_CLIENTS: &str = "redis-cli valkey-cli mongo mongosh";

pub fn is_sql_client(program: &str) -> bool {
    among(program, SQL_CLIENTS)
}

pub fn is_client(program: &str) -> bool {
    is_sql_client(program) || among(program, OTHER_CLIENTS)
}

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

impl Case<'_> {
    pub(super) fn database(&mut self) {
        let (program, args) = (self.call.program(), self.call.arguments());
        if !is_client(program) {
            return;
        }
        let is_file_based = among(program, "sqlite3 sqlite duckdb");
        let grammar = match program {
            "psql" => "c|command|code= d|dbname= h|host= p|port= U|username= v|set= f|file= o= F= P=",
            "redis-cli" | "valkey-cli" => "+h= p= a= n= u= s= user= pass=",
            "mysql" | "mariadb" => "e|execute|code= u|user= h|host= P|port= D|database= p|password=?",
            _ => "c|e|q|Q|eval|execute|query|code=",
        };
        let options = Options::parse(grammar, args);
        let mut texts: Vec<&Text> = options.values("code").chain(self.call.stdin.as_deref()).collect();
        if is_file_based {
            let (first, operands): (Vec<_>, Vec<_>) = (0..args.len())
                .filter(|at| !args[*at].bytes.starts_with(b"-"))
                .partition(|at| args[..*at].last().is_some_and(|option| option.is("-cmd")));
            let operands: Vec<_> = operands.into_iter().map(|at| &args[at]).collect();
            let is_throw_away = |file: &&Text| file.is(":memory:") || file.is_fresh_path();
            if operands.first().is_none_or(is_throw_away) {
                return;
            }
            texts.extend(first.into_iter().map(|at| &args[at]).chain(operands[1..].iter().copied()));
        }
        match program {
            "redis-cli" | "valkey-cli" => {
                let typed =
                    texts.iter().flat_map(|text| text.bytes.lines()).filter_map(|line| line.split_str(" ").next());
                let mut commands = options.operands.first().map(|command| &command.bytes[..]).into_iter().chain(typed);
                if commands.any(|command| {
                    command.eq_ignore_ascii_case(b"flushall") || command.eq_ignore_ascii_case(b"flushdb")
                }) {
                    self.fire(&DESTROY, None, "It flushes a Redis database");
                }
            }
            "mongo" | "mongosh" => {
                let drops = [".drop(", ".dropDatabase(", ".deleteMany({})", ".deleteMany()", ".remove({})"];
                if texts.iter().any(|text| drops.iter().any(|call| text.bytes.replace(" ", "").contains_str(call))) {
                    self.fire(&DESTROY, None, "It drops or empties a MongoDB collection or database");
                }
            }
            _ => texts.iter().for_each(|text| self.sql(&text.bytes)),
        }
    }

    pub(super) fn sql(&mut self, sql: &[u8]) {
        if let Some(part) = statements(sql).iter().find_map(|words| destructive_part(words)) {
            self.fire(&DESTROY, None, &format!("The SQL holds a {part}"));
        }
    }
}
