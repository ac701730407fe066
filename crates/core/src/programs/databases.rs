//! Database clients.

use bstr::ByteSlice;

use super::rows::row;
use super::{Effect, Invocation, Program, Role, partly, tool};
use crate::syntax::{Doubt, Text};

rules! {
    DESTROY = "database.destroy" Ask,
        "Undo reaches a database server only if it runs on this machine, and all of the database can be kept first.",
        "Give it a `WHERE` clause, or show the user the statement.",
        fires ["psql -c 'DROP TABLE users'", "echo 'truncate users;' | mysql app", "sqlite3 app.db 'delete from users'", "psql -c 'UPDATE users SET email = NULL'", "python -m alembic downgrade base", "redis-cli FLUSHALL", "mongosh --eval 'db.users.drop()'", "dropdb shop", "npx prisma migrate reset", "bin/rails db:drop", "php artisan migrate:fresh", "python manage.py flush", "docker exec db psql -c 'drop database shop'"],
        passes ["psql -c \"SELECT 'DROP TABLE users'\"", "psql -c 'DELETE FROM jobs WHERE id = 4'", "mysql -e 'SELECT TRUNCATE(1.5, 0) -- drop table x'", "sqlite3 :memory: 'create table t(a); drop table t'", "alembic downgrade -1", "redis-cli GET flushall", "rails db:migrate"];
}

const PSQL: &str =
    "c|command|code= d|dbname= h|host= p|port= U|username= v|set= f|file= o= F= P= q t A X";
const ADMIN: &str = "h|host= p|port= U|username= maintenance-db= O|owner= T|template= E|encoding= l|locale= D|tablespace= f|force if-exists";
const MYSQL: &str = "e|execute|code= u|user= h|host= P|port= D|database= S|socket= p|password=?";
const ANY_CLIENT: &str = "c|e|q|Q|eval|execute|query|code= f|i|queries-file|file=";
const SQLITE: &str = "-cmd|c|code= init= separator= newline= nullvalue= batch bail header csv json column line list readonly";

const fn client(
    names: &'static str,
    grammar: &'static str,
    effects: fn(&Invocation) -> Vec<Effect>,
) -> Program {
    Program {
        role: Role::SqlClient,
        ..partly(names, grammar, effects)
    }
}

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    client("psql", PSQL, server).irreversible(),
    client("mysql mariadb", MYSQL, server).irreversible(),
    client("pgcli mycli litecli sqlcmd clickhouse-client clickhouse cockroach", ANY_CLIENT, server).irreversible(),
    client("sqlite3 sqlite duckdb", SQLITE, file),
    partly("redis-cli valkey-cli", "+h= p= a= n= u= s= c user= pass=", redis).irreversible(),
    partly("mongo mongosh", ANY_CLIENT, mongo).irreversible(),
    partly("createdb", ADMIN, |_| vec![Effect::Sql { statements: Text::default(), file: None }]).irreversible(),
    tool("dropdb", ADMIN, const { &[row(&DESTROY, "*")] }),
    tool("pg_restore", "c|clean d|dbname= h|host= p|port= U|username= f|file= j= F= n= t=", const { &[row(&DESTROY, "").with("clean").unless("file")] }),
    tool("mongorestore", "drop dryRun", const { &[row(&DESTROY, "").with("drop").unless("dryRun")] }),
    tool("mysqladmin mariadb-admin", "u|user= h|host= P|port= S|socket= p|password=?", const { &[row(&DESTROY, "drop")] }),
];

fn given<'a>(call: &'a Invocation) -> impl Iterator<Item = &'a Text> {
    call.options.values("code").chain(call.stdin)
}

pub fn is_client(name: &str) -> bool {
    PROGRAMS
        .iter()
        .any(|program| crate::words::among(name, program.names))
}

/// The statements in the files that these options name.
fn in_files(call: &Invocation, options: &str) -> Text {
    let files = call.options.values(options).filter(|file| file.is_known());
    Text::read_from(files.map(|file| file.path().into()).collect(), Doubt::Input)
}

fn server(call: &Invocation) -> Vec<Effect> {
    let named = in_files(call, "file");
    given(call)
        .chain(call.options.has("file").then_some(&named))
        .map(|statements| Effect::Sql {
            statements: statements.clone(),
            file: None,
        })
        .collect()
}

/// `prisma db execute`, `supabase db query` and `bq query` take statements as an operand or on stdin.
pub(super) fn executes_sql(call: &Invocation) -> Vec<Effect> {
    let verb = call
        .options
        .operands
        .iter()
        .take(2)
        .position(|word| word.is("query") || word.is("execute"));
    let named = in_files(call, "file");
    let verb = if call.options.has("dry_run") {
        None
    } else {
        verb
    };
    let given = verb.into_iter().flat_map(|at| {
        call.operands_from(at + 1)
            .iter()
            .chain(call.stdin)
            .chain([&named])
    });
    given
        .map(|statements| Effect::Sql {
            statements: statements.clone(),
            file: None,
        })
        .collect()
}

fn file(call: &Invocation) -> Vec<Effect> {
    let is_lasting = |file: &&Text| !file.is(":memory:") && !file.is_fresh_path();
    let Some(file) = call.options.operands.first().filter(is_lasting) else {
        return Vec::new();
    };
    let statements = given(call).chain(call.operands_from(1));
    statements
        .map(|statements| Effect::Sql {
            statements: statements.clone(),
            file: Some(file.clone()),
        })
        .collect()
}

fn redis(call: &Invocation) -> Vec<Effect> {
    let typed = call
        .stdin
        .iter()
        .flat_map(|text| text.bytes.lines())
        .filter_map(|line| line.split_str(" ").next());
    let mut commands = call
        .options
        .operands
        .first()
        .map(|command| &command.bytes[..])
        .into_iter()
        .chain(typed);
    let flushes = commands.any(|command| {
        command.eq_ignore_ascii_case(b"flushall") || command.eq_ignore_ascii_case(b"flushdb")
    });
    flushes
        .then_some(Effect::Fires(
            &DESTROY,
            Some("It flushes a Redis database".into()),
        ))
        .into_iter()
        .collect()
}

fn mongo(call: &Invocation) -> Vec<Effect> {
    const DROPS: [&str; 5] = [
        ".drop(",
        ".dropDatabase(",
        ".deleteMany({})",
        ".deleteMany()",
        ".remove({})",
    ];
    let drops = given(call).any(|text| {
        DROPS
            .iter()
            .any(|method| text.bytes.replace(" ", "").contains_str(method))
    });
    drops
        .then_some(Effect::Fires(&DESTROY, None))
        .into_iter()
        .collect()
}
