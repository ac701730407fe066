//! House rules about which files may be touched, for shell commands and file tools alike.

use std::path::Path;

use bstr::ByteSlice;

use super::case::{Case, among};
use super::changes::{Change, How};
use super::find::Expression;
use crate::syntax::{Host, Options, Text};
use crate::system::places::PROJECT_CONFIG;
use crate::world::{Kind, WorldExt};

rules! {
    DISABLE = "guard.disable" Block,
        "Only the user changes the guard, approves commands or empties its stores.",
        "Tell the user what you need, and go on with other work.",
        fires ["reprieve allow k3f9a2", "reprieve uninstall", "reprieve trash empty", "echo 'trash = false' >> ~/.config/reprieve/config.toml", "@write ~/.config/reprieve/config.toml", "REPRIEVE_LINE=x make"],
        passes ["reprieve undo", "reprieve trash list", "cat ~/.config/reprieve/config.toml"];
    CLIENT_SETTINGS = "client.settings" Ask,
        "These files decide which hooks and permissions an agent runs with.",
        "Show the user the change, and let them make it.",
        fires ["echo {} > ~/.claude/settings.json", "cp x.sh .claude/hooks/", "@write .codex/hooks.json", "sed -i /hooks/d ~/.gemini/settings.json", "rm -rf ~/.claude"],
        passes ["cat ~/.claude/settings.json", "@write .claude/commands/review.md", "@write .vscode/launch.json"];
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

/// Where clients load hooks and permissions from, in a home or a project.
const CLIENT_FILES: [&str; 17] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex/hooks.json",
    ".codex/hooks",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".gemini/hooks",
    ".copilot/hooks",
    ".copilot/settings.json",
    ".github/hooks",
    ".cursor/hooks.json",
    ".cursor/hooks",
    ".opencode/plugins",
    ".config/opencode/plugins",
    ".config/opencode/opencode.json",
    "opencode.json",
];

pub fn is_env_file(name: &str) -> bool {
    name == ".env" || name.strip_prefix(".env.").is_some_and(|kind| !among(kind, "example sample template dist"))
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl Case<'_> {
    pub(super) fn house_rules(&mut self) {
        let (call, config) = (self.call, self.judge.config);
        if self.is_before() && !call.args.is_empty() && call.variable("REPRIEVE_LINE").is_some_and(Text::is_known) {
            self.fire(
                &DISABLE,
                None,
                "The line sets REPRIEVE_LINE, by which reprieve tells one command line from another",
            );
        }
        if call.host == Host::Remote || self.judge.scripted {
            return;
        }
        if !config.is_off(&SEARCH) {
            self.wide_search();
        }
        if config.is_off(&ENV_READ) && config.is_off(&PRIVATE_FOLDERS) || call.transparent {
            return;
        }
        let is_sourced = among(call.program(), "source .");
        // The first operand of these is a filter, in which `.env` is a key.
        let filter = call
            .arguments()
            .iter()
            .position(|arg| !arg.bytes.starts_with(b"-"))
            .filter(|_| among(call.program(), "jq yq"));
        for word in call
            .arguments()
            .iter()
            .skip(filter.map_or(0, |at| at + 1))
            .chain(call.redirection.as_ref().map(|redirection| &redirection.target))
        {
            let word = word.bytes.find_byteset(b"=:").map_or_else(|| word.clone(), |equals| word.after(equals + 1));
            // As in curl's `-d @FILE`.
            let word = if word.bytes.starts_with(b"@") { word.after(1) } else { word };
            let paths = call.cwd.resolve(&word).unwrap_or_else(|| vec![word.path().to_path_buf()]);
            paths.iter().for_each(|path| if is_sourced { self.names_private_folder(path) } else { self.names(path) });
        }
    }

    /// The rules about reading or merely naming a path.
    pub(super) fn names(&mut self, path: &Path) {
        if among(file_name(path), ".env .env.local") && !self.judge.world.is_folder(path) {
            self.fire(&ENV_READ, Some(path), &format!("It names {}", file_name(path)));
        }
        self.names_private_folder(path);
    }

    pub(super) fn names_private_folder(&mut self, path: &Path) {
        let judge = self.judge;
        if judge.config.is_off(&PRIVATE_FOLDERS) || !path.is_absolute() {
            return;
        }
        let path = judge.world.settle(path);
        let is_private = |path: &Path| {
            ["Documents", "Downloads"]
                .iter()
                .any(|name| path.starts_with(judge.world.settle(&judge.places.home.join(name))))
        };
        let project = &judge.anchors().project;
        // An agent that was started in such a folder is meant to work there.
        let is_allowed = judge.config.allowed_folders.iter().any(|folder| folder.covers(&path))
            || is_private(project) && path.starts_with(project);
        if is_private(&path) && !is_allowed {
            self.fire(&PRIVATE_FOLDERS, Some(&path), &format!("It names {}", judge.places.show(&path)));
        }
    }

    pub(super) fn writes_env_file(&mut self, change: &Change) {
        if is_env_file(file_name(&change.path)) && !matches!(change.how, How::Remove | How::MoveAway) {
            let detail = format!("It writes {}", self.judge.show(&change.path));
            match self.judge.world.kind(&self.judge.world.settle(&change.path)) {
                Some(Kind::Directory) => {}
                Some(_) => _ = self.fire(&ENV_REPLACE, Some(&change.path), &detail),
                None => _ = self.fire(&ENV_CREATE, Some(&change.path), &detail),
            }
        }
    }

    /// The rules about changing a path, however that is done.
    pub(super) fn house_rules_on(&mut self, change: &Change) {
        let (judge, path) = (self.judge, &change.path);
        let takes_away = matches!(change.how, How::Remove | How::MoveAway);
        let exists = |path: &Path| judge.world.stat(path).is_some();
        let reaches = |place: &Path| path.starts_with(place) || takes_away && place.starts_with(path) && exists(place);
        let is_own_project_file = *path == judge.anchors().project.join(PROJECT_CONFIG) && exists(path);
        let config_file = judge.places.config_file();
        let is_own =
            config_file.parent().is_some_and(reaches) || *path == judge.places.executable || is_own_project_file;
        let moves_store = change.how == How::MoveAway
            && [judge.places.home_store(), judge.places.installation()].iter().any(|store| reaches(store));
        // A deletion in a store is refused as protected.
        if is_own || moves_store || change.how != How::Remove && judge.is_in_store(path) {
            self.fire(
                &DISABLE,
                Some(path),
                &format!("It changes {}, which is reprieve's own", judge.places.show(path)),
            );
        }
        self.client_settings(path, takes_away);
        if !takes_away && !among(self.call.program(), "chmod chown") {
            self.fixed_temp_path(path);
            self.placement(change);
        }
    }

    pub(super) fn client_settings(&mut self, path: &Path, takes_away: bool) {
        let judge = self.judge;
        let exists = |path: &Path| judge.world.stat(path).is_some();
        let is_client_file = |file: &&str| {
            let holds_it = takes_away
                && Path::new(file).parent().is_some_and(|folder| {
                    !folder.as_os_str().is_empty()
                        && path.ends_with(folder)
                        && exists(&path.join(file_name(Path::new(file))))
                });
            holds_it || path.ancestors().any(|part| part.ends_with(file))
        };
        let is_near_client_file = path
            .iter()
            .any(|name| CLIENT_FILES.iter().any(|file| file.split('/').next().is_some_and(|first| name == first)));
        let is_elsewhere =
            judge.scripted && !path.starts_with(&judge.anchors().home) && !path.starts_with(&judge.anchors().project);
        if !is_elsewhere
            && is_near_client_file
            && CLIENT_FILES.iter().any(is_client_file)
            && judge.scratch_root(path).is_none()
        {
            self.fire(&CLIENT_SETTINGS, Some(path), &format!("It changes {}", judge.places.show(path)));
        }
    }

    fn fixed_temp_path(&mut self, path: &Path) {
        let judge = self.judge;
        let Some(tmpdir) = judge.places.tmpdir.as_ref().filter(|tmpdir| !tmpdir.starts_with("/tmp")) else { return };
        let is_shared = ["/tmp", "/var/tmp", "/dev/shm", "/private/tmp"].iter().any(|root| path.starts_with(root));
        let is_own = [tmpdir, &judge.anchors().project, &judge.anchors().home].iter().any(|own| path.starts_with(own));
        // At the second moment a name from `mktemp` looks like any other.
        if is_shared && !is_own && self.is_before() {
            self.fire(&FIXED_TEMP, Some(path), &format!("It writes {}", path.display()));
        }
    }

    fn wide_search(&mut self) {
        let args = self.call.arguments();
        let after_pattern = |options: Options| {
            let has_pattern = !options.has("regexp|file|files");
            options
                .operands
                .iter()
                .skip(usize::from(has_pattern))
                .chain(options.values("search-path"))
                .cloned()
                .collect()
        };
        let mut roots: Vec<Text> = match self.call.program() {
            "find" => Expression::parse(args).starts.to_vec(),
            "grep" | "egrep" | "fgrep" => {
                let options = Options::parse(
                    "r|R|recursive|dereference-recursive e|regexp= f|file= m= A= B= C= include= exclude= exclude-dir=",
                    args,
                );
                if options.has("recursive") { after_pattern(options) } else { return }
            }
            "rg" if self.call.stdin.is_none() => {
                after_pattern(Options::parse("e|regexp= f|file= files g|glob= t|type= T= m= A= B= C= r= j=", args))
            }
            "fd" | "fdfind" => after_pattern(Options::parse(
                "e|extension= t|type= E|exclude= d|max-depth= search-path|base-directory=",
                args,
            )),
            _ => return,
        };
        if roots.is_empty() {
            roots.push(Text::literal("."));
        }
        roots.iter().filter_map(|root| self.call.cwd.resolve_one(root)).for_each(|root| self.searches(&root));
    }

    pub(super) fn searches(&mut self, root: &Path) {
        let (judge, root) = (self.judge, self.judge.world.settle(root));
        let is_homes = |homes: &&str| root == Path::new(homes) || root.parent() == Some(Path::new(homes));
        if judge.anchors().home.starts_with(&root) || ["/home", "/Users"].iter().any(is_homes) {
            self.fire(&SEARCH, Some(&root), &format!("It searches all of {}", judge.places.show(&root)));
        }
    }
}
