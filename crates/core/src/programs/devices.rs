//! Phones, and Windows as it is reached from a Unix shell.

use super::rows::row;
use super::{Effect, Invocation, Program, partly, tool};
use crate::syntax::windows;
use crate::words::among;

rules! {
    WIPE = "device.wipe" Ask,
        "No undo reaches the data on a phone.",
        "Try it on an emulator, with `-e` or `-s emulator-5554`, or leave it to the user.",
        fires ["adb shell pm clear com.example.app", "adb uninstall com.example.app", "adb -s R58M shell 'rm -rf /sdcard/DCIM'", "fastboot -w"],
        passes ["adb -s emulator-5554 shell pm clear com.example.app", "adb -e uninstall com.example.app", "adb uninstall -k com.example.app", "adb shell rm -r /data/local/tmp/t", "adb install app.apk"];
}

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    partly("adb adb.exe", "+s= t= H= P= L= d e a", adb).irreversible(),
    tool("fastboot fastboot.exe", "s= S= slot= w h|help", const { &[
        row(&WIPE, "").with("w"), row(&WIPE, "erase|format|format:* userdata|data|metadata"), row(&WIPE, "flashing|oem unlock|lock")] }),
    partly("cmd.exe CMD.EXE powershell.exe PowerShell.exe pwsh.exe", "", on_windows).irreversible(),
    partly("cmd CMD PowerShell rd RD del DEL erase Remove-Item remove-item", "", on_windows),
];

pub(super) fn on_windows(call: &Invocation) -> Vec<Effect> {
    let args: Vec<_> = call.args.iter().map(|arg| arg.lossy().into()).collect();
    let removals = windows::of_call(call.name, &args).into_iter();
    removals.map(Effect::OnWindows).collect()
}

fn adb(call: &Invocation) -> Vec<Effect> {
    let serial = call.options.value("s").map(|serial| serial.lossy());
    let is_emulator = |serial: &str| {
        ["emulator-", "localhost:", "127.0.0.1:"]
            .iter()
            .any(|start| serial.starts_with(start))
    };
    if call.options.has("e") || serial.is_some_and(|serial| is_emulator(&serial)) {
        return Vec::new();
    }
    let words: Vec<_> = call.options.operands.iter().map(|it| it.lossy()).collect();
    let wipes = match words.split_first() {
        Some((verb, args)) if verb == "uninstall" => args.iter().all(|arg| arg != "-k"),
        Some((verb, code)) if among(verb, "shell exec-out") => {
            code.join(" ").split([';', '&', '|', '\n']).any(wipes_data)
        }
        _ => false,
    };
    Vec::from_iter(wipes.then_some(Effect::Fires(&WIPE, None)))
}

/// Judges one command of the phone's shell.
fn wipes_data(command: &str) -> bool {
    let words: Vec<_> = command
        .split([' ', '\t', '"', '\''])
        .filter(|word| !word.is_empty())
        .collect();
    let (options, operands): (Vec<&str>, Vec<&str>) =
        words.iter().partition(|word| word.starts_with('-'));
    let is_lasting = |path: &&str| !path.starts_with("/data/local/tmp/") || path.contains("..");
    let own = match &operands[..] {
        ["run-as", _, rest @ ..] | ["su", rest @ ..] => rest,
        all => all,
    };
    match own {
        ["pm", "clear", ..] | ["cmd", "package", "clear", ..] => !options.contains(&"--cache-only"),
        ["pm", "uninstall", ..] | ["cmd", "package", "uninstall", ..] => !options.contains(&"-k"),
        ["rm", paths @ ..] => {
            let is_wide = options.iter().any(|option| option.contains(['r', 'R']))
                || paths.iter().any(|path| path.contains('*'));
            is_wide && paths.iter().any(is_lasting)
        }
        ["find", start, ..] => options.contains(&"-delete") && is_lasting(start),
        ["recovery", ..] => options.contains(&"--wipe_data"),
        ["content", "delete", ..] | ["wipe", ..] => true,
        ["am", "broadcast", rest @ ..] => rest
            .iter()
            .any(|word| word.ends_with(".MASTER_CLEAR") || word.ends_with(".FACTORY_RESET")),
        _ => false,
    }
}
