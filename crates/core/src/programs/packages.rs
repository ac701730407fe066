//! Package managers and build tools: installing, publishing, and running another tool.

use super::databases::DESTROY;
use super::machine::DISABLE;
use super::rows::{Row, row};
use super::wrappers::{WRAPS, Wrapper};
use super::{Effect, Invocation, Program, tool};
use super::{Task, TaskFile};
use crate::syntax::Options;
use crate::syntax::Text;

rules! {
    INSTALL = "software.install" Allow,
        "Installing software is left to the user here.",
        "Say which package is needed, and go on with what is installed.",
        fires ["pip install requests", "python3 -m pip install x", "npm i left-pad", "sudo apt-get -y install jq", "cargo install ripgrep", "Rscript -e 'install.packages(\"x\")'", "yarn"],
        passes ["pip list", "npm run install-check", "apt-cache search jq", "cargo build", "pip install --dry-run x", "yarn test"];

    PUBLISH = "package.publish" Ask,
        "A published version cannot be taken back.",
        "Check it with `--dry-run`, and leave publishing to the user.",
        fires ["npm publish", "cargo publish", "python3 -m twine upload dist/x.whl", "gem push x.gem"],
        passes ["pnpm publish --dry-run", "npm run publish-docs", "npm pack"];
}

const COMMON: &str = "prefix= w|workspace= F|filter= C|dir= cwd= registry= o= t= c= s|silent q|quiet g|global y|yes r|recursive \
    v verbose if-present workspaces h|help";
const CARGO: &str = "C= Z= config= color= p|package= manifest-path= registry= version|vers= q|quiet v|verbose locked offline n h|help";
const INSTALLS: Row = row(&INSTALL, "install|reinstall");
const ADDS: Row = row(&INSTALL, "add");
const PUBLISHES: Row = row(&PUBLISH, "publish|unpublish");
pub const NODE_PACKAGES: &[Row] = &[row(&INSTALL, "install|i|add|ci"), PUBLISHES];
const YARN_ROWS: &[Row] = &[
    NODE_PACKAGES[0],
    PUBLISHES,
    row(&INSTALL, "global add"),
    row(&PUBLISH, "npm publish"),
    row(&PUBLISH, "workspace .. publish"),
];
const CARGO_ROWS: &[Row] = &[
    INSTALLS,
    ADDS,
    row(&PUBLISH, "publish|yank").unless("n"),
    row(&DISABLE, "uninstall .. reprieve"),
    row(&DESTROY, "sqlx database|db reset|drop"),
];

const EXEC: Wrapper = Wrapper {
    subcommand: "exec",
    options: "package= c|call=",
    code: "call",
    ..WRAPS
};
const DLX: Wrapper = Wrapper {
    subcommand: "dlx",
    options: "package=",
    ..super::wrappers::BY_NAME
};
const RUN: Wrapper = Wrapper {
    subcommand: "run",
    options: "with= p|python= project= directory= package= extra= group= env-file= with-requirements= q|quiet frozen",
    chdir: "directory",
    ..WRAPS
};

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { wrappers: &[Wrapper { subcommand: "exec|x", ..EXEC }], effects: Some(runs_script), ..tool("npm", COMMON, NODE_PACKAGES) },
    Program { wrappers: &[Wrapper { options: "", code: "", ..EXEC }, DLX], effects: Some(runs_tool), ..tool("pnpm", "F|filter= C|dir= r|recursive w s|silent h|help", NODE_PACKAGES) },
    Program { wrappers: &[EXEC, DLX], effects: Some(|call| [runs_tool(call), installs_if_bare(call)].concat()), ..tool("yarn", COMMON, YARN_ROWS) },
    Program { wrappers: &[EXEC], effects: Some(installs_if_bare), ..tool("bundle", COMMON, &[INSTALLS, ADDS]) },
    Program { wrappers: &[Wrapper { subcommand: "tool run", options: "from= with=", ..DLX }, RUN], effects: Some(runs_python),
        ..tool("uv", COMMON, const { &[row(&INSTALL, "pip|tool install"), ADDS, PUBLISHES] }) },
    Program { wrappers: &[RUN], ..tool("poetry pdm pipenv", COMMON, &[INSTALLS, ADDS, PUBLISHES]) },
    Program { wrappers: &[Wrapper { options: "spec= python=", by_name: true, resets_path: "*", ..RUN }], ..tool("pipx", COMMON, &[INSTALLS]) },
    Program {
        wrappers: &[Wrapper { options: "n|name= p|prefix= cwd=", chdir: "cwd", resets_path: "*", ..RUN }],
        ..tool("conda mamba micromamba", "n|name= p|prefix= y|yes h|help", const { &[INSTALLS, row(&INSTALL, "create"), row(&INSTALL, "env create|update")] })
    },
    Program { effects: Some(after_toolchain), ..tool("cargo", CARGO, CARGO_ROWS) },
    tool("pip apt apt-get aptitude dnf yum brew port snap flatpak choco winget cpanm cabal stack opam luarocks", COMMON, &[INSTALLS]),
    tool("zypper", COMMON, const { &[INSTALLS, row(&INSTALL, "in")] }),
    tool("apk", COMMON, &[ADDS]),
    tool("go composer", COMMON, const { &[INSTALLS, row(&INSTALL, "get|require")] }),
    tool("gem", COMMON, const { &[INSTALLS, row(&PUBLISH, "push|yank")] }),
    tool("setup.py", "", const { &[row(&INSTALL, "install|develop")] }),
    tool("pacman", "S|sync U|upgrade s|search i|info y u", const { &[row(&INSTALL, "*").with("sync|upgrade").unless("search|info")] }),
    tool("dpkg rpm", "i|install", const { &[row(&INSTALL, "").with("install")] }),
    tool("flit vsce changeset", COMMON, &[PUBLISHES]),
    Program { effects: Some(runs_in_workspace), ..tool("lerna", COMMON, &[PUBLISHES]) },
    super::partly("turbo", COMMON, runs_in_workspace),
    tool("mvn mvnw", "-pl= rf= f= s= P= D= l=", const { &[row(&PUBLISH, ".. deploy"), row(&DESTROY, ".. flyway:clean|liquibase:dropAll")] }),
    tool("gradle gradlew", "x|exclude-task= tests= task= p= P= D= m", const { &[row(&PUBLISH, ".. publish|*:publish").unless("m"), row(&DESTROY, ".. flywayClean|*:flywayClean").unless("m")] }),
    tool("twine", "h|help", const { &[row(&PUBLISH, "upload")] }),
    tool("dotnet", "h|help", const { &[row(&PUBLISH, "nuget push"), row(&DESTROY, "ef database drop"), row(&DESTROY, "ef database update 0")] }),
];

/// `yarn prisma migrate reset`.
pub(super) fn runs_tool(call: &Invocation) -> Vec<Effect> {
    [
        call.starts(&Options::parse("+F|filter= C|dir|cwd=", call.args).operands),
        runs_script(call),
    ]
    .concat()
}

/// npm takes only a few names without `run`.
fn runs_script(call: &Invocation) -> Vec<Effect> {
    // To pnpm, `-w` is the workspace's root.
    let short = if call.name == "pnpm" { "w " } else { "w|" };
    // npm's `-ws` is one option, and no `-w s`.
    let spelled_out = |arg: &Text| {
        if arg.is("-ws") {
            Text::literal("--workspaces")
        } else {
            arg.clone()
        }
    };
    let args: Vec<_> = call.args.iter().map(spelled_out).collect();
    let options = Options::parse(
        &format!("prefix|C|dir|cwd= {short}workspace|F|filter= r|recursive|workspaces"),
        &args,
    );
    let mut is_for_all = options.has("recursive");
    let (member, operands) = match &options.operands[..] {
        [workspaces, rest @ ..] if call.name == "yarn" && workspaces.is("workspaces") => {
            is_for_all = true;
            (
                None,
                &rest[usize::from(rest.first().is_some_and(|verb| verb.is("foreach")))..],
            )
        }
        [workspace, member, rest @ ..] if call.name == "yarn" && workspace.is("workspace") => {
            (Some(member), rest)
        }
        all => (options.value("workspace"), all),
    };
    let words: &[Text] = match operands {
        _ if options.has("help") => &[],
        [run, words @ ..] if run.is("run") || run.is("run-script") => words,
        [name, ..]
            if call.name != "npm"
                || ["test", "start", "stop", "restart"]
                    .iter()
                    .any(|own| name.is(own)) =>
        {
            operands
        }
        _ => &[],
    };
    let file = match member {
        Some(member) if !member.bytes.contains(&b'*') => TaskFile::Member(member.clone()),
        None if !is_for_all => TaskFile::Package,
        _ => TaskFile::Workspace,
    };
    let task = || Task {
        file,
        folder: options.value("prefix").cloned(),
        words: words.to_vec(),
    };
    (!words.is_empty())
        .then(task)
        .map(Effect::Task)
        .into_iter()
        .collect()
}

/// `turbo run reset`, `turbo reset` and `lerna run reset`.
fn runs_in_workspace(call: &Invocation) -> Vec<Effect> {
    let names = match &call.options.operands[..] {
        _ if call.options.has("help|dry|dry-run") => &[],
        [run, names @ ..] if run.is("run") => names,
        names if call.name == "turbo" => names,
        _ => &[],
    };
    let member = call
        .options
        .value("filter|scope")
        .filter(|name| !name.bytes.contains(&b'*'));
    let task = |name: &Text| Task {
        file: member
            .cloned()
            .map_or(TaskFile::Workspace, TaskFile::Member),
        folder: None,
        words: vec![name.clone()],
    };
    names.iter().map(task).map(Effect::Task).collect()
}

/// `uv run -` takes its program from stdin.
fn runs_python(call: &Invocation) -> Vec<Effect> {
    let is_run = call.options.operands.len() > 1 && call.options.operands[0].is("run");
    if is_run {
        super::downloads::runs_download(call, 1)
    } else {
        Vec::new()
    }
}

fn installs_if_bare(call: &Invocation) -> Vec<Effect> {
    let is_bare = call.options.operands.is_empty() && !call.options.has("v|version|help");
    let has_any_word = call.args.iter().any(|arg| !arg.bytes.starts_with(b"-"));
    (is_bare && (!has_any_word || call.options.given.iter().all(|given| given.listed)))
        .then_some(Effect::Fires(&INSTALL, None))
        .into_iter()
        .collect()
}

/// `cargo +nightly publish`.
fn after_toolchain(call: &Invocation) -> Vec<Effect> {
    let rest = call
        .args
        .split_first()
        .filter(|(first, _)| first.bytes.starts_with(b"+"));
    rest.into_iter()
        .flat_map(|(_, args)| super::rows::fired(CARGO_ROWS, CARGO, args))
        .collect()
}
