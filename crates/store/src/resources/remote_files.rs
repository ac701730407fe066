//! Files on another host that an upload may replace. They are fetched and put back through `ssh`, with `sh` and `tar`.
//!
//! A copy has `LENGTH PATH`, a newline and the content for each file that exists, in the order of their paths.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::words::plural;
use reprieve_host::{child, programs};
use serde::{Deserialize, Serialize};

use super::{AfterLaterWork, Change, Kind, Put, Snapshot};
use crate::content::Content;
use crate::version::is_text;

const MOST_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(20);
/// Comes before the archive, since a login script may print something.
const START: &str = "reprieve-archive";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteFiles {
    pub host: String,
    /// For `ssh`, as the upload gave them.
    pub options: Vec<String>,
    /// What the upload named.
    pub destination: String,
    pub paths: Vec<String>,
}

type Files = BTreeMap<String, Vec<u8>>;

fn pack(files: &Files) -> Vec<u8> {
    files
        .iter()
        .flat_map(|(path, bytes)| [format!("{} {path}\n", bytes.len()).as_bytes(), bytes].concat())
        .collect()
}

fn unpack(mut bytes: &[u8]) -> Option<Files> {
    let mut files = Files::new();
    while let Some((heading, rest)) = bytes.split_once_str("\n") {
        let (length, path) = heading.to_str().ok()?.split_once(' ')?;
        let content;
        (content, bytes) = rest.split_at_checked(length.parse().ok()?)?;
        files.insert(path.into(), content.into());
    }
    Some(files)
}

fn files_of(snapshot: &Snapshot, content: &Content) -> Result<Files> {
    unpack(&snapshot.bytes(content)?).context("its copy is damaged")
}

impl RemoteFiles {
    fn run(&self, script: &str, input: Vec<u8>) -> Result<Vec<u8>> {
        let mut ssh = programs::command("ssh")?;
        ssh.args([
            "-o",
            "BatchMode=yes",
            "-o",
            "ConnectTimeout=5",
            "-o",
            "ClearAllForwardings=yes",
            "-T",
        ]);
        ssh.args(&self.options)
            .arg(&self.host)
            .arg(format!("sh -c {}", quote_str(script)));
        Ok(child::answer(ssh, Some(input), PATIENCE)?)
    }

    fn fetch(&self) -> Result<Files> {
        let script = format!(
            "list=$(while IFS= read -r f; do [ ! -f \"$f\" ] || printf '%s\\n' \"$f\"; done); echo {START}; \
             [ -z \"$list\" ] || {{ printf '%s\\n' \"$list\" | tar -chPf - -T - || echo failed; }} | head -c {MOST_BYTES}"
        );
        let output = self.run(
            &script,
            self.paths
                .iter()
                .flat_map(|path| format!("{path}\n").into_bytes())
                .collect(),
        )?;
        let (_, archive) = output
            .split_once_str(&format!("{START}\n"))
            .context("the host runs no `sh`")?;
        ensure!(
            archive.len() < MOST_BYTES,
            "they are larger than {} MB",
            MOST_BYTES >> 20
        );
        ensure!(
            !archive.ends_with(b"failed\n"),
            "`tar` cannot read them there"
        );
        let mut files = Files::new();
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            if let Some(twin) = entry.link_name_bytes() {
                bytes = files
                    .get(&*twin.to_str_lossy())
                    .context("the archive is not whole")?
                    .clone();
            }
            files.insert(entry.path_bytes().to_str_lossy().into(), bytes);
        }
        Ok(files)
    }

    /// Each is written in place, and so keeps its mode and its owner.
    fn send(&self, files: &Files) -> Result<()> {
        let mut archive = tar::Builder::new(Vec::new());
        let mut add = |name: &str, bytes: &[u8]| {
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o600);
            archive.append_data(&mut header, name, bytes)
        };
        let mut steps = String::new();
        for (number, (path, bytes)) in files.iter().enumerate() {
            add(&number.to_string(), bytes)?;
            steps += &format!("cat \"$1/{number}\" >{}\n", quote_str(path));
        }
        add("steps", steps.as_bytes())?;
        let script = "d=$(mktemp -d) || exit; tar -xomf - -C \"$d\" && sh -e \"$d/steps\" \"$d\"; s=$?; rm -r \"$d\"; exit $s";
        self.run(script, archive.into_inner()?).map(drop)
    }
}

impl Kind for RemoteFiles {
    fn name(&self) -> String {
        format!(
            "what an upload replaced in {}:{}",
            self.host, self.destination
        )
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        let files = self.fetch()?;
        if files.is_empty() {
            Ok(Snapshot::default())
        } else {
            Snapshot::of_bytes(&pack(&files), put)
        }
    }

    /// What the upload only added stays.
    fn restore(&self, change: Change) -> Result<()> {
        let left = files_of(change.after.unwrap_or(&Snapshot::default()), change.content)?;
        let now = self.fetch()?;
        let mut wanted = Files::new();
        let mut conflicts = 0;
        for (path, old) in files_of(change.before, change.content)? {
            match now.get(&path) {
                _ if left.get(&path) == Some(&old) => {}
                Some(today) if *today == old => {}
                Some(today) if left.get(&path) != Some(today) => {
                    conflicts += 1;
                    wanted.insert(format!("{path}.restored-{}", &change.before.mark[..8]), old);
                }
                _ => _ = wanted.insert(path, old),
            }
        }
        self.send(&wanted)?;
        ensure!(
            conflicts == 0,
            "{} changed there since, so each old version lies beside its file",
            plural(conflicts, "file")
        );
        Ok(())
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::Merge
    }

    /// Each deployment replaces the last one, and nothing tells that from an edit that was made there.
    fn can_be_lost(&self) -> bool {
        false
    }

    fn text(&self, snapshot: &Snapshot, content: &Content) -> Result<Vec<u8>> {
        let mut files = files_of(snapshot, content)?;
        for bytes in files.values_mut().filter(|bytes| !is_text(bytes)) {
            *bytes = format!("(no text, {})\n", blake3::hash(bytes)).into();
        }
        Ok(pack(&files))
    }
}
