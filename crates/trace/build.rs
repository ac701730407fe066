//! Compiles this same crate once more, as a shared library with no dependencies, for `lib.rs` to embed.

use std::env::var;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src");
    let library = PathBuf::from(var("OUT_DIR")?).join("library.so");
    let is_supported = var("CARGO_CFG_TARGET_OS")? == "linux"
        && ["x86_64", "aarch64"].contains(&&*var("CARGO_CFG_TARGET_ARCH")?);
    if !is_supported {
        println!("cargo::rustc-env=LIBRARY_ID=");
        return Ok(std::fs::write(library, "")?);
    }
    let mut rustc = Command::new(var("RUSTC")?);
    rustc
        .args([
            "src/lib.rs",
            "--crate-name=reprieve_trace",
            "--crate-type=cdylib",
            "--edition=2024",
        ])
        .args(["--cfg", "feature=\"preload\"", "--target", &var("TARGET")?])
        .args([
            "-Copt-level=s",
            "-Clto=fat",
            "-Cpanic=abort",
            "-Cstrip=symbols",
        ])
        // A cancelled thread unwinds through the wrappers.
        .args(["-Cforce-unwind-tables=yes", "-Ctarget-feature=-crt-static"])
        // Linked against no C library, it asks for no symbol's version, and so loads under any.
        .arg("-Clink-arg=-nostdlib")
        .arg("-o")
        .arg(&library);
    if var("CARGO_CFG_TARGET_ENV")? == "gnu" {
        // Before glibc 2.34, `dlsym` is in there.
        rustc.arg("-Clink-arg=-Wl,--no-as-needed,-l:libdl.so.2");
    }
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if !rustc.status()?.success() {
        return Err("the trace's library could not be compiled".into());
    }
    let id = BuildHasherDefault::<DefaultHasher>::default().hash_one(std::fs::read(library)?);
    println!("cargo::rustc-env=LIBRARY_ID={:08x}", id as u32);
    Ok(())
}
