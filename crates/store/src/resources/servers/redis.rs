//! All the keys of a Redis server. A copy has a row `DATABASE KEY EXPIRY VALUE` for each, with key and value in hex.
//!
//! The value is what `DUMP` gives. A restore goes key by key and spares later keys, so it is a true merge.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_host::clock;
use serde::{Deserialize, Serialize};

use super::endpoint::Stream;
use super::{DUMP_TIME, Engine, Login, settings};
use crate::content::Content;
use crate::resources::{AfterLaterWork, Change, Kind, Put, Snapshot};

const MOST_BYTES: u64 = 64 << 20;
const BATCH: usize = 500;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Redis(pub Login);

/// By database and key: when it expires or else 0, and its value.
type Keys = BTreeMap<(String, Vec<u8>), (u64, Vec<u8>)>;

struct Session(BufReader<Box<dyn Stream>>);

impl Session {
    fn open(login: &Login) -> Result<Self> {
        let mut session = Self(BufReader::new(
            login.endpoint.connect(Engine::Redis)?.stream,
        ));
        if let Some(password) = settings::password_of(login) {
            let user = (!login.user.is_empty()).then_some(login.user.as_bytes());
            session.ask(
                &[&b"AUTH"[..]]
                    .into_iter()
                    .chain(user)
                    .chain([password.as_bytes()])
                    .collect::<Vec<_>>(),
            )?;
        }
        Ok(session)
    }

    fn send(&mut self, words: &[&[u8]]) -> Result<()> {
        let mut text = format!("*{}\r\n", words.len()).into_bytes();
        for word in words {
            text.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        Ok(self.0.get_mut().write_all(&text)?)
    }

    /// All the strings and numbers in one reply, however they are nested.
    fn receive(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut row = String::new();
        self.0.read_line(&mut row)?;
        let (kind, rest) = row
            .trim_end()
            .split_at_checked(1)
            .context("the server has closed the connection")?;
        match (kind, rest.parse::<u64>()) {
            ("-", _) => bail!("{rest}"),
            ("$", Ok(length)) => {
                let mut bytes = Vec::new();
                self.0.by_ref().take(length + 2).read_to_end(&mut bytes)?;
                bytes.truncate(length as usize);
                Ok(vec![bytes])
            }
            ("*", Ok(count)) => Ok((0..count)
                .map(|_| self.receive())
                .collect::<Result<Vec<_>>>()?
                .concat()),
            ("$" | "*", Err(_)) => Ok(Vec::new()),
            _ => Ok(vec![rest.into()]),
        }
    }

    fn ask(&mut self, words: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        self.send(words)?;
        self.receive()
    }

    fn keys(&mut self) -> Result<Keys> {
        let info = self.ask(&[b"INFO"])?.concat().to_str_lossy().into_owned();
        let field = |name: &str| {
            info.lines()
                .find_map(|row| row.strip_prefix(name)?.strip_prefix(':'))
        };
        let is_alone = field("role") == Some("master")
            && field("connected_slaves") == Some("0")
            && field("cluster_enabled") != Some("1");
        ensure!(is_alone, "its server replicates, as one in production does");
        ensure!(
            field("used_memory").and_then(|bytes| bytes.parse().ok()) <= Some(MOST_BYTES),
            "it is larger than {}",
            size(MOST_BYTES)
        );
        let deadline = Instant::now() + DUMP_TIME;
        let mut keys = Keys::new();
        for (database, _) in info
            .lines()
            .filter_map(|row| row.strip_prefix("db")?.split_once(":keys="))
        {
            self.ask(&[b"SELECT", database.as_bytes()])?;
            let mut cursor = b"0".to_vec();
            loop {
                ensure!(Instant::now() < deadline, "it has too many keys");
                let mut names = self
                    .ask(&[b"SCAN", &cursor, b"COUNT", BATCH.to_string().as_bytes()])?
                    .into_iter();
                cursor = names.next().context("the server lists no keys")?;
                self.fetch(database, names.collect(), &mut keys)?;
                if cursor == b"0" {
                    break;
                }
            }
        }
        Ok(keys)
    }

    fn fetch(&mut self, database: &str, names: Vec<Vec<u8>>, keys: &mut Keys) -> Result<()> {
        for name in &names {
            self.send(&[b"PEXPIRETIME", name])?;
            self.send(&[b"DUMP", name])?;
        }
        for name in names {
            let expiry = self.receive()?.concat().to_str_lossy().parse().unwrap_or(0);
            // It may have expired meanwhile.
            if let Some(value) = self.receive()?.pop() {
                keys.insert((database.into(), name), (expiry, value));
            }
        }
        Ok(())
    }
}

fn keys_of(snapshot: Option<&Snapshot>, content: &Content) -> Result<Keys> {
    let bytes = snapshot
        .map(|snapshot| snapshot.bytes(content))
        .transpose()?
        .unwrap_or_default();
    let key = |row: &[u8]| {
        let [database, name, expiry, value] = row.to_str().ok()?.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((
            (database.into(), hex::decode(name).ok()?),
            (expiry.parse().ok()?, hex::decode(value).ok()?),
        ))
    };
    ByteSlice::lines(&*bytes)
        .map(key)
        .collect::<Option<_>>()
        .context("its copy is damaged")
}

impl Kind for Redis {
    fn name(&self) -> String {
        format!("the keys of Redis at {}", self.0.endpoint)
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        let row = |((database, name), (expiry, value))| {
            format!(
                "{database} {} {expiry} {}\n",
                hex::encode::<Vec<u8>>(name),
                hex::encode::<Vec<u8>>(value)
            )
        };
        let rows: String = Session::open(&self.0)?
            .keys()?
            .into_iter()
            .map(row)
            .collect();
        Snapshot::of_bytes(rows.as_bytes(), put)
    }

    fn restore(&self, change: Change) -> Result<()> {
        let mut session = Session::open(&self.0)?;
        let now = session.keys()?;
        let before = keys_of(Some(change.before), change.content)?;
        let after = keys_of(change.after, change.content)?;
        let mut selected = None;
        for key @ (database, name) in before
            .keys()
            .chain(after.keys().filter(|key| !before.contains_key(*key)))
        {
            if now.get(key) != after.get(key) || now.get(key) == before.get(key) {
                continue;
            }
            if selected.replace(database) != Some(database) {
                session.ask(&[b"SELECT", database.as_bytes()])?;
            }
            match before.get(key) {
                Some((expiry, value)) => session.ask(&[
                    b"RESTORE",
                    name,
                    expiry.to_string().as_bytes(),
                    value,
                    b"REPLACE",
                    b"ABSTTL",
                ])?,
                None => session.ask(&[b"DEL", name])?,
            };
        }
        Ok(())
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::Merge
    }

    /// A key that was going to expire is a cache's.
    fn loss(&self, change: Change, _: Option<&Snapshot>) -> Result<Option<String>> {
        let after = keys_of(change.after, change.content)?;
        let before = keys_of(Some(change.before), change.content)?;
        let count = before
            .iter()
            .filter(|(key, (expiry, _))| *expiry == 0 && !after.contains_key(*key))
            .count();
        Ok((count > 0).then(|| {
            format!(
                "{} of Redis at {} {}",
                plural(count, "key"),
                self.0.endpoint,
                if count == 1 { "is" } else { "are" }
            )
        }))
    }

    fn text(&self, snapshot: &Snapshot, content: &Content) -> Result<Vec<u8>> {
        let lasts = |expiry: u64| {
            if expiry == 0 {
                String::new()
            } else {
                format!(", until {}", clock::iso(expiry).unwrap_or_default())
            }
        };
        let row = |((database, name), (expiry, value)): ((String, Vec<u8>), (u64, Vec<u8>))| {
            format!(
                "{database} {} ({}{})\n",
                name.as_bstr(),
                size(value.len() as u64),
                lasts(expiry)
            )
            .into_bytes()
        };
        Ok(keys_of(Some(snapshot), content)?
            .into_iter()
            .flat_map(row)
            .collect())
    }
}
