//! A transfer that also deletes what its source lacks.

use super::check::CallCheck;
use super::copies::far_part;
use super::delete::SWEEPING;
use crate::places::PROJECT_STORE;
use crate::programs::Transfer;
use crate::rules::machine;
use crate::world::WorldExt;
use std::ffi::OsString;

/// A mirroring `rsync` goes through the second moment, which keeps it away from a store in the destination.
pub(super) fn mirrors(check: &mut CallCheck, transfer: &Transfer) {
    check.fire(
        &SWEEPING,
        None,
        &format!("{} deletes whatever the source lacks", check.quoted()),
    );
    if let Some(far) = far_part(transfer, &transfer.destination) {
        return machine::remote_deletion(check, &[far], "".as_ref());
    }
    let is_rsync = check.call.program() == "rsync";
    if !is_rsync {
        return;
    }
    let Some(destination) = check.call.cwd.resolve_one(&transfer.destination) else {
        return;
    };
    if check
        .judge
        .anchors()
        .project
        .starts_with(check.judge.world.resolve_existing(&destination))
    {
        check.defer(
            &SWEEPING,
            "It mirrors over the project, where reprieve may keep copies in `.reprieve`",
        );
        let spared = OsString::from(format!("--filter=protect {PROJECT_STORE}/"));
        check.found.arguments = Some(
            [spared]
                .into_iter()
                .chain(check.call.arguments().iter().map(|arg| arg.os().into()))
                .collect(),
        );
    }
}
