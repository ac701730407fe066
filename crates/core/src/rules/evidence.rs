//! Whether something that is disposable by its name or its place is shown to be so. If not, it is kept quietly.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::pointers::is_credential;
use super::watched::{PathChange, is_log};
use super::{Assessment, Class, Disposal, Expected, Judge, Keep, Target, build_output};
use crate::programs::How;
use crate::syntax::{Call, Route};
use crate::words::among;
use crate::world::{Kind, WorldExt};

const MAX_SPANS_BYTES: usize = 4 << 20;
/// The folders in `~/.cache` that hold only what can be fetched or built again.
const CACHES: &str = "pip pip-tools uv npm yarn pnpm node node-gyp deno bun go-build gopls golangci-lint composer ccache sccache bazel zig \
    ms-playwright puppeteer Cypress electron pre-commit typescript prisma fontconfig thumbnails mesa_shader_cache";

impl Judge<'_> {
    /// Whether it is deleted on the strength of a name or a place alone.
    pub fn lacks_evidence(&self, target: &Target) -> bool {
        let path = &*target.path;
        let is_empty = || {
            target.node.is_none_or(|node| match node.kind {
                Kind::File => node.size == 0,
                Kind::Directory => self.world.list(path, 0).is_ok(),
                _ => true,
            })
        };
        matches!(target.class, Class::Scratch | Class::Regenerable)
            && !target.fresh
            && !self.is_proven_disposable(path)
            && !is_empty()
            && !self.is_made_by_session(path)
    }

    /// For the second moment: has what would be deleted without evidence set aside instead.
    pub fn mark_unproven(&self, found: &mut Assessment) {
        for target in &mut found.targets {
            if target.disposal == Disposal::Delete && self.lacks_evidence(target) {
                target.disposal = Disposal::SetAside;
            }
        }
    }

    /// What to keep quietly before a call runs. Where our own `rm` or `find` runs it, that does so by a rename.
    pub fn spares(&self, call: &Call, found: &Assessment) -> Vec<Keep> {
        let is_ours = found.deferral.is_some()
            || call.route == Route::Guarded
            || self.spelling.shim_catches(call);
        if (found.deletes || found.sweeps) && is_ours {
            return Vec::new();
        }
        let spare = |target: &Target| {
            let is_folder = target.node.is_some_and(|node| node.kind == Kind::Directory);
            let goes = found.deletes || is_folder;
            let expected = if goes {
                Expected::Gone
            } else {
                Expected::Unknown
            };
            Keep::new(target.path.clone(), goes, expected)
        };
        let unproven = found
            .targets
            .iter()
            .filter(|target| self.lacks_evidence(target));
        unproven.map(spare).collect()
    }

    /// For what is disposable by its name or its place: whether there is no reason to keep it, whoever made it.
    pub(super) fn is_proven_disposable(&self, path: &Path) -> bool {
        !self.config.trash || self.is_declared_disposable(path) || self.is_made_by_a_tool(path)
    }

    /// What to keep quietly before a program changes something on unproven ground.
    pub fn spare_for(&self, change: &PathChange) -> Option<Keep> {
        let path = &change.path;
        let node = self.world.stat(path)?;
        let is_worth_it = node.kind == Kind::File
            && node.size > 0
            && !is_log(path)
            && !build_output::has_its_name(&path.file_name()?.to_string_lossy(), false)
            && !self.is_made_by_session(path);
        let expected = if change.how == How::Remove {
            Expected::Gone
        } else {
            Expected::Unknown
        };
        is_worth_it.then(|| Keep::new(path.clone(), change.how != How::Truncate, expected))
    }

    fn is_declared_disposable(&self, path: &Path) -> bool {
        let mut places = self.config.scratch.iter().chain(&self.config.regenerable);
        path.starts_with(self.anchors().home.join(".claude"))
            || places.any(|place| place.covers(path))
    }

    fn is_made_by_a_tool(&self, path: &Path) -> bool {
        let anchors = self.anchors();
        let cache = path.strip_prefix(anchors.home.join(".cache")).ok();
        let is_a_known_cache = cache
            .and_then(|inside| inside.iter().next()?.to_str())
            .is_some_and(|name| among(name, CACHES));
        let mut parts = path.ancestors().take_while(|part| {
            !anchors.project.starts_with(part) && !anchors.home.starts_with(part)
        });
        is_a_known_cache
            || self.evidently_expendable(path).is_some()
            || parts.any(|part| build_output::is_a_tools_work(self.world, part))
                && !self.holds_key(path)
    }

    /// People keep signing keys beside what they build.
    fn holds_key(&self, path: &Path) -> bool {
        is_credential(path)
            || self.world.kind(path) == Some(Kind::Directory)
                && self.holds_file(path, |file| is_credential(file)) == Ok(true)
    }

    pub(super) fn is_born_in_session(&self, path: &Path) -> bool {
        let spans = self.own_times.get_or_init(|| self.read_spans());
        let born = self.world.stat(path).and_then(|node| node.born);
        born.is_some_and(|born| spans.iter().any(|span| span.contains(&born)))
    }

    /// Whether each of its files was last written while one of the session's lines ran, and was made in one.
    pub fn is_made_by_session(&self, path: &Path) -> bool {
        let spans = self.own_times.get_or_init(|| self.read_spans());
        let is_within = |time: u64| spans.iter().rev().any(|span| span.contains(&time));
        let is_anothers = |file: &PathBuf| {
            self.world.stat(file).is_some_and(|node| {
                !node.born.or(node.modified).is_some_and(is_within)
                    || node.modified > node.born && !node.modified.is_some_and(is_within)
            })
        };
        if self.world.kind(path) != Some(Kind::Directory) {
            return !is_anothers(&path.into());
        }
        // A folder that is older than the session need not be walked.
        let born = self.world.stat(path).and_then(|node| node.born);
        !spans.is_empty()
            && born.is_none_or(is_within)
            && self.holds_file(path, is_anothers) == Ok(false)
    }

    fn read_spans(&self) -> Vec<RangeInclusive<u64>> {
        let text = self
            .spans
            .as_ref()
            .and_then(|file| self.world.read(file, MAX_SPANS_BYTES));
        let span = |row: &[u8]| {
            let (from, to) = row.to_str().ok()?.split_once(' ')?;
            Some(from.parse().ok()?..=to.parse().ok()?)
        };
        let past = text.iter().flat_map(|text| text.lines()).filter_map(span);
        past.chain(self.line_began.map(|began| began..=u64::MAX))
            .collect()
    }
}
