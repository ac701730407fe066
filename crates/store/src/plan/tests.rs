//! The planner against a present that is a map in memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::*;
use crate::content::Hash;
use crate::record::Observed;
use crate::version::Version;

const FILE: u32 = 0o100_644;

#[derive(Default)]
struct Memory {
    files: BTreeMap<PathBuf, Vec<u8>>,
    kept: RefCell<HashMap<Hash, Vec<u8>>>,
    in_use: Vec<PathBuf>,
}

impl Present for Memory {
    fn mark_of(&self, _: &crate::resources::Resource) -> anyhow::Result<String> {
        anyhow::bail!("there are only files")
    }

    fn at(&self, path: &Path) -> io::Result<Thing> {
        let is_there = path == Path::new("/") || self.files.contains_key(path);
        Ok(if is_there {
            Thing::OnDisk(path.into(), false)
        } else {
            Thing::Absent
        })
    }
    fn names_in(&self, _: &Path) -> io::Result<Vec<OsString>> {
        Ok(self
            .files
            .keys()
            .filter_map(|path| path.file_name())
            .map(Into::into)
            .collect())
    }
    fn leads_to_folder(&self, path: &Path) -> bool {
        path == Path::new("/")
    }
    fn outline(&self, thing: &Thing) -> io::Result<Option<Version>> {
        let size = self.bytes(thing, u64::MAX).map(|bytes| bytes.len() as u64);
        Ok(size.map(|size| Version {
            mode: FILE,
            size,
            ..Version::default()
        }))
    }
    fn are_same(&self, one: &Thing, other: &Thing) -> bool {
        self.bytes(one, u64::MAX) == self.bytes(other, u64::MAX)
    }
    fn bytes(&self, thing: &Thing, _: u64) -> Option<Vec<u8>> {
        match thing {
            Thing::OnDisk(path, _) => self.files.get(path).cloned(),
            Thing::Stored(version, _) => self.kept.borrow().get(&version.content?).cloned(),
            Thing::Merged(bytes, _) => Some(bytes.clone()),
            Thing::Absent | Thing::FromIndex => None,
        }
    }
    fn before(&self, item: &Item, _: &Path) -> Option<Thing> {
        Some(item.saved.map_or(Thing::Absent, |saved| {
            Thing::Stored(saved, item.content.clone())
        }))
    }
    fn is_in_trash(&self, _: &Item) -> bool {
        false
    }
    fn summary(&self, _: &Path) -> Option<String> {
        None
    }
    fn user_of(&self, path: &Path) -> Option<String> {
        self.in_use
            .iter()
            .any(|own| own == path)
            .then(|| "server".into())
    }
    fn has_rows(&self, _: &Thing) -> Option<bool> {
        None
    }
    fn is_ignored(&self, _: &Path) -> bool {
        false
    }
    fn is_in_index(&self, _: &Path) -> bool {
        false
    }
    fn git(&self) -> &dyn Repositories {
        unreachable!("these changes are to files alone")
    }
}

impl Memory {
    fn holding(path: &str, text: &str) -> Self {
        Self {
            files: [(path.into(), text.into())].into(),
            ..Self::default()
        }
    }

    fn version(&self, text: &str) -> Version {
        let hash = Hash::of_stream(text.as_bytes()).unwrap();
        self.kept.borrow_mut().insert(hash, text.into());
        Version {
            mode: FILE,
            size: text.len() as u64,
            content: Some(hash),
            ..Version::default()
        }
    }

    fn change(&self, seq: u64, path: &str, before: Option<&str>, after: Option<&str>) -> Item {
        Item {
            seq,
            saved: before.map(|text| self.version(text)),
            origin: Origin::Seen,
            ..Item::new(
                path.as_ref(),
                "",
                after.map(|text| self.version(text)).into(),
            )
        }
    }

    /// The files afterwards, as `name=text`.
    fn after(&self, plan: &Plan) -> Vec<String> {
        let mut files = self.files.clone();
        for (path, thing) in &plan.wanted {
            match self.bytes(thing, u64::MAX) {
                Some(bytes) => files.insert(path.clone(), bytes),
                None => files.remove(path),
            };
        }
        files
            .iter()
            .map(|(path, bytes)| format!("{}={}", path.display(), String::from_utf8_lossy(bytes)))
            .collect()
    }
}

fn line(id: &str, items: impl IntoIterator<Item = Item>) -> Entry {
    Entry {
        line: Line {
            id: id.into(),
            ..Line::default()
        },
        saved: items.into_iter().map(SavedItem::File).collect(),
        ..Entry::default()
    }
}

#[test]
fn an_undo_goes_by_what_is_there_now() {
    let cases: [(&str, &[&str]); 4] = [
        ("new", &["/a=old"]),
        ("old", &["/a=old"]),
        ("", &["/a=old"]),
        ("later", &["/a=later", "/a.restored-x=old"]),
    ];
    for (now, expected) in cases {
        let present = Memory::holding("/a", now);
        let plan = Planner::new(&present).undo(&[line(
            "x",
            [present.change(1, "/a", Some("old"), Some("new"))],
        )]);
        assert_eq!(present.after(&plan), expected, "{now}");
    }
}

#[test]
fn later_work_elsewhere_in_a_text_stays() {
    let present = Memory::holding("/a", "agent\n2\n3\n4\nperson\n");
    let change = present.change(
        1,
        "/a",
        Some("1\n2\n3\n4\n5\n"),
        Some("agent\n2\n3\n4\n5\n"),
    );
    let plan = Planner::new(&present).undo(&[line("x", [change])]);
    assert_eq!(present.after(&plan), ["/a=1\n2\n3\n4\nperson\n"]);
}

#[test]
fn where_nobody_saw_what_was_left_nothing_is_replaced() {
    let present = Memory::holding("/a", "new");
    let change = Item {
        left: Observed::Unknown,
        ..present.change(1, "/a", Some("old"), None)
    };
    let plan = Planner::new(&present).undo(&[line("x", [change])]);
    assert_eq!(present.after(&plan), ["/a=new", "/a.restored-x=old"]);
}

#[test]
fn a_file_does_not_displace_a_folder_that_only_its_files_bring_back() {
    let present = Memory::default();
    let entries = [
        line("y", [present.change(2, "/a/b", Some("second"), None)]),
        line("x", [present.change(1, "/a", Some("first"), None)]),
    ];
    let plan = Planner::new(&present).undo(&entries);
    assert_eq!(present.after(&plan), ["/a/b=second", "/a.restored-x=first"]);
}

#[test]
fn a_file_that_a_program_has_open_stays() {
    let present = Memory {
        in_use: vec!["/a".into()],
        ..Memory::holding("/a", "new")
    };
    let plan = Planner::new(&present).undo(&[line(
        "x",
        [present.change(1, "/a", Some("old"), Some("new"))],
    )]);
    assert_eq!(
        plan.steps,
        [Step::Alongside(
            "/a".into(),
            "/a.restored-x".into(),
            Reason::InUse("server".into())
        )]
    );
}

#[test]
fn changes_of_overlapping_lines_go_back_by_their_numbers() {
    let present = Memory::holding("/a", "3");
    let slow = line(
        "slow",
        [
            present.change(1, "/a", Some("0"), Some("1")),
            present.change(3, "/a", Some("2"), Some("3")),
        ],
    );
    let quick = line("quick", [present.change(2, "/a", Some("1"), Some("2"))]);
    for entries in [vec![slow.clone(), quick.clone()], vec![quick, slow]] {
        assert_eq!(
            present.after(&Planner::rewind(&present, entries, &Scope::default())),
            ["/a=0"]
        );
    }
}

#[test]
fn what_is_in_doubt_is_named_and_not_counted_as_mended() {
    let present = Memory::holding("/a", "new");
    let entry = line(
        "x",
        [Item {
            origin: Origin::Overlapped,
            ..present.change(1, "/a", None, Some("new"))
        }],
    );
    let plan = Planner::rewind(&present, vec![entry.clone()], &Scope::default());
    assert_eq!(plan.steps, [Step::Left("/a".into(), Reason::InDoubt)]);
    assert!(plan.lines().is_empty());
    let all = Scope {
        takes_doubtful: true,
        ..Scope::default()
    };
    assert!(
        present
            .after(&Planner::rewind(&present, vec![entry], &all))
            .is_empty()
    );
}

#[test]
fn a_plan_is_narrowed_to_the_hunks_that_are_taken() {
    let middle = "-\n".repeat(10);
    let new = format!("A\n{middle}Z\n");
    let present = Memory::holding("/a", &new);
    let entry = line(
        "x",
        [present.change(1, "/a", Some(&format!("a\n{middle}z\n")), Some(&new))],
    );
    let mut plan = Planner::rewind(&present, vec![entry], &Scope::default());
    assert_eq!(plan.hunks(&present).len(), 2);
    plan.narrow(&present, &[false, true]);
    assert_eq!(present.after(&plan), [format!("/a=A\n{middle}z\n")]);
    assert!(plan.lines().is_empty());
}
