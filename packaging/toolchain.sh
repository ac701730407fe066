# shellcheck shell=bash
# Sourced from the checkout's root. `use_rust_for TARGET...` makes `cargo` one that builds for those targets.

tools=${REPRIEVE_TOOLS:-${TMPDIR:-/var/tmp}/reprieve-tools}
# The newest release for which conda-forge has every target.
conda_rust=1.94.0
# shellcheck disable=SC2034
cargo_options=(--locked)

use_rust_for() {
    if rustup target add "$@" 2>/dev/null; then return; fi
    if ! command -v micromamba >/dev/null; then
        echo "Building for $* needs rustup with a network, or micromamba." >&2
        return 1
    fi
    if [ ! -x "$tools/rust/bin/cargo" ]; then
        micromamba create -y -q -p "$tools/rust" -c conda-forge "rust=$conda_rust" \
            rust-std-{wasm32-unknown-unknown,aarch64-unknown-linux-gnu,aarch64-apple-darwin,x86_64-apple-darwin}="$conda_rust"
    fi
    # A folder of its own, or each compiler would throw away the other's work.
    export PATH=$tools/rust/bin:$PATH CARGO_TARGET_DIR=$PWD/target/cross
    cargo_options+=(--ignore-rust-version)
    # What the source and its dependencies need from Rust 1.95.
    export RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zcrate-attr=feature(if_let_guard,ptr_as_ref_unchecked,cfg_select,atomic_try_update)'
}

# maturin makes wheels, and zig compiles and links for macOS without Apple's SDK.
use_packagers() {
    if [ ! -x "$tools/packagers/bin/cargo-zigbuild" ]; then
        python3 -m venv "$tools/packagers"
        "$tools/packagers/bin/pip" install --quiet 'maturin>=1.9,<2' cargo-zigbuild ziglang==0.15.2
    fi
    export PATH=$tools/packagers/bin:$PATH
}
