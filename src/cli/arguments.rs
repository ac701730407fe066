//! The commands and their help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

use super::{explain, log};
use crate::cli::{diff, history, recover, rewind, sessions};
use crate::setup::{InstallOptions, Selection};

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}

/// A guard between an AI coding agent and its shell: what would be lost is kept, and one undo brings it back
#[derive(Parser)]
#[command(name = "reprieve", version, after_help = examples!("reprieve install", "reprieve explain 'git clean -fd'", "reprieve status", "reprieve undo"))]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Set up the guard in agent clients such as Claude Code, or set up a guarded shell
    #[command(after_help = examples!("reprieve install", "reprieve install codex --trust", "reprieve install claude --project --dry-run", "reprieve install shell"))]
    Install(InstallOptions),
    /// Remove what `install` added, and keep what was saved
    #[command(after_help = examples!("reprieve uninstall", "reprieve uninstall gemini --project"))]
    Uninstall(Selection),
    /// Prove that the guard is on; exits with 1 if something needs fixing
    #[command(after_help = examples!("reprieve doctor"))]
    Doctor,
    /// Show what would happen to a command, and run nothing
    #[command(after_help = examples!("reprieve explain 'rm -r build notes'", "reprieve explain --json --preset strict 'git push'", "reprieve explain - < script.sh"))]
    Explain(explain::Options),
    /// Report on this project: what is missing, what waits, and what each session did
    #[command(after_help = examples!("reprieve status", "reprieve status --short"))]
    Status {
        /// One line, for a prompt or a status bar
        #[arg(long)]
        short: bool,
    },
    /// Take a loss off the report; it can still be restored
    #[command(after_help = examples!("reprieve dismiss k3f9a2mq", "reprieve dismiss notes/old.txt"))]
    Dismiss {
        #[arg(value_name = "ID|PATH")]
        what: PathBuf,
    },
    /// Show the prompt and the session behind each line of a file
    #[command(after_help = examples!("reprieve blame src/app.py"))]
    Blame { path: PathBuf },
    /// Write the whole project, as it was at some step, into a new folder
    #[command(after_help = examples!("reprieve export k3f9a2mq /tmp/then", "reprieve export --at 'yesterday 23:00' /tmp/then"))]
    Export(history::Options),
    /// Verify the store and mend what can be; exits with 1 if something cannot be restored
    #[command(after_help = examples!("reprieve check"))]
    Check,
    /// Delete every kept version of a file or folder, such as a secret
    #[command(after_help = examples!("reprieve forget .env"))]
    Forget {
        path: PathBuf,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Report on all projects, list every decision, or tell what happened to a file
    #[command(after_help = examples!("reprieve log", "reprieve log --all --project --since 8h", "reprieve log src/app.py", "reprieve log '*meeting*' --since yesterday"))]
    Log(log::Options),
    /// Show what was kept of one command, beside today's files, or why it was refused
    #[command(after_help = examples!("reprieve show k3f9a2mq"))]
    Show {
        id: String,
        /// Print JSON, for programs
        #[arg(long)]
        json: bool,
    },
    /// List the agents' conversations, or the prompts and commands of one
    #[command(after_help = examples!("reprieve sessions", "reprieve sessions --since 'last night' --json", "reprieve sessions 5f2c"))]
    Sessions(sessions::Options),
    /// Show what a command, a prompt or a session changed, as a patch that `git apply` takes
    #[command(after_help = examples!("reprieve diff k3f9a2mq", "reprieve diff --session 5f2c --stat", "reprieve diff --session 5f2c src"))]
    Diff(diff::Options),
    /// Take back a session, a prompt, or all since some moment, and keep everyone else's work
    #[command(after_help = examples!("reprieve rewind --session 5f2c --dry-run", "reprieve rewind --turn last --patch", "reprieve rewind --to works src", "reprieve rewind --to 'yesterday 23:00'"))]
    Rewind(rewind::Options),
    /// Name this moment, to rewind to it later; `list` lists the names
    #[command(after_help = examples!("reprieve checkpoint works", "reprieve checkpoint list"))]
    Checkpoint { name: Option<String> },
    /// Browse sessions, their commands and their changes on a full screen, and take things back
    #[command(after_help = examples!("reprieve review"))]
    Review,
    /// Bring back all that one command destroyed
    #[command(after_help = examples!("reprieve undo", "reprieve undo k3f9a2mq --dry-run"))]
    Undo(recover::UndoOptions),
    /// Get one file or folder back, also from inside a trashed folder
    #[command(after_help = examples!("reprieve restore notes/todo.txt", "reprieve restore src/app.py --from k3f9a2mq --to /tmp/old"))]
    Restore(recover::RestoreOptions),
    /// Keep what one command destroyed from ever expiring
    #[command(after_help = examples!("reprieve pin k3f9a2mq", "reprieve pin k3f9a2mq --remove"))]
    Pin {
        id: String,
        /// Let it expire again
        #[arg(long)]
        remove: bool,
    },
    /// List or empty what reprieve has kept
    #[command(subcommand, after_help = examples!("reprieve trash list", "reprieve trash empty"))]
    Trash(TrashCommand),
    /// Approve a refused command, from a terminal of your own
    #[command(after_help = examples!("reprieve allow k3f9a2mq", "reprieve allow k3f9a2mq --run", "reprieve allow k3f9a2mq --always"))]
    Allow {
        id: String,
        /// Write an exception for this command and directory into your configuration
        #[arg(long)]
        always: bool,
        /// Run it now, guarded, in its directory
        #[arg(long)]
        run: bool,
    },
    /// Turn down a command that waits for approval
    #[command(after_help = examples!("reprieve deny k3f9a2mq"))]
    Deny { id: String },
    /// List, show and test the rules
    #[command(after_help = examples!("reprieve rules --preset strict", "reprieve rules show git.force-push", "reprieve rules test"))]
    Rules {
        /// `list`, `show ID`, `test`, or `page` for the reference in Markdown
        #[arg(value_name = "WHAT")]
        words: Vec<String>,
        /// Use this preset instead of the configured one
        #[arg(long, value_name = "NAME", value_parser = explain::presets())]
        preset: Option<String>,
        /// Print the list as JSON
        #[arg(long)]
        json: bool,
    },
    /// Start a program, such as an agent, with a guarded shell and a guarded `rm`, `find` and `git`
    #[command(after_help = examples!("reprieve run -- gemini", "reprieve run --watch -- claude"))]
    Run {
        /// Also keep what any program destroys anywhere on the machine; `sudo` then cannot work
        #[arg(long)]
        watch: bool,
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        argv: Vec<OsString>,
    },
    /// Be a shell that vets every command; it takes the real shell's arguments, after `--watch` if that is wanted
    #[command(after_help = examples!("reprieve shell", "reprieve shell -lc 'make clean'", "reprieve shell --watch"))]
    Shell {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Be GNU rm, with all its options, but send what exists nowhere else to the trash
    #[command(after_help = examples!("reprieve rm -r drafts", "reprieve rm -iv -- -odd-name"))]
    Rm {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run one program under guard, keeping what it would destroy; rewrites use this
    #[command(after_help = examples!("reprieve exec git clean -fd", "reprieve exec cp draft.md final.md"))]
    Exec {
        #[arg(required = true, allow_hyphen_values = true, value_name = "PROGRAM")]
        argv: Vec<OsString>,
    },
    /// Keep a file that is about to be overwritten, and print its name; rewritten redirections use this
    #[command(after_help = examples!("date > \"$(reprieve keep -- \"$file\")\""))]
    Keep { file: OsString },
    /// Answer one hook event of an agent client, from stdin
    #[command(after_help = examples!("reprieve hook --agent codex < event.json"))]
    Hook {
        /// The client to answer as, if the event does not tell
        #[arg(long, value_name = "NAME", value_parser = crate::clients::ALL.map(|client| client.name))]
        agent: Option<String>,
        /// Say nothing if the client's settings start the hook too
        #[arg(long)]
        plugin: bool,
    },
    /// Print completions for a shell
    #[command(after_help = examples!("reprieve completions bash > ~/.local/share/bash-completion/completions/reprieve"))]
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    #[command(after_help = examples!("reprieve man > ~/.local/share/man/man1/reprieve.1", "reprieve man | man -l -"))]
    Man,
}

#[derive(Subcommand)]
pub enum TrashCommand {
    /// List what reprieve has put in the trash
    #[command(after_help = examples!("reprieve trash list"))]
    List {
        /// Print JSON, for programs
        #[arg(long)]
        json: bool,
    },
    /// Delete for good all that reprieve has kept and nobody has pinned
    #[command(after_help = examples!("reprieve trash empty --yes"))]
    Empty {
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Apply the retention limits now; this also happens by itself, in the background
    #[command(after_help = examples!("reprieve trash expire"))]
    Expire,
}

/// One page, with each command's help under the overview.
pub fn man_page() -> std::io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let mut root = Arguments::command().disable_help_subcommand(true);
    root.build();
    let overview = clap_mangen::Man::new(root.clone());
    overview.render_title(&mut page)?;
    overview.render_name_section(&mut page)?;
    overview.render_synopsis_section(&mut page)?;
    overview.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    for command in root.get_subcommands_mut() {
        let help = command
            .render_long_help()
            .to_string()
            .replace('\\', "\\e")
            .replace('-', "\\-");
        let lines: String = help.lines().map(|line| format!("\\&{line}\n")).collect();
        page.extend(format!(".SS {}\n.nf\n{lines}.fi\n", command.get_name()).bytes());
    }
    overview.render_version_section(&mut page).map(|()| page)
}
