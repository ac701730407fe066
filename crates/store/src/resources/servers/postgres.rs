//! A PostgreSQL database. Its copy is a script for `psql`, in which `:"db"` stands for the name.
//!
//! The first row is a comment with the `CREATE DATABASE`. Then comes what `pg_dump` gives, and last the database's own
//! settings and grants. A restore loads that into a new database, and swaps the two names in one transaction.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use reprieve_core::report::text::size;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{child, process, programs};
use serde::{Deserialize, Serialize};

use super::postgres_wire::Session;
use super::rows::{self, Table, Tables};
use super::{
    DUMP_TIME, Endpoint, Login, MOST_BYTES, Probe, RESTORE_TIME, Server, private_file, settings,
};
use crate::ids::new_id;
use crate::resources::{AfterLaterWork, Change, Kind, Put, Snapshot};

/// Stands for `\restrict` and its random key, with which two dumps of one state would differ.
const RESTRICTED: &str = "-- restrict";

const CREATION: &str = r#"SELECT format('CREATE DATABASE :"db" TEMPLATE template0 OWNER %I ENCODING %L LC_COLLATE %L LC_CTYPE %L CONNECTION LIMIT %s%s',
    pg_get_userbyid(datdba), pg_encoding_to_char(encoding), datcollate, datctype, datconnlimit,
    CASE j->>'datlocprovider' WHEN 'i' THEN format(' LOCALE_PROVIDER icu ICU_LOCALE %L', coalesce(j->>'datlocale', j->>'daticulocale'))
        WHEN 'b' THEN format(' LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', j->>'datlocale') END),
    pg_database_size(oid), current_setting('server_version_num')::int / 10000
    FROM pg_database d, to_jsonb(d) j WHERE datname = $name"#;

const PROPERTIES: &str = r#"SELECT text FROM pg_database d, LATERAL (
    SELECT 1, format('SELECT set_config(%L, %L, true); ALTER %sDATABASE :"db" SET %s FROM CURRENT;', split_part(c, '=', 1), substr(c, strpos(c, '=') + 1),
        CASE WHEN setrole <> 0 THEN format('ROLE %I IN ', pg_get_userbyid(setrole)) END, split_part(c, '=', 1))
        FROM pg_db_role_setting, unnest(setconfig) c WHERE setdatabase = d.oid
    UNION ALL SELECT 2, 'REVOKE ALL ON DATABASE :"db" FROM PUBLIC;' WHERE datacl IS NOT NULL
    UNION ALL SELECT 3, format('GRANT %s ON DATABASE :"db" TO %s%s;', privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) FROM aclexplode(datacl)
    UNION ALL SELECT 4, format('COMMENT ON DATABASE :"db" IS %L;', note) FROM shobj_description(d.oid, 'pg_database') note WHERE note IS NOT NULL
    ) s (place, text) WHERE datname = $name ORDER BY place, text"#;

/// A database is untouched if it has had no new session, and none of its sessions has done anything.
const MARKS: &str = "SELECT inet_client_port(), (SELECT system_identifier FROM pg_control_system()),
    concat_ws(' ', pg_postmaster_start_time(), txid_current_snapshot()),
    (SELECT concat_ws(' ', pg_postmaster_start_time(), datid, to_jsonb(s)->>'sessions',
        (SELECT string_agg(pid || ' ' || state_change, ' ' ORDER BY pid) FROM pg_stat_activity a WHERE a.datid = s.datid))
        FROM pg_stat_database s WHERE datname = $name AND to_jsonb(s) ? 'sessions' AND current_setting('track_counts')::bool
        AND NOT EXISTS (SELECT FROM pg_stat_activity a WHERE a.datid = s.datid AND (state IS DISTINCT FROM 'idle' OR application_name = 'pg_dump')))";

/// An agent may be at work on the production host itself.
const OBSTACLES: &str = "SELECT CASE
    WHEN pg_is_in_recovery() OR EXISTS (SELECT FROM pg_replication_slots) OR EXISTS (SELECT FROM pg_stat_replication) THEN 'its server replicates, as one in production does'
    WHEN EXISTS (SELECT FROM pg_stat_activity WHERE NOT (client_addr << '127.0.0.0/8' OR client_addr = '::1')) THEN 'other machines use its server'
    WHEN $name = current_database() THEN 'the database for maintenance cannot be swapped'
    WHEN rolsuper THEN NULL
    WHEN NOT rolcreatedb THEN format('the role %s may not create databases', rolname)
    WHEN EXISTS (SELECT FROM pg_database WHERE datname = $name AND NOT pg_has_role(datdba, 'USAGE')) THEN format('the role %s does not own it', rolname)
    ELSE coalesce(
        (SELECT format('the role %s cannot give tables to %s', r.rolname, o.rolname) FROM pg_roles o
            WHERE quote_ident(o.rolname) = ANY ($owners) AND NOT pg_has_role(o.oid, 'MEMBER') LIMIT 1),
        (SELECT format('the role %s cannot create the extension %s', r.rolname, name) FROM pg_available_extension_versions e
            WHERE quote_ident(name) = ANY ($extensions) GROUP BY name HAVING bool_and(superuser AND to_jsonb(e)->>'trusted' IS DISTINCT FROM 'true') LIMIT 1))
    END FROM pg_roles r WHERE rolname = current_user";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Postgres(pub Login);

/// The rows of a dump, each with whether it is a table's data.
fn rows_of(dump: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    let mut is_in_data = false;
    dump.split_inclusive(|byte| *byte == b'\n').map(move |row| {
        let is_data = is_in_data && row != b"\\.\n";
        is_in_data = is_data || row.starts_with(b"COPY ") && row.ends_with(b" FROM stdin;\n");
        (row, is_data)
    })
}

fn tables(dump: &[u8]) -> Tables<'_> {
    let mut tables = Tables::new();
    let mut current = None;
    for (row, is_data) in rows_of(dump) {
        if is_data {
            tables
                .entry(current.clone().unwrap_or_default())
                .or_default()
                .rows
                .push((row.split_str("\t").next().unwrap_or(row), row));
        } else if let Some((name, columns)) = row
            .strip_prefix(b"COPY ")
            .and_then(|rest| rest.split_once_str(" ("))
        {
            let columns = columns
                .split_str(") FROM")
                .next()
                .unwrap_or_default()
                .split_str(", ")
                .collect();
            let name = current.insert(name.to_str_lossy().trim_start_matches("public.").to_owned());
            tables.insert(
                name.clone(),
                Table {
                    columns,
                    rows: Vec::new(),
                },
            );
        }
    }
    tables
}

impl Postgres {
    /// The database itself may be gone, or about to be renamed.
    fn session(&self) -> Result<Session> {
        Session::open(&self.0, "postgres")
            .or_else(|error| Session::open(&self.0, "template1").or(Err(error)))
    }

    fn about_it(&self, query: &str) -> String {
        query.replace("$name", &escape_literal(&self.0.name))
    }

    /// A tool of another major version may refuse the server, or write what that cannot read.
    fn tool(session: &Session, name: &str, version: &str) -> Result<PathBuf> {
        let beside = process::program(session.connection.server.pid)
            .map(|server| server.with_file_name(name));
        let usual = ["/usr/lib/postgresql/{}/bin", "/usr/pgsql-{}/bin"]
            .map(|folder| Path::new(&folder.replace("{}", version)).join(name));
        if let Some(tool) = beside
            .into_iter()
            .chain(usual)
            .find(|tool| programs::is_executable(tool))
        {
            return Ok(tool);
        }
        let mut command = programs::command(name)?;
        let tool = PathBuf::from(command.arg("--version").get_program());
        let said = child::answer(command, None, DUMP_TIME)?;
        ensure!(
            said.contains_str(format!(") {version}.")),
            "there is no `{name}` of the server's version, {version}"
        );
        Ok(tool)
    }

    fn run(
        &self,
        mut command: Command,
        database: &str,
        input: Option<Vec<u8>>,
        patience: Duration,
    ) -> Result<Vec<u8>> {
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(name);
        }
        match &self.0.endpoint {
            Endpoint::Tcp { host, port } => {
                command.env("PGHOST", host).env("PGPORT", port.to_string())
            }
            Endpoint::Socket(socket) => command
                .env("PGHOST", socket.0.with_file_name(""))
                .env("PGPORT", socket.0.extension().unwrap_or_default()),
        };
        let password = settings::password_of(&self.0)
            .unwrap_or_default()
            .replace('\\', "\\\\")
            .replace(':', "\\:");
        let passwords = private_file(&format!("*:*:*:*:{password}\n"))?;
        command
            .env("PGUSER", &self.0.user)
            .env("PGDATABASE", database)
            .env("PGPASSFILE", passwords.path());
        command.env("PGSSLMODE", "disable").arg("--no-password");
        Ok(child::answer(command, input, patience)?)
    }

    /// Makes a database of this name from a copy.
    fn load(&self, session: &mut Session, dump: &[u8], name: &str) -> Result<()> {
        let creation = dump
            .lines()
            .next()
            .and_then(|row| row.strip_prefix(b"-- "))
            .context("its copy is damaged")?;
        let version = session
            .column("SELECT current_setting('server_version_num')::int / 10000")?
            .concat();
        let psql = Self::tool(session, "psql", &version)?;
        let run = |database: &str, options: &[&str], script: Vec<u8>| {
            let mut command = Command::new(&psql);
            command
                .args([
                    "-X",
                    "-q",
                    "-v",
                    "ON_ERROR_STOP=1",
                    "-v",
                    &format!("db={name}"),
                    "-f",
                    "-",
                ])
                .args(options);
            self.run(command, database, Some(script), RESTORE_TIME)
        };
        run(
            &session.column("SELECT current_database()")?.concat(),
            &[],
            creation.into(),
        )?;
        let script = dump.replacen(
            RESTRICTED,
            format!("\\restrict {}{}", new_id(), new_id()),
            1,
        );
        if let Err(error) = run(name, &["--single-transaction"], script) {
            session
                .query(&format!("DROP DATABASE {}", escape_identifier(name)))
                .or_log();
            return Err(error);
        }
        Ok(())
    }

    /// Renames the database aside, and `successor` into its place. A development server's pool connects again by itself.
    fn swap(&self, session: &mut Session, successor: Option<&str>, aside: &str) -> Result<()> {
        let live = escape_identifier(&self.0.name);
        let mut renames = format!("ALTER DATABASE {live} RENAME TO {aside};");
        renames.extend(successor.map(|name| {
            format!(
                "ALTER DATABASE {} RENAME TO {live}",
                escape_identifier(name)
            )
        }));
        session.query(&format!("ALTER DATABASE {live} ALLOW_CONNECTIONS false"))?;
        let ended = session.query(&self.about_it("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $name AND backend_type = 'client backend'"));
        if let Err(error) = ended.and_then(|_| session.query(&renames)) {
            session
                .query(&format!("ALTER DATABASE {live} ALLOW_CONNECTIONS true"))
                .or_log();
            return Err(error);
        }
        Ok(())
    }
}

impl Kind for Postgres {
    fn name(&self) -> String {
        format!("the database {}", self.0.name)
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        let mut session = self.session()?;
        let found = session.query(&self.about_it(CREATION))?;
        let Some([Some(creation), Some(bytes), Some(version)]) = found.first().map(Vec::as_slice)
        else {
            return Ok(Snapshot::default());
        };
        ensure!(
            bytes.parse::<u64>()? <= MOST_BYTES,
            "it is larger than {}",
            size(MOST_BYTES)
        );
        let mut command = Command::new(Self::tool(&session, "pg_dump", version)?);
        command.args(["--lock-wait-timeout=2000", "--encoding=UTF8"]);
        let dump = self.run(command, &self.0.name, None, DUMP_TIME)?;
        let mut copy = format!("-- {}\n", creation.replace('\n', " ")).into_bytes();
        copy.reserve(dump.len());
        for (row, is_data) in rows_of(&dump) {
            if !is_data && row.starts_with(b"\\restrict ") {
                copy.extend(format!("{RESTRICTED}\n").as_bytes());
            } else if is_data || !row.starts_with(b"\\unrestrict ") {
                copy.extend_from_slice(row);
            }
        }
        copy.extend(
            session
                .column(&self.about_it(PROPERTIES))?
                .join("\n")
                .as_bytes(),
        );
        Snapshot::of_bytes(&copy, put)
    }

    fn restore(&self, change: Change) -> Result<()> {
        let mut session = self.session()?;
        let tag = new_id();
        let successor = change
            .before
            .exists()
            .then(|| self.0.spare_name("new", &tag));
        if let Some(name) = &successor {
            self.load(&mut session, &change.before.bytes(change.content)?, name)?;
        }
        let aside = escape_identifier(&self.0.spare_name("old", &tag));
        let is_there = !session
            .query(&self.about_it("SELECT FROM pg_database WHERE datname = $name"))?
            .is_empty();
        let swapped = match &successor {
            _ if is_there => self.swap(&mut session, successor.as_deref(), &aside),
            Some(name) => session
                .query(&format!(
                    "ALTER DATABASE {} RENAME TO {}",
                    escape_identifier(name),
                    escape_identifier(&self.0.name)
                ))
                .map(drop),
            None => Ok(()),
        };
        // What the swap has put aside was kept just before. If the swap failed, the new database goes instead.
        let spare = if swapped.is_ok() {
            Some(aside)
        } else {
            successor.as_deref().map(escape_identifier)
        };
        if let Some(spare) = spare {
            session
                .query(&format!("DROP DATABASE IF EXISTS {spare}"))
                .or_log();
        }
        swapped
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::GoAlongside
    }

    fn restore_alongside(&self, change: Change, tag: &str) -> Result<String> {
        let name = self.0.spare_name("restored", tag);
        self.load(
            &mut self.session()?,
            &change.before.bytes(change.content)?,
            &name,
        )?;
        Ok(format!("the database {name}"))
    }

    fn loss(&self, change: Change, theirs: Option<&Snapshot>) -> Result<Option<String>> {
        rows::loss(&self.name(), change, theirs, tables)
    }
}

impl Server for Postgres {
    fn probe(&self) -> Result<Probe> {
        let mut session = self.session()?;
        let row = session
            .query(&self.about_it(MARKS))?
            .pop()
            .unwrap_or_default();
        let [port, Some(server), Some(wide), narrow] = <[_; 4]>::try_from(row)
            .ok()
            .context("the server gives no marks")?
        else {
            anyhow::bail!("the server gives no marks");
        };
        ensure!(
            port == session.connection.client_port.map(|port| port.to_string()),
            "the server is reached through a relay"
        );
        Ok(Probe {
            server,
            wide,
            narrow,
        })
    }

    fn obstacle(&self, dump: &[u8]) -> Result<Option<String>> {
        let mut owners = BTreeSet::new();
        let mut extensions = BTreeSet::new();
        for row in rows_of(dump)
            .filter(|(_, is_data)| !is_data)
            .map(|(row, _)| row.to_str_lossy())
        {
            if row.starts_with("CREATE FOREIGN TABLE") || row.starts_with("CREATE SUBSCRIPTION") {
                return Ok(Some("some of its tables are another server's".into()));
            }
            owners.extend(
                row.rsplit_once(" OWNER TO ")
                    .map(|(_, owner)| escape_literal(owner.trim_end().trim_end_matches(';'))),
            );
            extensions.extend(
                row.strip_prefix("CREATE EXTENSION IF NOT EXISTS ")
                    .and_then(|rest| rest.split(' ').next())
                    .map(escape_literal),
            );
        }
        let array =
            |names: BTreeSet<String>| format!("ARRAY[{}]::text[]", Vec::from_iter(names).join(","));
        let query = self
            .about_it(OBSTACLES)
            .replace("$owners", &array(owners))
            .replace("$extensions", &array(extensions));
        Ok(self.session()?.column(&query)?.pop())
    }
}
