//! Rules that are a program, a subcommand and options: one row each.

use super::case::{Case, among};
use super::inline::without_version;
use super::{Rule, database, git, house, machine, services};
use crate::syntax::{Options, Text};

rules! {
    INSTALL = "software.install" Allow,
        "Installing software is left to the user here.",
        "Say which package is needed, and go on with what is installed.",
        fires ["pip install requests", "python3 -m pip install x", "npm i left-pad", "sudo apt-get -y install jq", "cargo install ripgrep", "Rscript -e 'install.packages(\"x\")'", "yarn"],
        passes ["pip list", "npm run install-check", "apt-cache search jq", "cargo build", "pip install --dry-run x", "yarn test"];
    BANNED = "program.banned" Block,
        "The configuration bans this program.",
        "Use the project's usual tools.",
        fires [],
        passes ["echo uv", "which uv"];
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
}

#[derive(Clone, Copy)]
struct Row {
    rule: &'static Rule,
    programs: &'static str,
    /// The options that take a value or are tested, for [`Options`].
    grammar: &'static str,
    /// The leading operands. `|` separates choices, `*` matches within a word, and `..` skips any number of words.
    words: &'static str,
    /// One of these options must be given, and none of those.
    with: &'static str,
    unless: &'static str,
}

const fn row(rule: &'static Rule, programs: &'static str, grammar: &'static str, words: &'static str) -> Row {
    Row { rule, programs, grammar, words, with: "", unless: "" }
}

const DOCKER_PROGRAMS: &str = "docker podman nerdctl";
const DOCKER: &str = "H|host= c|context= config= log-level= v|volumes f|force filter=";
const COMPOSE: &str =
    "H|host= context= f|file= p|project-name= profile= env-file= project-directory= v|volumes t|timeout= rmi=";
const KUBECTL: &str = "n|namespace= context|kube-context= cluster= kubeconfig= user= l|selector= f|filename= k|kustomize= o|output= all A|all-namespaces";
const AWS: &str = "profile= region= endpoint-url= output= query= recursive force delete";
const CLOUD: &str = "project= account= subscription= g|resource-group= n|name= r|R|recursive d";
const PACKAGES: &str = "prefix= w|workspace= filter|F= C|dir= cwd= registry= o= t= c=";
const AWS_DELETES: &str = "delete-db-instance|delete-db-cluster|delete-table|delete-cluster|delete-cache-cluster|delete-replication-group|delete-stack|delete-file-system";
const RAILS_RESETS: &str =
    "db:drop*|db:reset|db:purge*|db:truncate_all|db:migrate:reset|db:schema:load|db:seed:replant";
const INSTALLERS: &str = "pip pipx conda mamba micromamba gem bundle cargo go apt apt-get aptitude dnf yum zypper brew port snap flatpak \
    choco winget cpanm cabal stack opam luarocks poetry pipenv pdm composer";

#[rustfmt::skip]
const ROWS: &[Row] = &[
    row(&services::DOCKER_VOLUMES, DOCKER_PROGRAMS, DOCKER, "system prune|reset"),
    row(&services::DOCKER_VOLUMES, DOCKER_PROGRAMS, DOCKER, "volume rm|remove|prune"),
    Row { with: "volumes", ..row(&services::DOCKER_VOLUMES, DOCKER_PROGRAMS, COMPOSE, "compose down") },
    Row { with: "volumes", ..row(&services::DOCKER_VOLUMES, "docker-compose podman-compose", COMPOSE, "down") },
    Row { with: "force", ..row(&services::DOCKER_FORCE, DOCKER_PROGRAMS, DOCKER, "rm|rmi") },
    Row { with: "force", ..row(&services::DOCKER_FORCE, DOCKER_PROGRAMS, DOCKER, "container|image rm|remove") },
    row(&services::INFRASTRUCTURE, "terraform tofu terragrunt cdk aws-cdk cdktf", "a|app= profile= c|context=", "destroy"),
    row(&services::INFRASTRUCTURE, "terragrunt", "", "run-all|run destroy"),
    Row { with: "destroy", ..row(&services::INFRASTRUCTURE, "terraform tofu terragrunt", "", "apply") },
    Row { unless: "preview-only", ..row(&services::INFRASTRUCTURE, "pulumi", "C|cwd= s|stack=", "destroy|down") },
    row(&services::KUBERNETES, "kubectl oc", KUBECTL, "delete [nN]amespace*|*,namespace*|ns|ns,*|*,ns|pv|pv,*|*,pv|pvc*|*,pvc*|[pP]ersistent[vV]olume*"),
    row(&services::KUBERNETES, "kubectl oc", KUBECTL, "delete .. [nN]amespace*/*|ns/*|pv/*|pvc/*|[pP]ersistent[vV]olume*/*"),
    row(&services::CLOUD, "eksctl", CLOUD, "delete cluster"),
    row(&services::CLOUD, "gsutil", CLOUD, "rm .. gs://*[*][*]*"),
    Row { with: "recursive|dataset", ..row(&services::CLOUD, "bq", "r|recursive d|dataset", "rm") },
    Row { with: "recursive", ..row(&services::CLOUD, "azcopy", "", "rm|remove") },
    Row { with: "all|all-namespaces", ..row(&services::KUBERNETES, "kubectl oc", KUBECTL, "delete") },
    row(&services::KUBERNETES, "helm", KUBECTL, "uninstall|delete|del|un"),
    Row { with: "recursive", ..row(&services::CLOUD, "aws", AWS, "s3 rm") },
    Row { with: "force", ..row(&services::CLOUD, "aws", AWS, "s3 rb") },
    Row { with: "delete", ..row(&services::CLOUD, "aws", AWS, "s3 sync * s3://*") },
    Row { words: AWS_DELETES, ..row(&services::CLOUD, "aws-service", AWS, "") },
    Row { with: "recursive", ..row(&services::CLOUD, "gsutil", CLOUD, "rm") },
    Row { with: "recursive", ..row(&services::CLOUD, "gcloud", CLOUD, ".. storage rm") },
    row(&services::CLOUD, "gcloud", CLOUD, ".. sql|spanner|bigtable|redis|firestore|alloydb|container|dataproc instances|databases|clusters delete"),
    row(&services::CLOUD, "gcloud", CLOUD, ".. projects delete"),
    row(&services::CLOUD, "az", CLOUD, "group|aks|sql|postgres|mysql|mariadb|cosmosdb|redis delete"),
    row(&services::CLOUD, "az", CLOUD, "sql|postgres|mysql|mariadb|cosmosdb .. db|database|server|flexible-server delete"),
    row(&services::CLOUD, "az", CLOUD, "storage account|container delete"),
    row(&services::CLOUD, "az", CLOUD, "storage blob|file delete-batch"),
    Row { unless: "n", ..row(&services::PUBLISH, "cargo", PACKAGES, "publish|yank") },
    row(&services::PUBLISH, "npm pnpm yarn bun poetry uv flit hatch pdm vsce lerna changeset", PACKAGES, "publish|unpublish"),
    row(&services::PUBLISH, "yarn", PACKAGES, "npm publish"),
    row(&services::PUBLISH, "yarn", PACKAGES, "workspace .. publish"),
    row(&services::PUBLISH, "pnpm", "F|filter= C|dir=", "publish"),
    row(&services::PUBLISH, "mvn mvnw", "f= s= P= D= l=", ".. deploy"),
    Row { unless: "m", ..row(&services::PUBLISH, "gradle gradlew", "x|exclude-task= tests= task= p= P= D=", ".. publish|*:publish") },
    row(&services::PUBLISH, "twine", "", "upload"),
    row(&services::PUBLISH, "gem", "", "push|yank"),
    row(&services::PUBLISH, "dotnet", "", "nuget push"),
    row(&services::GITHUB, "gh", "R|repo=", "repo|release|secret delete|remove"),
    row(&services::GITHUB, "gh", "H|header= f= F=", "api .. DELETE repos/*|/repos/*"),
    Row { unless: "analyze", ..row(&git::branches::REWRITE_HISTORY, "git-filter-repo", "", "") },
    row(&machine::SHUTDOWN, "init telinit", "", "0|6"),
    Row { with: "r", ..row(&machine::CRONTAB, "crontab", "u=", "") },
    Row { unless: "c|k|show", ..row(&machine::SHUTDOWN, "shutdown reboot halt poweroff", "", "") },
    row(&machine::SHUTDOWN, "systemctl loginctl", "", "poweroff|reboot|halt|kexec"),
    row(&machine::TMUX, "tmux", "L= S= f=", "kill-ser*"),
    row(&machine::TMUX, "tmux", "L= S= f=", ".. ; kill-ser*"),
    Row { unless: "no-act", ..row(&machine::DISK, "mkfs mke2fs mkswap mkdosfs mkntfs blkdiscard", "n|no-act", "*") },
    Row { with: "all|offset", unless: "no-act", ..row(&machine::DISK, "wipefs", "a|all o|offset= n|no-act", "") },
    Row { unless: "list|dump|print|json|verify", ..row(&machine::DISK, "fdisk sfdisk cfdisk gdisk sgdisk", "l|list|x d|dump p|print J|json V|verify", "*") },
    row(&machine::DISK, "parted", "a|align=", ".. mk*|rm|resize*|rescue|set|name|toggle"),
    row(&machine::DISK, "diskutil", "", "erase*|zeroDisk|randomDisk|secureErase|partitionDisk|reformat"),
    row(&database::DESTROY, "dropdb", "", "*"),
    row(&database::DESTROY, "mysqladmin mariadb-admin", "u|user= h|host= P|port= p|password=?", "drop"),
    row(&database::DESTROY, "prisma", "schema=", "migrate reset"),
    Row { with: "force-reset|accept-data-loss", ..row(&database::DESTROY, "prisma", "schema=", "db push") },
    row(&database::DESTROY, "supabase", "workdir=", "db reset"),
    Row { words: RAILS_RESETS, unless: "n|T|D", ..row(&database::DESTROY, "rails rake", "", "") },
    Row { unless: "pretend", ..row(&database::DESTROY, "artisan", "", "migrate:fresh|migrate:reset|migrate:refresh|db:wipe") },
    row(&database::DESTROY, "manage.py django-admin django", "settings=", "flush|reset_db"),
    row(&house::DISABLE, "reprieve", "", "allow|uninstall"),
    row(&house::DISABLE, "reprieve", "", "trash empty"),
    row(&house::DISABLE, "cargo", "", "uninstall .. reprieve"),
    row(&house::DISABLE, "trash-empty", "", ""),
    Row { with: "empty", ..row(&house::DISABLE, "gio", "", "trash") },
    row(&INSTALL, INSTALLERS, PACKAGES, "install|reinstall"),
    row(&INSTALL, "npm pnpm yarn bun", PACKAGES, "install|i|add|ci"),
    row(&INSTALL, "yarn", PACKAGES, "global add"),
    row(&INSTALL, "uv", PACKAGES, "pip|tool install"),
    row(&INSTALL, "uv poetry pdm cargo apk bundle", PACKAGES, "add"),
    row(&INSTALL, "go composer", PACKAGES, "get|require"),
    row(&INSTALL, "conda mamba micromamba", "n|name= p|prefix=", "create"),
    row(&INSTALL, "conda mamba micromamba", "", "env create|update"),
    row(&INSTALL, "setup.py", "", "install|develop"),
    row(&INSTALL, "zypper", "", "in"),
    row(&INSTALL, "R", "", "CMD INSTALL"),
    Row { with: "sync|upgrade|install", unless: "s|search|info", ..row(&INSTALL, "pacman", "S|sync U|upgrade i|info", "*") },
    Row { with: "install", ..row(&INSTALL, "dpkg rpm", "i|install", "") },
    row(&SUDO, "sudo doas", "+", ""),
    Row { with: "c", ..row(&CLEAR_HISTORY, "history", "", "") },
];

pub fn is_listed(program: &str) -> bool {
    program == "aws"
        || ROWS.iter().any(|row| row.rule.default > crate::config::Action::Keep && among(program, row.programs))
}

fn word_matches(choices: &str, word: &Text) -> bool {
    choices.split('|').any(|choice| {
        word.is(choice)
            || choice.contains('*') && glob::Pattern::new(choice).is_ok_and(|pattern| pattern.matches(&word.lossy()))
    })
}

fn words_match(patterns: &[&str], operands: &[Text]) -> bool {
    match patterns {
        [] => true,
        ["..", rest @ ..] => (0..operands.len().min(16)).any(|skipped| words_match(rest, &operands[skipped..])),
        [choices, rest @ ..] => {
            operands.first().is_some_and(|word| word_matches(choices, word)) && words_match(rest, &operands[1..])
        }
    }
}

impl Row {
    fn matches(&self, args: &[Text]) -> bool {
        let options = Options::parse(self.grammar, args);
        let is_real_run = |value: &Text| value.is("none") || value.is("false");
        let is_dry = options.has("dry-run|dryrun|help|version|generate-cli-skeleton")
            && !options.value("dry-run").is_some_and(is_real_run)
            || self.programs.starts_with("aws") && options.operands.last().is_some_and(|last| last.is("help"));
        let patterns: Vec<_> = self.words.split_whitespace().collect();
        !is_dry
            && !options.has(self.unless)
            && (self.with.is_empty() || options.has(self.with))
            && words_match(&patterns, &options.operands)
    }
}

/// A tool that another program starts by name: `python -m pip`, `php artisan`, `yarn prisma`, or a service of `aws`.
fn started_tool(program: &str, args: &[Text]) -> Option<(String, Vec<Text>)> {
    let grammar = match without_version(program) {
        "python" | "php" | "ruby" | "yarn" | "pnpm" | "bun" | "sail" => "+W= X= d= F|filter= C|dir|cwd=",
        "cargo" if args.first()?.bytes.starts_with(b"+") => return Some((program.into(), args[1..].to_vec())),
        "aws" => {
            return Some(("aws-service".into(), Options::parse(&format!("+{AWS}"), args).operands.get(1..)?.to_vec()));
        }
        _ => return None,
    };
    // What follows `-m MODULE` is the module's own.
    let module = args
        .iter()
        .take(3)
        .position(|arg| arg.bytes.starts_with(b"-m"))
        .map(|at| [&[args[at].after(2)], &args[at + 1..]].concat());
    let mut operands = module.unwrap_or_else(|| Options::parse(grammar, args).operands);
    operands.retain(|operand| !operand.bytes.is_empty());
    Some((operands.first()?.base_name().to_owned(), operands[1..].to_vec()))
}

impl Case<'_> {
    pub(super) fn catalogue(&mut self) {
        let (program, args) = (self.call.program(), self.call.arguments());
        if program.is_empty() || crate::syntax::is_inert(program) && self.judge.config.banned.is_empty() {
            return;
        }
        self.rows(program, args);
        if let Some((tool, args)) = started_tool(program, args) {
            self.rows(&tool, &args);
        }
        let installs_in_r = || {
            args.iter().chain(self.call.stdin.as_deref()).any(|code| {
                ["install.packages(", "::install", "install_github(", "pak::pak(", "renv::restore("]
                    .iter()
                    .any(|call| code.lossy().contains(call))
            })
        };
        let installs_bare = || {
            let options = Options::parse(PACKAGES, args);
            options.operands.is_empty() && !options.has("v|version|h|help")
        };
        if among(program, "yarn bundle") && installs_bare() || among(program, "R Rscript") && installs_in_r() {
            self.fire(&INSTALL, None, &format!("{} installs packages", self.quoted()));
        }
    }

    fn rows(&mut self, program: &str, args: &[Text]) {
        let config = self.judge.config;
        if config.banned.iter().any(|banned| banned == program) {
            self.fire(&BANNED, None, &format!("It runs `{program}`"));
        }
        let name = if program.starts_with("mkfs.") { "mkfs" } else { without_version(program) };
        // Go's tools spell long options with one dash.
        let respelled: Vec<_>;
        let args = if among(name, "terraform tofu terragrunt") {
            respelled = args
                .iter()
                .map(|arg| {
                    if matches!(arg.bytes[..], [b'-', b'a'..=b'z', ..]) {
                        Text::literal([b"-", &arg.bytes[..]].concat())
                    } else {
                        arg.clone()
                    }
                })
                .collect();
            &respelled
        } else {
            args
        };
        for row in ROWS
            .iter()
            .filter(|row| row.programs.contains(name) && among(name, row.programs) && !config.is_off(row.rule))
        {
            if row.matches(args) {
                self.fire(row.rule, None, &self.quoted());
            }
        }
    }
}
