//! A MariaDB or MySQL database. Its copy is a comment with its character set, and then what the dump tool gives.
//!
//! Such a database cannot be renamed, so a restore is not atomic. The copy is first proved in a scratch database.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use reprieve_core::report::text::size;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{child, programs};
use serde::{Deserialize, Serialize};

use super::rows::{self, Tables};
use super::{
    DUMP_TIME, Endpoint, Engine, Login, MOST_BYTES, Probe, RESTORE_TIME, Server, private_file,
    settings,
};
use crate::ids::new_id;
use crate::resources::{AfterLaterWork, Change, Kind, Put, Snapshot};

pub const CLIENTS: [&str; 2] = ["mariadb", "mysql"];
const DUMPERS: [&str; 2] = ["mariadb-dump", "mysqldump"];

/// The binary log is off by default, and the tables' times count whole seconds. These counters miss nothing.
const COUNTERS: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Handler_write', 'Handler_update', 'Handler_delete') \
    OR Variable_name REGEXP '^Com_(drop|truncate|alter|create|rename)'";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mariadb(pub Login);

pub fn installed(names: [&str; 2]) -> std::io::Result<Command> {
    programs::command(names[0]).or_else(|_| programs::command(names[1]))
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn tables(dump: &[u8]) -> Tables<'_> {
    let mut tables = Tables::new();
    let mut creating = None;
    let name = |text: &[u8]| {
        text.split_str("`")
            .next()
            .unwrap_or_default()
            .to_str_lossy()
            .into_owned()
    };
    for row in dump.lines() {
        if let Some(rest) = row.strip_prefix(b"CREATE TABLE `") {
            creating = Some(name(rest));
        } else if let Some((table, rest)) = creating.as_ref().zip(row.strip_prefix(b"  `")) {
            tables
                .entry(table.clone())
                .or_default()
                .columns
                .extend(rest.split_str("`").next());
        } else if let Some((table, values)) = row
            .strip_prefix(b"INSERT INTO `")
            .and_then(|rest| rest.split_once_str(" VALUES ("))
        {
            tables
                .entry(name(table))
                .or_default()
                .rows
                .push((values.split_str(",").next().unwrap_or(values), values));
        }
    }
    tables
}

impl Mariadb {
    fn run(
        &self,
        tools: [&str; 2],
        args: &[&str],
        input: Option<Vec<u8>>,
        patience: Duration,
    ) -> Result<Vec<u8>> {
        self.0.ensure_local()?;
        let mut command = installed(tools)?;
        let escaped = |password: String| {
            format!(
                "password=\"{}\"\n",
                password.replace('\\', "\\\\").replace('"', "\\\"")
            )
        };
        let options = private_file(&format!(
            "[client]\n{}",
            settings::password_of(&self.0)
                .map(escaped)
                .unwrap_or_default()
        ))?;
        command
            .arg(format!(
                "--defaults-extra-file={}",
                options.path().display()
            ))
            .arg(format!("--user={}", self.0.user));
        match &self.0.endpoint {
            Endpoint::Tcp { host, port } => command.args([
                "--protocol=tcp".into(),
                format!("--host={host}"),
                format!("--port={port}"),
            ]),
            Endpoint::Socket(socket) => command.args([
                "--protocol=socket".into(),
                "--host=localhost".into(),
                format!("--socket={}", socket.0.display()),
            ]),
        };
        command.arg("--default-character-set=utf8mb4").args(args);
        Ok(child::answer(command, input, patience)?)
    }

    fn query(&self, text: &str) -> Result<String> {
        let name = format!("CONVERT(x'{}' USING utf8mb4)", hex::encode(&self.0.name));
        let output = self.run(
            CLIENTS,
            &["--batch", "--skip-column-names"],
            Some(text.replace("$name", &name).into()),
            DUMP_TIME,
        )?;
        Ok(output.to_str_lossy().trim_end().into())
    }

    /// Makes a database of this name from a copy, in place of any that has the name.
    fn load(&self, dump: &[u8], name: &str) -> Result<()> {
        let name = identifier(name);
        let mut script = format!("DROP DATABASE IF EXISTS {name};\n").into_bytes();
        if let Some((characters, rest)) = dump
            .strip_prefix(b"-- ")
            .and_then(|dump| dump.split_once_str("\n"))
        {
            script.extend(
                format!(
                    "CREATE DATABASE {name} {};\nUSE {name};\nSET autocommit = 0;\n",
                    characters.to_str_lossy()
                )
                .as_bytes(),
            );
            script.extend([rest, b"\nCOMMIT;\n"].concat());
        }
        self.run(
            CLIENTS,
            &["--batch", "--comments"],
            Some(script),
            RESTORE_TIME,
        )
        .map(drop)
    }
}

impl Kind for Mariadb {
    fn name(&self) -> String {
        format!("the database {}", self.0.name)
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        let found = self.query(
            "SELECT concat('CHARACTER SET ', default_character_set_name, ' COLLATE ', default_collation_name), \
             (SELECT coalesce(sum(data_length), 0) FROM information_schema.tables WHERE table_schema = $name) \
             FROM information_schema.schemata WHERE schema_name = $name",
        )?;
        let Some((characters, bytes)) = found.split_once('\t') else {
            return Ok(Snapshot::default());
        };
        ensure!(
            bytes.parse::<u64>()? <= MOST_BYTES,
            "it is larger than {}",
            size(MOST_BYTES)
        );
        let options = [
            "--single-transaction",
            "--routines",
            "--events",
            "--hex-blob",
            "--skip-comments",
            "--skip-extended-insert",
            "--no-tablespaces",
            "--",
            &self.0.name,
        ];
        let dump = self.run(DUMPERS, &options, None, DUMP_TIME)?;
        Snapshot::of_bytes(
            &[format!("-- {characters}\n").as_bytes(), &dump].concat(),
            put,
        )
    }

    fn restore(&self, change: Change) -> Result<()> {
        let dump = change.before.bytes(change.content)?;
        let scratch = self.0.spare_name("proof", &new_id());
        let proved = self.load(&dump, &scratch);
        self.load(b"", &scratch).or_log();
        proved.context("its copy does not load")?;
        self.load(&dump, &self.0.name)
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::GoAlongside
    }

    fn restore_alongside(&self, change: Change, tag: &str) -> Result<String> {
        let name = self.0.spare_name("restored", tag);
        self.load(&change.before.bytes(change.content)?, &name)?;
        Ok(format!("the database {name}"))
    }

    fn loss(&self, change: Change, theirs: Option<&Snapshot>) -> Result<Option<String>> {
        rows::loss(&self.name(), change, theirs, tables)
    }
}

impl Server for Mariadb {
    fn probe(&self) -> Result<Probe> {
        let process = self.0.endpoint.connect(Engine::Mariadb)?.server;
        let said = self.query(&format!("SELECT @@datadir; {COUNTERS}"))?;
        let (server, counters) = said.split_once('\n').context("the server gives no marks")?;
        let wide = format!(
            "{} {}",
            process.key(),
            crate::ids::digest(&[counters.as_bytes()])
        );
        Ok(Probe {
            server: server.into(),
            wide,
            narrow: None,
        })
    }

    fn obstacle(&self, dump: &[u8]) -> Result<Option<String>> {
        let grants = self.query("SHOW GRANTS")?;
        let has_all = grants.lines().any(|grant| {
            grant.contains(" ON *.* ")
                && (grant.contains("ALL PRIVILEGES")
                    || grant.contains("SUPER") && grant.contains("CREATE, DROP"))
        });
        let strangers = "SELECT count(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%' \
            OR host <> '' AND host NOT REGEXP '^(localhost|127[.]|::1)'";
        Ok(if !has_all {
            Some(format!(
                "the user {} may not create all that it holds",
                self.0.user
            ))
        } else if ["ENGINE=FEDERATED", "ENGINE=CONNECT", "ENGINE=SPIDER"]
            .iter()
            .any(|engine| dump.contains_str(engine))
        {
            Some("some of its tables are another server's".into())
        } else if self.query(strangers)? != "0" {
            Some("other machines use its server".into())
        } else {
            None
        })
    }
}
