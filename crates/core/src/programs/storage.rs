//! Volume managers, pools, encrypted disks and arrays.

use super::rows::{Row, row};
use super::{Effect, Invocation, Program, partly, tool};
use crate::syntax::Text;

rules! {
    STORAGE = "storage.destroy" Ask,
        "It destroys a volume, a snapshot, a pool, an array or the key to one, with all the files on it.",
        "Show the user what would go, and leave it to them.",
        fires ["sudo lvremove -y vg0/records", "zfs destroy -r tank/records", "btrfs subvolume delete /data", "cryptsetup luksFormat /dev/sdb", "mdadm --zero-superblock /dev/sdb1"],
        passes ["lvs", "zfs destroy -nv tank/records", "btrfs subvolume list /", "cryptsetup open /dev/sdb data", "mdadm --detail /dev/md0"];
}

const LVM: &str = "t|test f|force y|yes r|resizefs L|size= l|extents= h|help";
const MDADM: &str = "C|create B|build zero-superblock l|level= n|raid-devices= h|help";

const fn destroys(words: &'static str) -> Row {
    row(&STORAGE, words)
}

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    tool("lvremove vgremove pvremove pvcreate", LVM, const { &[destroys("").unless("test")] }),
    partly("lvreduce lvresize", LVM, shrinks),
    partly("lvm", "+", |call| call.starts(&call.options.operands)),
    tool("zfs", "n r R f v d p F", const { &[destroys("destroy|rollback").unless("n"), destroys("receive|recv").with("F").unless("n")] }),
    tool("zpool", "n f", const { &[destroys("destroy|labelclear"), destroys("create").with("f").unless("n")] }),
    // It takes any start of a word that is unique.
    tool("btrfs", "", const { &[destroys("su|sub* d|de|del*"), destroys("check").with("init-extent-tree|init-csum-tree")] }),
    tool("cryptsetup", "q d|key-file= S|key-slot= type= test-args", const { &[
        destroys("luksFormat|erase|luksErase|luksKillSlot|luksRemoveKey|luksHeaderRestore").unless("test-args")] }),
    tool("mdadm", MDADM, const { &[destroys("").with("create|build|zero-superblock")] }),
];

/// A volume that shrinks without its filesystem loses the end of it.
fn shrinks(call: &Invocation) -> Vec<Effect> {
    let is_smaller = call.name == "lvreduce"
        || call
            .options
            .values("size|extents")
            .any(|size: &Text| size.bytes.starts_with(b"-"));
    (is_smaller && !call.options.has("test|resizefs|help|version"))
        .then_some(Effect::Fires(&STORAGE, None))
        .into_iter()
        .collect()
}
