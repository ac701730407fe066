//! Changing a settings file, with a receipt so that `uninstall` can give back the very bytes that were there.

use crate::guard::presence::receipt_file;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_host::files;
use reprieve_store::digest;
use serde::{Deserialize, Serialize};

use crate::report::say;

#[derive(Serialize, Deserialize)]
struct Receipt {
    /// `None` if we made the file.
    original: Option<String>,
    written: String,
    /// The highest folder that we made for it.
    made: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Write,
    /// Print each change instead.
    Show,
    /// Only see whether it could be made.
    Check,
}

pub struct Editor<'a> {
    pub places: &'a Places,
    pub mode: Mode,
}

pub fn read(file: &Path) -> Result<Option<String>> {
    match fs::read(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => Ok(Some(
            String::from_utf8(read?)
                .ok()
                .context("it is not UTF-8 text")?,
        )),
    }
}

impl Editor<'_> {
    /// The receipt, if the file is still as we left it.
    fn receipt(&self, file: &Path, text: Option<&str>) -> Option<Receipt> {
        let receipt: Receipt =
            serde_json::from_slice(&fs::read(receipt_file(self.places, file)).ok()?).ok()?;
        (receipt.written == digest(&[text?.as_bytes()])).then_some(receipt)
    }

    fn issue(&self, file: &Path, receipt: &Receipt) -> Result<()> {
        let path = receipt_file(self.places, file);
        let text = serde_json::to_vec(receipt)?;
        // Without it `uninstall` still takes out what is ours.
        let _ = files::private_folder(&path.with_file_name(""))
            .and_then(|()| files::replace(&path, &text));
        Ok(())
    }

    fn show(&self, file: &Path, old: &str, new: &str) {
        let name = self.places.show(file);
        let diff = similar::TextDiff::from_lines(old, new)
            .unified_diff()
            .header(&name, &name)
            .to_string();
        diff.lines()
            .for_each(|line| say!("{}", printable(&line.replace('\t', "    "))));
    }

    /// Returns the new text, and whether it differs.
    pub fn add(
        &self,
        file: &Path,
        change: impl FnOnce(&str) -> Result<String>,
    ) -> Result<(String, bool)> {
        let attempt = || -> Result<_> {
            let old = read(file)?;
            let new = change(old.as_deref().unwrap_or_default())?;
            let differs = old.as_deref().unwrap_or_default() != new;
            if differs && self.mode != Mode::Write {
                self.show(file, old.as_deref().unwrap_or_default(), &new);
            } else if differs {
                let made = file
                    .ancestors()
                    .skip(1)
                    .take_while(|folder| !folder.exists())
                    .last()
                    .map(Path::to_path_buf);
                let is_first = !receipt_file(self.places, file).exists()
                    && !old.as_ref().is_some_and(|old| old.contains("reprieve"));
                let receipt = self
                    .receipt(file, old.as_deref())
                    .or(is_first.then(|| Receipt {
                        original: old.clone(),
                        written: String::new(),
                        made,
                    }));
                fs::create_dir_all(file.parent().unwrap_or(file))?;
                files::write_atomically(file, new.as_bytes())?;
                if let Some(receipt) = receipt {
                    self.issue(
                        file,
                        &Receipt {
                            written: digest(&[new.as_bytes()]),
                            ..receipt
                        },
                    )?;
                }
            }
            // Even a receipt that can give nothing back says that the hook should be there.
            if self.mode == Mode::Write && !receipt_file(self.places, file).exists() {
                self.issue(
                    file,
                    &Receipt {
                        original: None,
                        written: String::new(),
                        made: None,
                    },
                )?;
            }
            Ok((new, differs))
        };
        attempt().with_context(|| format!("{} was left alone", self.places.show(file)))
    }

    /// `change` gives the text without what we added, or `None` if nothing else is in it. Says whether anything was there.
    /// With `is_last`, this takes out the last of our additions, so that the receipt can be used.
    pub fn remove(
        &self,
        file: &Path,
        is_last: bool,
        change: impl FnOnce(&str) -> Result<Option<String>>,
    ) -> Result<bool> {
        let attempt = || -> Result<_> {
            let Some(old) = read(file)? else {
                return Ok(false);
            };
            let receipt = if is_last {
                self.receipt(file, Some(&old))
            } else {
                None
            };
            let new = receipt
                .as_ref()
                .map_or_else(|| change(&old), |receipt| Ok(receipt.original.clone()))?;
            if new.as_ref() == Some(&old) {
                return Ok(false);
            }
            match &new {
                _ if self.mode == Mode::Show => {
                    self.show(file, &old, new.as_deref().unwrap_or_default())
                }
                _ if self.mode == Mode::Check => {
                    reprieve_host::platform::may_write(&file.canonicalize()?.with_file_name(""))
                        .context("its folder cannot be written")?
                }
                Some(new) => files::write_atomically(file, new.as_bytes())?,
                None => {
                    fs::remove_file(file.canonicalize()?)?;
                    let made = receipt
                        .and_then(|receipt| receipt.made)
                        .unwrap_or_else(|| file.into());
                    file.ancestors()
                        .skip(1)
                        .take_while(|folder| {
                            folder.starts_with(&made) && fs::remove_dir(folder).is_ok()
                        })
                        .for_each(drop);
                }
            }
            Ok(true)
        };
        let removed =
            attempt().with_context(|| format!("{} was left alone", self.places.show(file)))?;
        if self.mode == Mode::Write {
            files::remove(&receipt_file(self.places, file))?;
        }
        Ok(removed)
    }
}
