//! House rules about which files may be touched, for shell commands and file tools alike.

use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;

use super::changes::Change;
use super::check::CallCheck;
use crate::places::PROJECT_CONFIG;
use crate::programs::machine::DISABLE;
use crate::programs::{self, How, Role};
use crate::rules::opt_in;
use crate::syntax::{Host, Text};
use crate::words::among;
use crate::world::{Kind, WorldExt};

/// Where agent clients load hooks and permissions from, below a home or a project.
const CLIENT_FILES: &str = "
    .claude/settings.json .claude/settings.local.json .claude/hooks
    .cline/plugins .cline/hooks .cline/data/settings/global-settings.json
    .codex/hooks.json .codex/hooks .codex/config.toml
    .copilot/hooks .copilot/settings.json .github/hooks
    .cursor/hooks.json .cursor/hooks
    .factory/hooks.json .factory/hooks .factory/settings.json .factory/settings.local.json
    .gemini/settings.json .gemini/hooks
    .kimi-code/config.toml
    .opencode/plugins .config/opencode/plugins .config/opencode/opencode.json opencode.json
    .pi/agent/extensions .pi/agent/settings.json .pi/extensions .pi/settings.json
    .qwen/settings.json .qwen/hooks";

rules! {
    CLIENT_SETTINGS = "client.settings" Ask,
        "These files decide which hooks and permissions an agent runs with.",
        "Show the user the change, and let them make it.",
        fires ["echo {} > ~/.claude/settings.json", "cp x.sh .claude/hooks/", "@write .codex/hooks.json", "sed -i /hooks/d ~/.gemini/settings.json", "rm -rf ~/.claude"],
        passes ["cat ~/.claude/settings.json", "@write .claude/commands/review.md", "@write .vscode/launch.json", "mkdir -p .cursor/hooks", "chmod +x .claude/hooks/lint.sh"];
    ENV_REPLACE = "env.replace" Ask,
        "An environment file holds secrets that exist nowhere else.",
        "Put the new keys in `.env.example`, and tell the user which values to set.",
        fires ["@write .env"],
        passes ["@write .env.example", "@write .envrc", "@write .env.staging"];
    ENV_CREATE = "env.create" Allow,
        "Environment files are written by the user here.",
        "Put the keys in `.env.example`, and tell the user which values to set.",
        fires ["@write .env.staging"],
        passes ["@write .env.example", "@write .envrc"];
    ENV_READ = "env.read" Allow,
        "Its secrets would enter the conversation.",
        "Load it with `source .env`, or read `.env.example`.",
        fires ["cat .env", "grep KEY ./.env.local", "@read .env", "wc -l < .env", "docker run --env-file=.env app"],
        passes ["source .env", ". ./.env && make", "cat .env.example", "echo 'see the .env file'"];
    SEARCH = "search.everywhere" Allow,
        "A search that wide is slow, and reads the user's private files.",
        "Search the project, or one named folder.",
        fires ["find / -name x", "grep -rn secret ~", "rg TODO /home", "cd && fd notes"],
        passes ["find . -name x", "grep -r TODO ~/notes", "grep / README.md"];
    FIXED_TEMP = "tmp.fixed-path" Allow,
        "A fixed name in a shared temp folder collides with other users and agents.",
        "Make a path with `mktemp`, or write under `$TMPDIR`.",
        fires ["echo x > /tmp/out.txt", "cp README.md /var/tmp", "mkdir /dev/shm/work", "@write /tmp/notes.md"],
        passes ["echo x > \"$(mktemp)\"", "echo x > $TMPDIR/out.txt", "cat /tmp/scratch/a.txt"];
    PRIVATE_FOLDERS = "home.private-folders" Allow,
        "These folders hold the user's own documents.",
        "Ask the user to copy the file into the project.",
        fires ["ls ~/Documents", "cp ~/Downloads/a.pdf .", "@read ~/Documents/tax.txt"],
        passes ["ls ~/notes", "ls docs/Documents"];
}

pub fn is_env_file(name: &str) -> bool {
    name == ".env"
        || name
            .strip_prefix(".env.")
            .is_some_and(|kind| !among(kind, "example sample template dist"))
}

fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

pub(super) fn house_rules(check: &mut CallCheck) {
    let call = check.call;
    let config = check.judge.config;
    if check.is_before()
        && !call.args.is_empty()
        && call.variable("REPRIEVE_LINE").is_some_and(Text::is_known)
    {
        check.fire(
            &DISABLE,
            None,
            "The line sets REPRIEVE_LINE, by which reprieve tells one command line from another",
        );
    }
    if call.host == Host::Remote || check.judge.scripted {
        return;
    }

    if config.is_off(&ENV_READ) && config.is_off(&PRIVATE_FOLDERS) || call.transparent {
        return;
    }
    let role = programs::named(call.program()).role;
    let is_sourced = role == Role::Source;
    // The first operand may be a filter, in which `.env` is a key.
    let filter = if role == Role::Filter {
        call.arguments()
            .iter()
            .position(|arg| !arg.bytes.starts_with(b"-"))
    } else {
        None
    };
    for word in call
        .arguments()
        .iter()
        .skip(filter.map_or(0, |at| at + 1))
        .chain(
            call.redirection
                .as_ref()
                .map(|redirection| &redirection.target),
        )
    {
        let word = word
            .bytes
            .find_byteset(b"=:")
            .map_or_else(|| word.clone(), |equals| word.after(equals + 1));
        // As in curl's `-d @FILE`.
        let word = if word.bytes.starts_with(b"@") {
            word.after(1)
        } else {
            word
        };
        let paths = call
            .cwd
            .resolve(&word)
            .unwrap_or_else(|| vec![word.path().to_path_buf()]);
        paths.iter().for_each(|path| {
            if is_sourced {
                names_private_folder(check, path)
            } else {
                names(check, path)
            }
        });
    }
}

/// The rules about reading or merely naming a path.
pub(super) fn names(check: &mut CallCheck, path: &Path) {
    if among(file_name(path), ".env .env.local") && !check.judge.world.is_folder(path) {
        check.fire(
            &ENV_READ,
            Some(path),
            &format!("It names {}", file_name(path)),
        );
    }
    names_private_folder(check, path);
}

pub(super) fn names_private_folder(check: &mut CallCheck, path: &Path) {
    let judge = check.judge;
    if judge.config.is_off(&PRIVATE_FOLDERS) || !path.has_root() {
        return;
    }
    let path = judge.world.resolve_existing(path);
    let is_private = |path: &Path| {
        ["Documents", "Downloads"].iter().any(|name| {
            path.starts_with(judge.world.resolve_existing(&judge.places.home.join(name)))
        })
    };
    let project = &judge.anchors().project;
    // An agent that was started in such a folder is meant to work there.
    let is_allowed = judge
        .config
        .allowed_folders
        .iter()
        .any(|folder| folder.covers(&path))
        || is_private(project) && path.starts_with(project);
    if is_private(&path) && !is_allowed {
        check.fire(
            &PRIVATE_FOLDERS,
            Some(&path),
            &format!("It names {}", judge.places.show(&path)),
        );
    }
}

pub(super) fn writes_env_file(check: &mut CallCheck, change: &Change) {
    if is_env_file(file_name(&change.path)) && !matches!(change.how, How::Remove | How::MoveAway) {
        let detail = format!("It writes {}", check.judge.show(&change.path));
        match check
            .judge
            .world
            .kind(&check.judge.world.resolve_existing(&change.path))
        {
            Some(Kind::Directory) => {}
            Some(_) => _ = check.fire(&ENV_REPLACE, Some(&change.path), &detail),
            None => _ = check.fire(&ENV_CREATE, Some(&change.path), &detail),
        }
    }
}

/// The rules about changing a path, however that is done.
pub(super) fn house_rules_on(check: &mut CallCheck, change: &Change) {
    let judge = check.judge;
    let path = &change.path;
    let takes_away = matches!(change.how, How::Remove | How::MoveAway);
    let exists = |path: &Path| judge.world.stat(path).is_some();
    let reaches = |place: &Path| {
        path.starts_with(place) || takes_away && place.starts_with(path) && exists(place)
    };
    let is_own_project_file = *path == judge.anchors().project.join(PROJECT_CONFIG) && exists(path);
    let config_file = judge.places.config_file();
    let is_own = config_file.parent().is_some_and(reaches)
        || *path == judge.places.executable
        || is_own_project_file;
    let moves_store = change.how == How::MoveAway
        && [judge.places.home_store(), judge.places.installation()]
            .iter()
            .any(|store| reaches(store));
    // Each shell that a hook has prepared marks its own start.
    let marks_start = change.how == How::Extend
        && path.ends_with("starts")
        && path.starts_with(judge.places.home_store().join("live"));
    // A deletion in a store is refused as protected.
    if is_own || moves_store || change.how != How::Remove && judge.is_in_store(path) && !marks_start
    {
        check.fire(
            &DISABLE,
            Some(path),
            &format!(
                "It changes {}, which is reprieve's own",
                judge.places.show(path)
            ),
        );
    }
    if !leaves_hooks_as_they_are(check, change) {
        client_settings(check, path, takes_away);
    }
    if !takes_away && change.how != How::Attributes {
        fixed_temp_path(check, path);
        opt_in::placement(check, change);
    }
}

/// An empty folder runs nothing, and a script was asked about when it was written.
fn leaves_hooks_as_they_are(check: &CallCheck, change: &Change) -> bool {
    let makes_executable = |mode: &Text| {
        let is_number = mode.bytes.iter().all(u8::is_ascii_digit)
            && mode.lossy().trim_start_matches('0').starts_with(['5', '7'])
            && mode.bytes.len() > 2;
        mode.is_proven()
            && (is_number || mode.bytes.contains(&b'+') && mode.bytes.find_byteset(b"-=").is_none())
    };
    check.call.program() == "mkdir" && change.path.extension().is_none()
        || change.how == How::Attributes && change.content.as_ref().is_some_and(makes_executable)
}

pub(super) fn client_settings(check: &mut CallCheck, path: &Path, takes_away: bool) {
    let judge = check.judge;
    let exists = |path: &Path| judge.world.stat(path).is_some();
    let is_client_file = |file: &str| {
        let holds_it = takes_away
            && Path::new(file).parent().is_some_and(|folder| {
                !folder.as_os_str().is_empty()
                    && path.ends_with(folder)
                    && exists(&path.join(file_name(Path::new(file))))
            });
        holds_it || path.ancestors().any(|part| part.ends_with(file))
    };
    static FIRST_NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let files = CLIENT_FILES.split_whitespace();
        files.filter_map(|file| file.split('/').next()).collect()
    });
    let is_near_client_file = path
        .iter()
        .any(|name| FIRST_NAMES.iter().any(|first| name == *first));
    let is_elsewhere = judge.scripted
        && !path.starts_with(&judge.anchors().home)
        && !path.starts_with(&judge.anchors().project);
    if !is_elsewhere
        && is_near_client_file
        && CLIENT_FILES.split_whitespace().any(is_client_file)
        && judge.scratch_root(path).is_none()
    {
        check.fire(
            &CLIENT_SETTINGS,
            Some(path),
            &format!("It changes {}", judge.places.show(path)),
        );
    }
}

fn fixed_temp_path(check: &mut CallCheck, path: &Path) {
    let judge = check.judge;
    let Some(tmpdir) = judge
        .places
        .tmpdir
        .as_ref()
        .filter(|tmpdir| !tmpdir.starts_with("/tmp"))
    else {
        return;
    };
    let is_shared = ["/tmp", "/var/tmp", "/dev/shm", "/private/tmp"]
        .iter()
        .any(|root| path.starts_with(root));
    let is_own = [tmpdir, &judge.anchors().project, &judge.anchors().home]
        .iter()
        .any(|own| path.starts_with(own));
    // At the second moment a name from `mktemp` looks like any other.
    if is_shared && !is_own && check.is_before() {
        check.fire(
            &FIXED_TEMP,
            Some(path),
            &format!("It writes {}", path.display()),
        );
    }
}

pub(super) fn wide_search(check: &mut CallCheck, root: &Text) {
    if !check.judge.config.is_off(&SEARCH)
        && !check.judge.scripted
        && let Some(root) = check.call.cwd.resolve_one(root)
    {
        searches(check, &root);
    }
}

pub(super) fn searches(check: &mut CallCheck, root: &Path) {
    let judge = check.judge;
    let root = check.judge.world.resolve_existing(root);
    let is_homes =
        |homes: &&str| root == Path::new(homes) || root.parent() == Some(Path::new(homes));
    if judge.anchors().home.starts_with(&root) || ["/home", "/Users"].iter().any(is_homes) {
        check.fire(
            &SEARCH,
            Some(&root),
            &format!("It searches all of {}", judge.places.show(&root)),
        );
    }
}
