//! Interpreters: where their code is, and which tool they start.

use bstr::ByteSlice;

use super::downloads::runs_download;
use super::files::edits_in_place;
use super::inline_code::{self, Language};
use super::packages::{INSTALL, NODE_PACKAGES};
use super::rows::row;
use super::{Effect, How, Invocation, Program, Role, Task, TaskFile, described, partly, writes};
use crate::syntax::Text;

const NODE: &str = "+e|eval|p|print|code= r|require= input-type= run= c|check";

const fn interpreter(
    names: &'static str,
    grammar: &'static str,
    effects: fn(&Invocation) -> Vec<Effect>,
) -> Program {
    Program {
        role: Role::Interpreter,
        ..partly(names, grammar, effects)
    }
}

pub const PROGRAMS: &[Program] = &[
    interpreter("python pypy", "+c|code= m= W= X= B u I E O s S q", python),
    interpreter("node nodejs", NODE, node),
    Program {
        rows: NODE_PACKAGES,
        wrappers: &[super::wrappers::Wrapper {
            subcommand: "x",
            ..super::wrappers::BY_NAME
        }],
        ..interpreter("bun", "e|eval|p|print|code= F|filter= cwd=", script_or_tool)
    },
    interpreter(
        "perl",
        "+e|E|code= i=? I= M= m= F=? x=? C=? l=? 0=? n p a w",
        edit_or_code,
    ),
    interpreter("ruby", "+e|code= i=? I= r= n p a l w", edit_or_code),
    interpreter("php", "+d= r|R|code= f|script=", |call| {
        // What follows `--` is for a program on stdin.
        let script = if call.options.before_dashes == Some(0) {
            usize::MAX
        } else {
            0
        };
        [
            runs_download(call, script),
            call.starts(&call.options.operands),
        ]
        .concat()
    }),
    interpreter("java", "+", |_| Vec::new()),
    interpreter("deno", "A", |call| {
        if call.options.operands.is_empty() {
            Vec::new()
        } else {
            runs_download(call, 1)
        }
    }),
    interpreter("pwsh powershell", "+e|E|c|eval|code= f|script=", |call| {
        [runs_download(call, 0), super::devices::on_windows(call)].concat()
    }),
    interpreter(
        "lua luajit julia tclsh osascript tsx ts-node elixir groovy nu",
        "+e|E|c|eval|code= f|script=",
        |call| runs_download(call, 0),
    ),
    described(
        "awk gawk mawk",
        "+i|include= F|field-separator= v|assign= f|file= E|exec= e|source= l|load= W=",
        awk,
    ),
    Program {
        rows: &[row(&INSTALL, "CMD INSTALL")],
        ..partly("R Rscript", "e|code= f|file|script=", r)
    },
];

fn code(call: &Invocation, language: Language) -> Vec<Effect> {
    let given: Vec<_> = call.options.values("code").cloned().collect();
    let reads_stdin = given.is_empty()
        && call
            .options
            .operands
            .first()
            .is_none_or(|script| script.is("-"));
    let code = if reads_stdin {
        call.stdin.cloned()
    } else {
        Some(Text::join(&given, "\n"))
    };
    code.iter()
        .flat_map(|code| inline_code::effects(code, language))
        .chain(runs_download(call, 0))
        .collect()
}

fn node(call: &Invocation) -> Vec<Effect> {
    match call.options.value("run") {
        Some(script) => {
            let words = [std::slice::from_ref(script), &call.options.operands].concat();
            vec![Effect::Task(Task {
                file: TaskFile::Package,
                folder: None,
                words,
            })]
        }
        None => [
            code(call, Language::JavaScript),
            call.starts(&call.options.operands),
        ]
        .concat(),
    }
}

fn python(call: &Invocation) -> Vec<Effect> {
    match call.options.value("m") {
        Some(module) if module.is("venv") => writes(
            How::Extend,
            call.options
                .operands
                .iter()
                .filter(|word| !word.bytes.starts_with(b"-")),
        ),
        // What follows `-m MODULE` is the module's own.
        Some(module) => {
            let own = call
                .args
                .iter()
                .position(|arg| arg.bytes.ends_with(&module.bytes))
                .map_or(0, |at| at + 1);
            call.starts(&[std::slice::from_ref(module), &call.args[own..]].concat())
        }
        None => [
            code(call, Language::Other),
            call.starts(&call.options.operands),
        ]
        .concat(),
    }
}

fn script_or_tool(call: &Invocation) -> Vec<Effect> {
    let by_run = call.options.operands.len() > 1 && call.options.operands[0].is("run");
    [
        code(call, Language::JavaScript),
        super::packages::runs_tool(call),
        if by_run {
            runs_download(call, 1)
        } else {
            Vec::new()
        },
    ]
    .concat()
}

fn edit_or_code(call: &Invocation) -> Vec<Effect> {
    let scripts: Vec<_> = call.options.values("code").collect();
    let others = match call.options.has("i") {
        true => edits_in_place(
            call.operands_from(usize::from(scripts.is_empty())),
            &scripts,
        ),
        false => call.starts(&call.options.operands),
    };
    [code(call, Language::Other), others].concat()
}

fn awk(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    let is_first_operand_code = !options.has("file|exec|source");
    let (code, files) = match &options.operands[..] {
        [code, files @ ..] if is_first_operand_code => (vec![code], files),
        files => (options.values("source").collect(), files),
    };
    let is_in_place = options
        .values("include")
        .chain(options.values("file"))
        .any(|library| matches!(library.base_name(), "inplace" | "inplace.awk"))
        || code
            .iter()
            .any(|code| code.bytes.contains_str("@include \"inplace"));

    let mut effects = Vec::new();
    if is_in_place {
        effects.extend(writes(How::Truncate, files));
    }
    for code in &code {
        effects.extend(inline_code::effects(code, Language::Awk));
    }
    let only_prints = |code: &&Text| {
        code.is_known()
            && code.bytes.find_byteset(b">|").is_none()
            && !code.bytes.contains_str("system")
    };
    let runs_unread_code = options.has("file|exec|load") || options.has("include") && !is_in_place;
    if code.is_empty() || runs_unread_code || !code.iter().all(only_prints) {
        effects.push(Effect::Unknown);
    }
    effects
}

fn r(call: &Invocation) -> Vec<Effect> {
    const INSTALLERS: [&str; 5] = [
        "install.packages(",
        "::install",
        "install_github(",
        "pak::pak(",
        "renv::restore(",
    ];
    let installs = call
        .args
        .iter()
        .chain(call.stdin)
        .any(|code| INSTALLERS.iter().any(|name| code.bytes.contains_str(name)));
    installs
        .then_some(Effect::Fires(&INSTALL, Some("It installs packages".into())))
        .into_iter()
        .chain(runs_download(call, 0))
        .collect()
}
