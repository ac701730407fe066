//! Finding a project's databases in its usual settings, without running any of its code.
//!
//! Readers of these files disagree, and a wrong guess keeps one database while a command destroys another. So every
//! candidate is gathered, and whatever cannot be read is noted as a doubt.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::percent_decode_str;
use reprieve_core::words::among;
use reprieve_host::files;

use super::endpoint::{POSTGRES_SOCKETS, postgres_socket};
use super::{Endpoint, Engine, Login};

const ENV_FILES: [&str; 7] = [
    ".env",
    ".env.local",
    ".env.development",
    ".env.development.local",
    ".env.test",
    ".env.production",
    "prisma/.env",
];
const FILES_WITH_URLS: [&str; 3] = ["alembic.ini", "prisma/schema.prisma", "prisma.config.ts"];
const MARIADB_SOCKETS: [&str; 3] = [
    "/run/mysqld/mysqld.sock",
    "/var/lib/mysql/mysql.sock",
    "/tmp/mysql.sock",
];

pub type Variables = BTreeMap<String, String>;

pub fn own_variables() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// As some settings give them. What is empty is left to the client's defaults.
#[derive(Default, Clone)]
pub struct Parameters {
    /// A name, or the path of a socket or of its folder.
    pub host: String,
    pub port: String,
    pub user: String,
    pub password: String,
    pub name: String,
}

#[derive(Default)]
pub struct Candidates {
    /// Each with its password, which may be empty.
    pub found: Vec<(Login, String)>,
    /// Why these may not be all.
    pub doubts: Vec<String>,
}

fn engine_named(name: &str) -> Option<Engine> {
    if ["postgres", "postgis", "pgsql"]
        .iter()
        .any(|own| name.contains(own))
    {
        Some(Engine::Postgres)
    } else if ["mysql", "mariadb", "trilogy"]
        .iter()
        .any(|own| name.contains(own))
    {
        Some(Engine::Mariadb)
    } else {
        among(name, "redis valkey").then_some(Engine::Redis)
    }
}

impl Parameters {
    pub fn of_url(url: &str) -> Option<(Engine, Self)> {
        let (scheme, rest) = url.split_once("://")?;
        let engine = engine_named(scheme.split('+').next()?)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (address, name) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (host, port) = address
            .rsplit_once(':')
            .filter(|(_, port)| !port.ends_with(']'))
            .unwrap_or((address, ""));
        let mut parameters = Self::default();
        let parts = [
            ("host", host.trim_matches(['[', ']'])),
            ("port", port),
            ("user", user),
            ("password", password),
            ("dbname", name),
        ];
        for (key, value) in parts
            .into_iter()
            .chain(query.split('&').filter_map(|pair| pair.split_once('=')))
        {
            parameters.set(key, &percent_decode_str(value).decode_utf8_lossy());
        }
        Some((engine, parameters))
    }

    /// Takes the names that libpq, Django, Rails and Laravel use. Any other is passed over.
    pub fn set(&mut self, key: &str, value: &str) {
        let field = match &*key.to_lowercase() {
            _ if value.is_empty() => return,
            "host" | "hostaddr" | "socket" | "unix_socket" => &mut self.host,
            // A service file may name any host.
            "service" => return self.host = format!("the service {value}"),
            "port" => &mut self.port,
            "user" | "username" => &mut self.user,
            "password" => &mut self.password,
            "dbname" | "name" | "database" => &mut self.name,
            _ => return,
        };
        *field = value.into();
    }

    fn fill_from(&mut self, engine: Engine, variables: &Variables) -> Result<(), String> {
        let names = match engine {
            Engine::Postgres => ["PGHOSTADDR PGHOST", "PGPORT", "PGUSER", "PGDATABASE"],
            Engine::Mariadb => ["MYSQL_HOST MYSQL_UNIX_PORT", "MYSQL_TCP_PORT", "", ""],
            Engine::Redis => [""; 4],
        };
        if engine == Engine::Postgres
            && let Some(name) = ["PGSERVICE", "PGCLUSTER", "PGHOSTADDR"]
                .into_iter()
                .find(|name| variables.contains_key(*name))
        {
            return Err(format!("`{name}` may lead anywhere"));
        }
        for (field, names) in [
            &mut self.host,
            &mut self.port,
            &mut self.user,
            &mut self.name,
        ]
        .into_iter()
        .zip(names)
        {
            if field.is_empty() {
                *field = names
                    .split(' ')
                    .find_map(|name| variables.get(name))
                    .cloned()
                    .unwrap_or_default();
            }
        }
        Ok(())
    }

    /// Fills in what the engine's client would take from its environment.
    pub fn login(
        mut self,
        engine: Engine,
        variables: &Variables,
        folder: &Path,
    ) -> Result<(Login, String), String> {
        self.fill_from(engine, variables)?;
        if [&self.host, &self.port, &self.user, &self.name]
            .iter()
            .any(|field| field.contains(['\0', '$', '<', '{', '%']))
        {
            return Err("its database is known only as it runs".into());
        }
        let port = if self.port.is_empty() {
            match engine {
                Engine::Postgres => 5432,
                Engine::Mariadb => 3306,
                Engine::Redis => 6379,
            }
        } else {
            self.port
                .parse()
                .map_err(|_| format!("`{}` is no port", self.port))?
        };
        if self.user.is_empty() && engine != Engine::Redis {
            let own = reprieve_host::users::find(|account| {
                account.uid == reprieve_host::users::effective()
            });
            self.user = own
                .map(|account| account.name)
                .or(variables.get("USER").cloned())
                .unwrap_or_default();
        }
        if self.name.is_empty() && engine == Engine::Postgres {
            self.name = self.user.clone();
        }
        let login = Login {
            engine,
            endpoint: endpoint(engine, self.host, port)?,
            user: self.user,
            name: self.name,
            folder: folder.into(),
            server: String::new(),
        };
        Ok((login, self.password))
    }
}

fn endpoint(engine: Engine, host: String, port: u16) -> Result<Endpoint, String> {
    let usual: Vec<_> = match engine {
        Engine::Postgres if host.starts_with('/') => {
            return Ok(postgres_socket(host.as_ref(), port));
        }
        _ if host.starts_with('/') => return Ok(Endpoint::Socket(Path::new(&host).into())),
        _ if !host.is_empty() => return Ok(Endpoint::Tcp { host, port }),
        Engine::Redis => {
            return Ok(Endpoint::Tcp {
                host: "127.0.0.1".into(),
                port,
            });
        }
        Engine::Postgres => POSTGRES_SOCKETS
            .map(|folder| postgres_socket(folder.as_ref(), port))
            .into(),
        Engine::Mariadb => MARIADB_SOCKETS
            .map(|socket| Endpoint::Socket(Path::new(socket).into()))
            .into(),
    };
    let mut present = usual
        .into_iter()
        .filter(|socket| matches!(socket, Endpoint::Socket(path) if files::exists(&path.0)));
    match (present.next(), present.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err("no server listens on this machine".into()),
        _ => Err("several servers listen on this machine".into()),
    }
}

fn quoted_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(['"', '\'']).skip(1).step_by(2)
}

struct Search<'a> {
    folder: &'a Path,
    variables: Variables,
    candidates: Candidates,
}

/// Every database that the environment or the settings in `folder` name.
pub fn candidates(folder: &Path, variables: &Variables) -> Candidates {
    let mut search = Search {
        folder,
        variables: variables.clone(),
        candidates: Candidates::default(),
    };
    search.among_variables(variables);
    for name in ENV_FILES {
        let Some(text) = search.read(name) else {
            continue;
        };
        match dotenvy::from_read_iter(text.as_bytes()).collect::<Result<Variables, _>>() {
            Ok(own) => {
                search.among_variables(&own);
                for (name, value) in own {
                    search.variables.entry(name).or_insert(value);
                }
            }
            Err(_) => search
                .candidates
                .doubts
                .push(format!("{name} cannot be parsed")),
        }
    }
    for name in FILES_WITH_URLS {
        let text = search.read(name).unwrap_or_default();
        let rows = text
            .lines()
            .filter(|row| !row.trim_start().starts_with(['#', '/', ';']));
        for word in rows.flat_map(|row| row.split([' ', '"', '\''])) {
            search.add_url(word);
        }
    }
    search.of_django();
    search.of_rails();
    search.candidates
}

impl Search<'_> {
    fn read(&mut self, name: &str) -> Option<String> {
        let file = self.folder.join(name);
        // Some call their virtual environment `.env`.
        if !file.is_file() {
            return None;
        }
        files::read_text(&file).unwrap_or_else(|_| {
            self.candidates
                .doubts
                .push(format!("{name} cannot be read"));
            None
        })
    }

    fn add(&mut self, engine: Engine, parameters: Parameters) {
        match parameters.login(engine, &self.variables, self.folder) {
            Ok(found) if self.candidates.found.contains(&found) => {}
            Ok(found) => self.candidates.found.push(found),
            Err(_) if engine == Engine::Redis => {}
            Err(why) => self.candidates.doubts.push(why),
        }
    }

    fn add_url(&mut self, url: &str) -> bool {
        Parameters::of_url(url)
            .map(|(engine, parameters)| self.add(engine, parameters))
            .is_some()
    }

    fn among_variables(&mut self, variables: &Variables) {
        for (name, value) in variables {
            let is_a_file = value.starts_with("file:") || value.starts_with("sqlite");
            if !self.add_url(value)
                && name.ends_with("DATABASE_URL")
                && !value.is_empty()
                && !is_a_file
            {
                self.candidates
                    .doubts
                    .push(format!("`{name}` names a server that reprieve cannot keep"));
            }
        }
        if variables.contains_key("PGDATABASE") {
            let mut parameters = Parameters::default();
            for (name, value) in variables {
                parameters.set(name.strip_prefix("PG").unwrap_or_default(), value);
            }
            self.add(Engine::Postgres, parameters);
        }
        if let Some(engine) = variables
            .get("DB_CONNECTION")
            .and_then(|name| engine_named(name))
        {
            let mut parameters = Parameters::default();
            for (name, value) in variables {
                parameters.set(name.strip_prefix("DB_").unwrap_or_default(), value);
            }
            self.add(engine, parameters);
        }
    }

    /// The value of a literal, or of a look-up in the environment with a literal default. Anything else is a NUL.
    fn value_of(&self, expression: &str) -> String {
        let expression = expression.trim_start();
        let look_ups = [
            "os.environ",
            "os.getenv(",
            "env(",
            "env.str(",
            "config(",
            "<%= ENV",
        ];
        if look_ups.iter().any(|start| expression.starts_with(start)) {
            let end = if expression.starts_with('<') {
                None
            } else {
                expression.find([')', ']'])
            };
            let mut strings = quoted_in(&expression[..end.unwrap_or(expression.len())]);
            let set = strings.next().and_then(|name| self.variables.get(name));
            return set
                .map(String::as_str)
                .or(strings.next())
                .unwrap_or("\0")
                .into();
        }
        let literal = expression
            .split([',', '}', '\n'])
            .next()
            .unwrap_or_default()
            .trim();
        let unquoted = ['"', '\''].into_iter().find_map(|quote| {
            literal
                .strip_prefix(quote)?
                .strip_suffix(quote)
                .filter(|text| !text.contains(quote))
        });
        unquoted
            .or(literal.parse::<u16>().is_ok().then_some(literal))
            .unwrap_or("\0")
            .into()
    }

    fn of_django(&mut self) {
        let Some(script) = self.read("manage.py") else {
            return;
        };
        let row = script
            .lines()
            .find(|row| row.contains("DJANGO_SETTINGS_MODULE"));
        let named = self
            .variables
            .get("DJANGO_SETTINGS_MODULE")
            .map(String::as_str);
        let module = named
            .or(row.and_then(|row| quoted_in(row).nth(1)))
            .unwrap_or("settings")
            .replace('.', "/");
        let text = self.read(&format!("{module}.py")).unwrap_or_default();
        let code: String = text
            .lines()
            .filter(|row| !row.trim_start().starts_with('#'))
            .flat_map(|row| [row, "\n"])
            .collect();
        let is_by_url = code.contains("dj_database_url") || code.contains("env.db(");
        let is_assigned = |rest: &str| rest.trim_start().starts_with('=');
        if code.contains("import *")
            || !code.split("DATABASES").skip(1).all(is_assigned)
            || !is_by_url && !code.contains("ENGINE")
        {
            self.candidates
                .doubts
                .push("Django's settings cannot be read without running them".into());
        }
        for url in quoted_in(&code) {
            self.add_url(url);
        }
        // A later assignment, or one under a condition, may be the one that counts.
        let assignments = code
            .split("DATABASES")
            .skip(1)
            .filter_map(|rest| rest.split("\n}").next());
        let databases = assignments.collect::<String>().replace('\'', "\"");
        for entry in databases
            .split('{')
            .filter(|entry| entry.contains("\"ENGINE\""))
        {
            let value = |key: &str| {
                Some(
                    self.value_of(
                        entry
                            .split_once(&format!("\"{key}\""))?
                            .1
                            .trim_start()
                            .strip_prefix(':')?,
                    ),
                )
            };
            let name = value("ENGINE").unwrap_or_default();
            let mut parameters = Parameters::default();
            for key in ["NAME", "USER", "PASSWORD", "HOST", "PORT"] {
                parameters.set(key, &value(key).unwrap_or_default());
            }
            self.add_named_engine(&name, parameters, databases.contains("\"service\""));
        }
    }

    fn add_named_engine(&mut self, name: &str, parameters: Parameters, is_unsure: bool) {
        match engine_named(name) {
            Some(engine) if !is_unsure => self.add(engine, parameters),
            None if name.contains("sqlite") => {}
            _ => self
                .candidates
                .doubts
                .push("the project's settings name a server that reprieve cannot keep".into()),
        }
    }

    /// Reads the plain form of `database.yml`: sections of keys, which may merge one other section.
    fn of_rails(&mut self) {
        let Some(text) = self.read("config/database.yml") else {
            return;
        };
        let mut sections = BTreeMap::<&str, Vec<(&str, &str)>>::new();
        let mut current = "";
        for (key, value) in text
            .lines()
            .filter(|row| !row.trim_start().starts_with('#'))
            .filter_map(|row| row.split_once(':'))
        {
            if !key.starts_with(' ') {
                current = value.trim().strip_prefix('&').unwrap_or(key);
            } else if key.trim() == "<<" {
                let merged = sections
                    .get(value.trim().trim_start_matches('*'))
                    .cloned()
                    .unwrap_or_default();
                sections.entry(current).or_default().extend(merged);
            } else {
                sections
                    .entry(current)
                    .or_default()
                    .push((key, value.trim()));
            }
        }
        for settings in
            ["development", "test"].map(|name| sections.remove(name).unwrap_or_default())
        {
            let mut parameters = Parameters::default();
            let mut adapter = "";
            for (key, value) in &settings {
                let text = if value.contains("<%") {
                    self.value_of(value)
                } else {
                    value.trim_matches(['"', '\'']).into()
                };
                parameters.set(key.trim(), &text);
                if key.trim() == "adapter" {
                    adapter = value;
                }
            }
            let is_unsure = settings
                .iter()
                .any(|(key, _)| key.starts_with("    ") || key.trim() == "url");
            self.add_named_engine(adapter, parameters, is_unsure);
        }
    }
}

/// A password that stands only in a command cannot be found again, so it is never used.
pub fn password_of(login: &Login) -> Option<String> {
    let variables = own_variables();
    let is_its = |(other, password): &(Login, String)| {
        (&other.endpoint, &other.user) == (&login.endpoint, &login.user)
            && !password.is_empty()
            && !password.contains('\0')
    };
    let name = match login.engine {
        Engine::Postgres => "PGPASSWORD",
        Engine::Mariadb => "MYSQL_PWD",
        Engine::Redis => "REDISCLI_AUTH",
    };
    let in_settings = candidates(&login.folder.0, &variables)
        .found
        .into_iter()
        .find(is_its);
    in_settings
        .map(|(_, password)| password)
        .or(variables.get(name).cloned())
        .or_else(|| in_password_file(login, &variables))
}

fn in_password_file(login: &Login, variables: &Variables) -> Option<String> {
    let usual = || Some(Path::new(variables.get("HOME")?).join(".pgpass"));
    if login.engine != Engine::Postgres {
        return None;
    }
    let file = variables.get("PGPASSFILE").map(Into::into).or_else(usual)?;
    let (host, port) = match &login.endpoint {
        Endpoint::Tcp { host, port } => (host.clone(), port.to_string()),
        Endpoint::Socket(socket) => ("localhost".into(), socket.0.extension()?.to_str()?.into()),
    };
    files::read_text(&file).ok()??.lines().find_map(|row| {
        let fields: Vec<_> = row.splitn(5, ':').collect();
        let fits = fields
            .iter()
            .zip([&host, &port, &login.name, &login.user])
            .all(|(field, own)| *field == "*" || field == own);
        if !fits {
            return None;
        }
        Some(fields.get(4)?.replace("\\:", ":").replace("\\\\", "\\"))
    })
}
