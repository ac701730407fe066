//! Programs under the trace or the watch, against the same programs bare.

use crate::{Bench, compare, make_files};

const SUITE: &str =
    "python3 -m test test_tempfile test_shutil test_pathlib test_glob test_zipfile test_json";
const PACKAGES: &str = "express@4 eslint@8 lodash@4";

pub fn traced(bench: &Bench) {
    run(
        &bench.with_home("traced"),
        "trace",
        &["run", "--"],
        ["1.05", "1.05", "1.05", "1.05", "1.3"],
    );
}

pub fn watched(bench: &Bench) {
    let bench = bench.with_home("watched");
    bench.sh(
        "watched",
        "mkdir -p ~/.config/reprieve; echo 'trace = false' > ~/.config/reprieve/config.toml",
    );
    run(
        &bench,
        "watch",
        &["run", "--watch", "--"],
        ["1.1", "1.1", "1.25", "1.25", "3"],
    );
}

fn run(bench: &Bench, net: &str, options: &[&str], targets: [&str; 5]) {
    // These take their tools, and npm's settings, from the caller.
    let tools = |script: &str| {
        let inherited = std::env::vars()
            .filter(|(name, _)| name == "PATH" || name.to_lowercase().starts_with("npm_config_"));
        inherited
            .map(|(name, value)| format!("export {name}='{value}'; "))
            .collect::<String>()
            + script
    };
    let both = |what: &str, target: &str, runs: usize, prepare: &dyn Fn(), script: &str| {
        let script = tools(script);
        let time = |prefix: &[&str]| {
            prepare();
            bench.run("watched", &[prefix, &["/bin/sh", "-ec", &script]].concat())
        };
        let watched = [&[&*bench.reprieve], options].concat();
        compare(
            &format!("Under the {net}: {what}, against bare"),
            target,
            runs,
            || time(&watched),
            || time(&[]),
        );
    };
    bench.sh("watched", "echo {} > package.json; printf 'node_modules\\nbuild\\n' > .gitignore; echo '#include <stdio.h>\nint main() { puts(\"\"); }' > a.c; mkdir build");
    bench.commit("watched");
    both(
        "compiling 20 C programs",
        targets[0],
        9,
        &|| {},
        "for n in $(seq 20); do cc -O2 a.c -o build/a$n; done",
    );
    both(
        "starting Python 20 times",
        targets[1],
        9,
        &|| {},
        "for n in $(seq 20); do /usr/bin/python3 -c 'import json'; done",
    );
    both(
        "six modules of CPython's test suite",
        targets[2],
        7,
        &|| {},
        &format!("{SUITE} || :"),
    );
    let registry = std::process::Command::new("npm")
        .args(["config", "get", "registry"])
        .output()
        .unwrap()
        .stdout;
    bench.sh(
        "watched",
        &tools(&format!(
            "npm config set registry {}npm install --no-audit {PACKAGES}",
            String::from_utf8_lossy(&registry)
        )),
    );
    let without_packages = || _ = bench.sh("watched", "rm -rf node_modules");
    both(
        "`npm install` from a warm cache",
        targets[3],
        7,
        &without_packages,
        "npm install --offline --no-audit",
    );
    let with_output = || make_files(&bench.home.join("watched/build"), 1000, 100);
    both(
        "removing 100,000 files of build output",
        targets[4],
        5,
        &with_output,
        "/bin/rm -r build",
    );
}
