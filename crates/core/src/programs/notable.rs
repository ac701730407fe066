//! Calls that belong in the morning's report whether or not they change a file.

use super::named;
use crate::syntax::{Call, Options};
use crate::words::among;

/// Programs, and the subcommands of theirs that count. With none, every call does.
type Table = [(&'static str, &'static str)];

const OUTBOUND: &Table = &[
    ("git", "push"),
    (
        "npm pnpm yarn bun cargo poetry uv hatch flit pdm deno",
        "publish",
    ),
    ("twine", "upload"),
    ("docker podman gem helm", "push"),
    ("terraform tofu terragrunt kubectl oc", "apply"),
    (
        "fly flyctl wrangler netlify vercel firebase serverless sls cdk sam",
        "deploy",
    ),
    ("pulumi", "up"),
];
/// Their subcommand is a noun, and then one of these.
const FORGES: &str = "gh glab";
const FORGE_VERBS: &str = "create merge close comment review edit upload";

const VERIFICATION: &Table = &[
    (
        "pytest tox nox jest vitest mocha rspec phpunit tsc ctest ninja make",
        "",
    ),
    ("cargo", "test build check clippy nextest"),
    ("go dotnet swift zig mix deno", "test build"),
    ("npm pnpm yarn bun", "test t build"),
    ("mvn gradle gradlew", "test build check verify package"),
];

fn operands(call: &Call) -> Vec<String> {
    let options = Options::parse(named(call.program()).grammar, call.arguments());
    let words = options
        .operands
        .iter()
        .map(|word| String::from_utf8_lossy(&word.bytes).into_owned());
    words.filter(|word| word != "run").collect()
}

fn is_in(table: &Table, call: &Call) -> bool {
    let program = call.program();
    table.iter().any(|(programs, verbs)| {
        among(program, programs)
            && (verbs.is_empty()
                || operands(call)
                    .first()
                    .is_some_and(|verb| among(verb, verbs)))
    })
}

/// Whether it sends something off the machine that no undo takes back.
pub fn is_outbound(call: &Call) -> bool {
    let is_a_trial = || {
        call.arguments()
            .iter()
            .any(|word| word.bytes.starts_with(b"--dry-run") || word.is("--help"))
    };
    let changes_a_forge = among(call.program(), FORGES)
        && operands(call)
            .get(1)
            .is_some_and(|verb| among(verb, FORGE_VERBS));
    (changes_a_forge || is_in(OUTBOUND, call)) && !is_a_trial()
}

/// Whether it runs tests or a build.
pub fn is_verification(call: &Call) -> bool {
    let runs_tests = matches!(call.arguments(), [option, module, ..] if option.is("-m") && (module.is("pytest") || module.is("unittest")));
    runs_tests || is_in(VERIFICATION, call)
}
