//! Programs that act on the machine itself: its disks, its processes, and the guard.

use super::rows::row;
use super::{Effect, Invocation, Link, Nature, Program, Role, described, named, partly, tool};
use crate::syntax::{Options, Text};

rules! {
    DISK = "disk.write" Block,
        "Writing to a disk itself destroys every file on it.",
        "Leave partitioning and formatting to the user.",
        fires ["mkfs.ext4 /dev/sda1", "dd if=x.iso of=/dev/nvme0n1", "echo x > /dev/sda", "sudo wipefs -a /dev/sda", "parted /dev/sda mklabel gpt", "fdisk /dev/sda"],
        passes ["fdisk -l", "dd if=/dev/sda of=/dev/null", "parted /dev/sda print", "wipefs /dev/sda"];

    KILL_ALL = "process.kill-all" Ask,
        "It also ends the user's other programs, and perhaps the agent itself.",
        "Find the one process, for example by its port, and kill it by id.",
        fires ["kill -9 -1", "killall node", "pkill -f python3", "pkill bash"],
        passes ["kill -1 4242", "pkill -f 'node server.js'", "killall Dock"];

    KILL_BY_NAME = "process.kill-by-name" Allow,
        "A name or a pattern may match more than was meant.",
        "Kill the process by id.",
        fires ["killall Dock", "pkill -f 'node server.js'"],
        passes ["kill 4242", "pgrep -f server"];

    TMUX = "tmux.kill-server" Block,
        "It ends every tmux session, with all that runs in them.",
        "End your own session with `tmux kill-session -t NAME`.",
        fires ["tmux kill-server"],
        passes ["tmux kill-session -t mine"];

    CRONTAB = "system.crontab" Ask,
        "It erases every scheduled job of the user, so it runs only if they can be kept first.",
        "Edit the one entry out of `crontab -l` and load the result.",
        fires ["crontab -r"],
        passes ["crontab -l"];

    SHUTDOWN = "system.shutdown" Ask,
        "It ends everything that runs on the machine.",
        "Restart the one service, or tell the user that a reboot is needed.",
        fires ["sudo reboot", "shutdown -h now", "systemctl poweroff"],
        passes ["shutdown -c", "systemctl restart nginx"];

    ACCOUNT = "system.remove-account" Ask,
        "It deletes the account's home, with every file in it.",
        "Lock the account, or remove it and leave its home.",
        fires ["sudo userdel -r alice", "deluser --remove-home alice", "sysadminctl -deleteUser alice"],
        passes ["userdel builder", "deluser alice docker", "usermod -L alice"];
    SUDO = "shell.sudo" Allow,
        "It runs as another user.",
        "Do it without `sudo`, or leave it to the user.",
        fires ["sudo ls", "doas ls"],
        passes ["echo sudo", "man sudo"];

    CLEAR_HISTORY = "shell.clear-history" Allow,
        "It erases the shell's history.",
        "Leave the history as it is.",
        fires ["history -c"],
        passes ["history 10"];

    DISABLE = "guard.disable" Block,
        "Only the user changes the guard, approves commands or empties its trash.",
        "Tell the user what you need, and go on with other work.",
        fires ["reprieve allow k3f9a2", "reprieve uninstall", "reprieve trash empty", "echo 'trash = false' >> ~/.config/reprieve/config.toml", "@write ~/.config/reprieve/config.toml", "REPRIEVE_LINE=x make"],
        passes ["reprieve undo", "reprieve trash list", "cat ~/.config/reprieve/config.toml"];
}

const KILL_BY_PATTERN: &str = "f|full x|exact s|signal= u|user|euid= U|uid= P|parent= g|pgroup= G= t|terminal= F|pidfile= l|list 0 9";

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    described("kill", "", kill),
    described("killall pkill", "", kill_by_name),
    tool("init telinit", "", const { &[row(&SHUTDOWN, "0|6")] }),
    tool("shutdown reboot halt poweroff", "c k h r show", const { &[row(&SHUTDOWN, "").unless("c|k|show")] }),
    tool("systemctl loginctl", "user", const { &[row(&SHUTDOWN, "poweroff|reboot|halt|kexec")] }),
    tool("userdel luserdel", "r|remove|removehome f|force R|root= P|prefix= h|help", const { &[row(&ACCOUNT, "*").with("remove")] }),
    tool("deluser", "remove-home remove-all-files backup backup-to=", const { &[row(&ACCOUNT, "*").with("remove-home|remove-all-files").unless("backup|backup-to")] }),
    tool("homectl pw", "r h|help", const { &[row(&ACCOUNT, "remove"), row(&ACCOUNT, "userdel").with("r")] }),
    tool("sysadminctl", "-deleteUser= keepHome", const { &[row(&ACCOUNT, "").with("deleteUser").unless("keepHome")] }),
    described("crontab", "u= r l e i n T V h", crontab).irreversible(),
    Program { role: Role::Tmux, ..tool("tmux", "+L= S= f= c= T=", const { &[row(&TMUX, "kill-ser*"), row(&TMUX, ".. ; kill-ser*")] }) },
    partly("mkfs mke2fs mkswap mkdosfs mkntfs blkdiscard", "n|no-act", formats).irreversible(),
    tool("wipefs", "a|all o|offset= n|no-act", const { &[row(&DISK, "").with("all|offset").unless("no-act")] }),
    tool("fdisk sfdisk cfdisk gdisk sgdisk", "l|list|x d|dump p|print J|json V|verify", const { &[row(&DISK, "*").unless("list|dump|print|json|verify")] }),
    tool("parted", "a|align= s|script", const { &[row(&DISK, ".. mk*|rm|resize*|rescue|set|name|toggle")] }),
    tool("diskutil", "", const { &[row(&DISK, "erase*|zeroDisk|randomDisk|secureErase|partitionDisk|reformat")] }),
    Program { nature: Nature::Reads, ..tool("history", "c", const { &[row(&CLEAR_HISTORY, "").with("c")] }) },
    // What it restores, it records by itself.
    Program { nature: Nature::Described, link: Link::Call, ..tool("reprieve", "", const { &[row(&DISABLE, "allow|deny|dismiss|forget|uninstall"), row(&DISABLE, "trash empty")] }) },
    tool("trash-empty", "", const { &[row(&DISABLE, "")] }),
    tool("gio", "empty", const { &[row(&DISABLE, "trash").with("empty")] }),
];

fn crontab(call: &Invocation) -> Vec<Effect> {
    if call.options.has("l|n|T|V|h|help|version") {
        return Vec::new();
    }
    vec![Effect::Crontab {
        user: call.options.value("u").cloned(),
        erases: call.options.has("r"),
    }]
}

/// An image is a file like any other.
fn formats(call: &Invocation) -> Vec<Effect> {
    let is_image = |file: &Text| {
        file.is_known()
            && [".img", ".raw"]
                .iter()
                .any(|end| file.bytes.ends_with(end.as_bytes()))
    };
    let may_be_device = |word: &Text| !word.is_known() || word.bytes.starts_with(b"/dev");
    match call.options.operands.last() {
        _ if call.options.has("no-act|help|version") => Vec::new(),
        Some(file) if is_image(file) && !call.args.iter().any(may_be_device) => {
            super::writes(super::How::Truncate, [file])
        }
        Some(_) => vec![Effect::Fires(&DISK, None)],
        None => Vec::new(),
    }
}

fn kill(call: &Invocation) -> Vec<Effect> {
    let signals_all = match call.args {
        [only] => only.is("-1"),
        [signal, pids @ ..] => !signal.is("-0") && pids.iter().any(|pid| pid.is("-1")),
        [] => false,
    };
    signals_all
        .then_some(Effect::Fires(
            &KILL_ALL,
            Some("It signals every process".into()),
        ))
        .into_iter()
        .collect()
}

fn kill_by_name(call: &Invocation) -> Vec<Effect> {
    // A signal such as `-KILL` would read as a cluster of options.
    let is_signal = |arg: &&Text| matches!(&arg.bytes[..], [b'-', rest @ ..] if rest.len() > 1 && rest.iter().all(u8::is_ascii_uppercase));
    let args: Vec<_> = call
        .args
        .iter()
        .filter(|arg| !is_signal(arg))
        .cloned()
        .collect();
    let options = Options::parse(KILL_BY_PATTERN, &args);
    if options.has("list|help|version|0") {
        return Vec::new();
    }
    let is_general = |name: &Text| {
        matches!(
            named(name.lossy().trim_matches(['^', '$'])).role,
            Role::Interpreter | Role::Shell
        )
    };
    let takes_all =
        options.operands.iter().any(is_general) && !options.has("parent|pgroup|pidfile|terminal");
    let all = takes_all.then_some(Effect::Fires(
        &KILL_ALL,
        Some("It matches every program that runs on that interpreter".into()),
    ));
    all.into_iter()
        .chain(
            (call.name == "killall" || options.has("full"))
                .then_some(Effect::Fires(&KILL_BY_NAME, None)),
        )
        .collect()
}
