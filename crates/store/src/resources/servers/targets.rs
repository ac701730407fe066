//! Which databases one call reaches, by its arguments, its statements and its environment.

use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::programs;
use reprieve_core::syntax::{Call, Options, Text};
use reprieve_core::words::among;
use reprieve_host::child;

use super::settings::{self, Parameters, Variables};
use super::{DUMP_TIME, Engine, Login, mariadb};

/// The tools that take their databases from settings that [`settings`] reads.
const FRAMEWORKS: &str = "prisma rails rake artisan manage.py alembic dbmate diesel sqlx";
/// With one of these options, a tool reads other settings.
const REDIRECTIONS: &str = "--settings --env --environment -e --database --database-url --schema --config -c --url -u --env-file -x -D";
/// Statements whose effect no copy of a database holds.
const BEYOND: [&str; 8] = [
    "role",
    "user",
    "tablespace",
    "owned",
    "subscription",
    "server",
    "group",
    "global",
];

/// All of them, or why that cannot be told.
pub fn of_call(call: &Call, sql: &[u8], variables: &Variables) -> Result<Vec<Login>, String> {
    let mut variables = variables.clone();
    variables.extend(
        call.environment
            .iter()
            .map(|(name, value)| (name.clone(), text_of(value))),
    );
    let folder = call
        .cwd
        .known()
        .ok_or("its folder is known only as it runs")?;
    let program = call.program();
    let options = Options::parse(programs::named(program).grammar, call.arguments());
    let (engine, parameters) = match program {
        "psql" | "dropdb" | "createdb" | "pg_restore" => {
            (Engine::Postgres, of_postgres(program, &options)?)
        }
        "mysql" | "mariadb" | "mysqladmin" | "mariadb-admin" => {
            (Engine::Mariadb, of_mariadb(call, &options)?)
        }
        "redis-cli" | "valkey-cli" => (Engine::Redis, of_redis(&options)?),
        _ => return of_framework(call, folder, &variables),
    };
    if call.arguments().iter().any(|arg| !arg.is_proven()) || sql.contains(&0) {
        return Err("some of it is known only as it runs".into());
    }
    let (login, _) = parameters.login(engine, &variables, folder)?;
    let mut names = named_in(sql, engine)?;
    // The database for maintenance is only the way to those that the statements name.
    if names.is_empty()
        || !(login.name.is_empty()
            || among(&login.name, "postgres template1") && is_only_about_databases(sql))
    {
        names.push(login.name.clone());
    }
    if engine == Engine::Mariadb && names.iter().any(|name| name.is_empty() || name == "mysql") {
        return Err("it names no database of the project's".into());
    }
    Ok(names
        .into_iter()
        .map(|name| Login {
            name,
            ..login.clone()
        })
        .collect())
}

fn text_of(word: &Text) -> String {
    if word.is_proven() {
        word.lossy().into()
    } else {
        "\0".into()
    }
}

fn fill(parameters: &mut Parameters, options: &Options, pairs: &[(&'static str, &str)]) {
    for (option, key) in pairs {
        if let Some(value) = options.value(option) {
            parameters.set(key, &text_of(value));
        }
    }
}

fn of_postgres(program: &str, options: &Options) -> Result<Parameters, String> {
    if options.has("maintenance-db") || program == "pg_restore" && options.has("C|create") {
        return Err("it chooses its database in a way that reprieve does not follow".into());
    }
    let mut parameters = Parameters::default();
    let mut operands = if program == "pg_restore" {
        [].iter()
    } else {
        options.operands.iter()
    };
    let database = options
        .value("dbname")
        .or_else(|| operands.next())
        .map(text_of)
        .unwrap_or_default();
    if program == "psql"
        && let Some(user) = operands.next()
    {
        parameters.set("user", &text_of(user));
    }
    fill(
        &mut parameters,
        options,
        &[("host", "host"), ("port", "port"), ("username", "user")],
    );
    if let Some((_, given)) = Parameters::of_url(&database) {
        for (key, value) in [
            ("host", given.host),
            ("port", given.port),
            ("user", given.user),
            ("dbname", given.name),
        ] {
            parameters.set(key, &value);
        }
    } else if database.contains('=') {
        for pair in database.split_whitespace() {
            let (key, value) = pair
                .split_once('=')
                .filter(|(key, value)| !key.is_empty() && !value.is_empty())
                .ok_or("its connection string cannot be read")?;
            parameters.set(key, value.trim_matches('\''));
        }
    } else {
        parameters.set("dbname", &database);
    }
    Ok(parameters)
}

fn of_mariadb(call: &Call, options: &Options) -> Result<Parameters, String> {
    if call.arguments().iter().any(|arg| {
        ["--defaults-", "--no-defaults", "--login-path", "--protocol"]
            .iter()
            .any(|start| arg.bytes.starts_with(start.as_bytes()))
    }) {
        return Err("it reads other settings than the usual ones".into());
    }
    let defaults = mariadb::installed(mariadb::CLIENTS).and_then(|mut client| {
        client.arg("--print-defaults");
        child::answer(client, None, DUMP_TIME)
    });
    let mut given = Variables::new();
    for word in defaults
        .map_err(|error| error.to_string())?
        .to_str_lossy()
        .split_whitespace()
    {
        given.extend(
            word.strip_prefix("--")
                .and_then(|option| option.split_once('='))
                .map(|(key, value)| (key.into(), value.into())),
        );
    }
    for key in ["host", "port", "socket", "user", "database"] {
        given.extend(options.value(key).map(|value| (key.into(), text_of(value))));
    }
    // To these clients `localhost` means the socket, unless a port is given too.
    let is_by_socket =
        given.get("host").is_none_or(|host| host == "localhost") && !options.has("port");
    let mut parameters = Parameters::default();
    for key in [
        if is_by_socket { "socket" } else { "host" },
        "port",
        "user",
        "database",
    ] {
        parameters.set(key, given.get(key).map_or("", String::as_str));
    }
    if !is_by_socket && among(&parameters.host, "localhost")
        || options.has("port") && parameters.host.is_empty()
    {
        return Err("its port may or may not be used".into());
    }
    let name = if call.program().ends_with("admin") {
        options.operands.get(1)
    } else {
        options.operands.first()
    };
    parameters.set("name", &name.map(text_of).unwrap_or_default());
    Ok(parameters)
}

fn of_redis(options: &Options) -> Result<Parameters, String> {
    let mut parameters = match options.value("u") {
        Some(url) => {
            Parameters::of_url(&text_of(url))
                .ok_or("its URL cannot be read")?
                .1
        }
        None => Parameters::default(),
    };
    parameters.name.clear();
    fill(
        &mut parameters,
        options,
        &[
            ("h", "host"),
            ("p", "port"),
            ("s", "socket"),
            ("user", "user"),
        ],
    );
    Ok(parameters)
}

fn of_framework(call: &Call, folder: &Path, variables: &Variables) -> Result<Vec<Login>, String> {
    if !call
        .args
        .iter()
        .any(|word| among(word.base_name(), FRAMEWORKS))
    {
        return Err("reprieve cannot tell which server it uses".into());
    }
    let redirects = |word: &Text| {
        let text = word.lossy();
        let (name, value) = text.split_once('=').unwrap_or((&text, ""));
        !word.is_proven()
            || among(name, REDIRECTIONS)
            || text.contains("://")
            || name.ends_with("_ENV") && !among(value, "development test")
    };
    let is_usual = |name: &&str| {
        variables
            .get(*name)
            .is_none_or(|stage| among(stage, "development test local testing"))
    };
    if call.args.iter().any(redirects)
        || call.via.iter().any(|runner| runner.contains("dotenv"))
        || !["RAILS_ENV", "RACK_ENV", "APP_ENV"].iter().all(is_usual)
    {
        return Err("it reads other settings than the usual ones".into());
    }
    if call.environment.iter().any(|(_, value)| !value.is_proven()) {
        return Err("its environment is known only as it runs".into());
    }
    let mut candidates = settings::candidates(folder, variables);
    candidates
        .found
        .retain(|(login, _)| login.engine != Engine::Redis);
    match candidates.doubts.pop() {
        Some(doubt) => Err(doubt),
        None if candidates.found.is_empty() => {
            Err("the project's settings name no database".into())
        }
        None => Ok(candidates
            .found
            .into_iter()
            .map(|(login, _)| login)
            .collect()),
    }
}

fn words(sql: &[u8]) -> Vec<String> {
    let parts = sql.split(|byte| byte.is_ascii_whitespace() || b";,()".contains(byte));
    parts
        .filter(|word| !word.is_empty())
        .map(|word| word.to_str_lossy().into_owned())
        .collect()
}

fn is_only_about_databases(sql: &[u8]) -> bool {
    sql.split_str(";").map(words).all(|words| {
        words
            .get(1)
            .is_none_or(|noun| noun.eq_ignore_ascii_case("database"))
    })
}

/// The other databases that the statements name. An error if they reach beyond any database.
fn named_in(sql: &[u8], engine: Engine) -> Result<Vec<String>, String> {
    let words = words(sql);
    let lowered: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
    let unquoted = |word: &str| match engine {
        Engine::Postgres if !word.starts_with('"') => word.to_lowercase(),
        _ => word.trim_matches(['"', '`']).to_owned(),
    };
    let mut names = Vec::new();
    for (at, word) in lowered.iter().enumerate() {
        let next = lowered.get(at + 1).map_or("", String::as_str);
        let name_after = |skipped: usize| {
            (at + skipped..words.len())
                .find(|at| !among(&lowered[*at], "if not exists"))
                .map(|at| unquoted(&words[at]))
        };
        match &**word {
            "\\c" | "\\connect" | "connect" | "\\r" | "\\gexec" | "\\!" | "prepare" => {
                return Err(format!("`{word}` may reach another database"));
            }
            _ if word.contains("dblink") => return Err("`dblink` reaches another database".into()),
            "drop" if BEYOND.contains(&next) => {
                return Err(format!(
                    "no copy of a database holds what `DROP {}` takes",
                    next.to_uppercase()
                ));
            }
            "drop" | "create" | "alter"
                if next == "database" || next == "schema" && engine == Engine::Mariadb =>
            {
                names.extend(name_after(2))
            }
            "use" | "\\u" if engine == Engine::Mariadb && !among(next, "index key") => {
                names.extend(name_after(1))
            }
            // There a dot may follow a database's name, as well as a table's.
            "table" | "tables" | "truncate" | "from" | "update" | "exists" | "view" | "into"
                if engine == Engine::Mariadb =>
            {
                let list = words[at + 1..].iter().take_while(|word| {
                    !among(
                        &word.to_lowercase(),
                        "set where values select on using order limit",
                    )
                });
                names.extend(
                    list.take(8)
                        .filter_map(|table| Some(unquoted(table.split_once('.')?.0))),
                );
            }
            _ => {}
        }
    }
    if names
        .iter()
        .any(|name| name.is_empty() || name.contains([':', '\'', '"', '`']))
    {
        return Err("which database it names cannot be told".into());
    }
    names.sort();
    names.dedup();
    Ok(names)
}
