//! Telling what a build makes, and can make again.

use std::path::Path;

use crate::rules::World;
use crate::words::among;

const BUILD_FOLDERS: &str = "node_modules bower_components target dist build out obj _build __pycache__ .venv venv .tox .nox \
    .mypy_cache .pytest_cache .ruff_cache .hypothesis .eggs htmlcov coverage .nyc_output .next .nuxt .svelte-kit .turbo \
    .parcel-cache .vite .angular .docusaurus .gradle .dart_tool .stack-work dist-newstyle .zig-cache zig-out DerivedData Pods";

const BUILD_EXTENSIONS: &str = "pyc pyo o class egg-info tsbuildinfo";

/// Folders that only a tool's own cache is ever called.
const CACHES: &str =
    "__pycache__ .mypy_cache .pytest_cache .ruff_cache .nyc_output .parcel-cache .turbo .zig-cache";
const OF_NODE: &str = "node_modules .next .nuxt .svelte-kit .angular .docusaurus";
/// Folders that are build output beside this file.
const BESIDE: [(&str, &str); 6] = [
    (OF_NODE, "package.json"),
    ("target", "Cargo.toml"),
    ("target", "pom.xml"),
    (".tox", "tox.ini"),
    (".dart_tool", "pubspec.yaml"),
    ("_build", "mix.exs"),
];

/// Whether the name is one that build output has. That proves something only if git ignores it too.
pub fn has_its_name(name: &str, is_folder: bool) -> bool {
    is_folder && among(name, BUILD_FOLDERS)
        || name
            .rsplit_once('.')
            .is_some_and(|(_, extension)| among(extension, BUILD_EXTENSIONS))
}

/// Whether only a tool ever gives this name. On another host there is nothing else to go by.
pub fn has_a_tools_name(name: &str) -> bool {
    among(name, CACHES) || among(name, OF_NODE) || name.ends_with(".pyc")
}

/// Whether a folder of this name is filled with installed packages or a tool's own files.
pub fn holds_others_files(name: &str) -> bool {
    has_a_tools_name(name) || name == "site-packages"
}

/// Whether a folder shows by itself that it is build output, with no word from git.
pub fn is_evident(world: &dyn World, folder: &Path) -> bool {
    let name = folder
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    let is_tagged = || {
        world
            .read(&folder.join("CACHEDIR.TAG"), 43)
            .is_some_and(|tag| tag == b"Signature: 8a477f597d28d172789f06886806bc55")
    };
    among(name, CACHES)
        || BESIDE.iter().any(|(names, file)| {
            among(name, names) && world.stat(&folder.with_file_name(file)).is_some()
        })
        || name.contains("env")
            && world.stat(&folder.join("pyvenv.cfg")).is_some()
            && world.stat(&folder.join(".git")).is_none()
        || is_tagged()
}

/// Names that people give to folders of their own too.
const COMMON: &str = "target dist build out obj _build .venv venv coverage";
/// Such a folder is a tool's if one of these files lies beside it, or with a leading `/`, in it.
const SIGNS: [(&str, &str); 5] = [
    ("dist", "package.json pyproject.toml setup.py"),
    (
        "build",
        "package.json setup.py build.gradle build.gradle.kts pubspec.yaml /CMakeCache.txt /build.ninja",
    ),
    ("out", "/_next /CMakeCache.txt /build.ninja tsconfig.json"),
    ("obj", "/project.assets.json"),
    ("coverage", "/lcov.info /coverage-final.json /lcov-report"),
];

/// For what is disposable by its name or its place: whether something shows that a tool made it.
pub fn is_a_tools_work(world: &dyn World, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !among(&name, COMMON) {
        return has_its_name(&name, true);
    }
    let is_there = |sign: &str| {
        let file = match sign.strip_prefix('/') {
            Some(inside) => path.join(inside),
            None => path.with_file_name(sign),
        };
        world.stat(&file).is_some()
    };
    SIGNS
        .iter()
        .any(|(own, signs)| *own == name && signs.split(' ').any(is_there))
}
