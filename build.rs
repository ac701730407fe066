//! Links the program statically where glibc allows it, so that no start pays for the dynamic loader, and orders its code.
//!
//! `-C target-feature=+crt-static` would do the same, but cannot be set from a package, and so not for `cargo install`.

use std::path::{Path, PathBuf};
use std::process::Command;

const ARCHIVES: [&str; 3] = ["libc.a", "libgcc_eh.a", "libgcc.a"];

const PROBE: &str = "fn main() { assert!(std::thread::spawn(|| panic!()).join().is_err()) }";

fn archive(name: &str) -> Option<PathBuf> {
    let output = Command::new("cc")
        .arg(format!("-print-file-name={name}"))
        .output()
        .ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim()))
        .filter(|path| path.is_absolute())
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-env-changed=REPRIEVE_DYNAMIC");
    let variable = |name: &str| std::env::var_os(name).unwrap_or_default();
    let is_native =
        variable("TARGET") == "x86_64-unknown-linux-gnu" && variable("HOST") == variable("TARGET");
    let is_wanted = variable("REPRIEVE_DYNAMIC").is_empty()
        && !variable("CARGO_CFG_TARGET_FEATURE")
            .to_string_lossy()
            .contains("crt-static");
    let archives: Option<Vec<_>> = ARCHIVES.into_iter().map(archive).collect();
    if !is_native || !is_wanted {
        return Ok(());
    }
    let Some(archives) = archives else {
        return Ok(());
    };
    // The standard library asks for these as shared libraries. Found here first, each names the archives instead.
    let folder = Path::new(&variable("OUT_DIR")).to_path_buf();
    let group: Vec<_> = archives
        .iter()
        .map(|path| format!("\"{}\"", path.display()))
        .collect();
    for library in ["c", "gcc_s", "m", "dl", "rt", "util", "pthread"] {
        let own = archive(&format!("lib{library}.a"))
            .map(|path| format!("\"{}\"", path.display()))
            .unwrap_or_default();
        std::fs::write(
            folder.join(format!("lib{library}.so")),
            format!("GROUP({own} {})", group.join(" ")),
        )?;
    }
    // Relocating a position-independent program would dirty 100 KB of memory at each start.
    let arguments = [
        format!("-L{}", folder.display()),
        "-static".into(),
        "-no-pie".into(),
    ];
    std::fs::write(folder.join("probe.rs"), PROBE)?;
    link_with(&folder, &arguments);
    if variable("PROFILE") == "release" {
        let script = folder.join("order.ld");
        std::fs::write(&script, ordering_script())?;
        link_with(&folder, &[format!("-T{}", script.display())]);
    }
    Ok(())
}

/// Puts the code that short runs need side by side, so that they map few pages. `packaging/link-order` writes the list.
fn ordering_script() -> String {
    let mut script = String::from("SECTIONS { .text.common : {\n");
    for name in include_str!("packaging/link-order.txt").lines() {
        script += &if name.ends_with(".o") {
            format!("*libc.a:{name}(.text .text.*)\n")
        } else {
            format!("*(.text.{name} .text.unlikely.{name})\n")
        };
    }
    script + "} } INSERT BEFORE .text;\n"
}

fn link_with(folder: &Path, arguments: &[String]) {
    if works(folder, arguments) {
        for argument in arguments {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}

/// Linkers and C libraries differ, so nothing is used that has not built a program that runs.
fn works(folder: &Path, arguments: &[String]) -> bool {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.current_dir(folder).arg("probe.rs").args(
        arguments
            .iter()
            .map(|argument| format!("-Clink-arg={argument}")),
    );
    [&mut rustc, &mut Command::new(folder.join("probe"))]
        .into_iter()
        .all(|step| step.output().is_ok_and(|output| output.status.success()))
}
