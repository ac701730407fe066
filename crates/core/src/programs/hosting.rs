//! Hosting platforms.

use super::databases::{DESTROY, executes_sql};
use super::rows::{Row, row};
use super::wrappers::{WRAPS, Wrapper};
use super::{Effect, Invocation, Program, tool};

rules! {
    HOSTED = "hosting.delete" Ask,
        "It deletes or resets an app, a machine, a volume, a database or a domain on a hosting platform.",
        "Show the user what would go, and leave it to them.",
        fires ["vercel project rm shop", "fly volumes destroy vol_1", "heroku pg:reset --app shop", "wrangler d1 delete shop", "doctl compute droplet delete 7"],
        passes ["vercel env rm TOKEN", "fly volumes list", "heroku config:unset TOKEN", "wrangler kv key delete a", "netlify deploy --prod"];
}

const COMMON: &str = "a|app= t|token|access-token= c|config= e|env|environment= P|project|project-id= scope= cwd= y|yes f|force h|help";

const fn hosted(words: &'static str) -> Row {
    row(&HOSTED, words)
}

const VERCEL: &[Row] = &[
    hosted("project|projects|domain|domains|integration-resource|ir rm|remove"),
    hosted("blob store rm|remove"),
    hosted("blob delete-store|empty-store"),
];
const FLY: &[Row] = &[
    hosted("destroy"),
    hosted(
        "apps|app|volumes|volume|vol|v|machines|machine|m|mpg|redis|storage|tigris|orgs destroy|delete|remove|rm",
    ),
];
const HEROKU: &[Row] = &[
    hosted("destroy|apps:destroy|apps:delete|spaces:destroy|addons:destroy|addons:remove"),
    hosted("pg:reset|pg:copy|pg:push|pg:backups:restore|pg:backups:delete"),
    hosted("apps|addons|pg|pg:backups destroy|reset|restore|delete"),
];
const WRANGLER: &[Row] = &[
    hosted("delete"),
    hosted("d1|kv:namespace|vectorize|queues delete"),
    hosted("kv|r2|pages namespace|bucket|project delete"),
    hosted("d1 time-travel restore"),
];
const DIGITALOCEAN: &[Row] = &[
    hosted("compute droplet|d|volume|vol|snapshot|s|image|domain delete|del|rm|d"),
    hosted("compute droplet-action|da rebuild|restore"),
    hosted("databases|database|db|dbs|d|apps|app|a|registry|projects delete|del|rm|d"),
    hosted("databases|database|db|dbs|kubernetes|kube|k8s|k db|cluster|clusters|c delete|rm|d"),
];
const REMOTE: Wrapper = Wrapper {
    remote: true,
    ..WRAPS
};

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { effects: Some(vercel), ..tool("vercel vc", COMMON, VERCEL) },
    tool("netlify ntl netlify-cli", COMMON, const { &[hosted("sites:delete"), hosted("api deleteSite|deleteDnsZone")] }),
    Program { wrappers: &[Wrapper { subcommand: "ssh console", options: "C|command= a|app=", code: "command", ..REMOTE }], ..tool("fly flyctl", COMMON, FLY) },
    Program { wrappers: &[Wrapper { subcommand: "run", options: "a|app= s|size= e|env=", joins: true, ..REMOTE }], effects: Some(sql_in_option),
        ..tool("heroku", "a|app= c|command= r|remote= confirm= h|help", HEROKU) },
    Program { wrappers: &[Wrapper { subcommand: "run", options: "s|service= e|environment=", ..WRAPS },
        Wrapper { subcommand: "ssh", options: "p|project= s|service= e|environment=", joins: true, ..REMOTE }],
        ..tool("railway", COMMON, const { &[hosted("delete|rm|remove"), hosted("project|service|environment|env|volume|volumes delete|rm|remove")] }) },
    Program { effects: Some(d1), ..tool("wrangler", "c|config= e|env= command= remote local y h|help", WRANGLER) },
    Program { effects: Some(executes_sql), ..tool("supabase", "workdir= no-backup h|help", const { &[
        row(&DESTROY, "db reset"), row(&DESTROY, "stop").with("no-backup"), hosted("projects|branches delete"), hosted("backups restore"), hosted("storage rm").options("r|recursive").with("recursive")] }) },
    tool("neon neonctl", COMMON, const { &[hosted("projects|project|branches|branch|databases|database|db delete"), hosted("branches|branch reset|restore")] }),
    tool("firebase firebase-tools", COMMON, const { &[
        hosted("database:remove|firestore:databases:delete|firestore:backups:delete|firestore:bulkdelete|hosting:sites:delete"), hosted("database:set /"),
        hosted("firestore:delete").options("r|recursive all-collections").with("recursive|all-collections")] }),
    tool("doctl", "t|access-token= context= o|output= f|force h|help", DIGITALOCEAN),
];

/// By a project's name `vercel rm` takes every deployment, and by a URL just one.
fn vercel(call: &Invocation) -> Vec<Effect> {
    let names_deployment =
        |word: &crate::syntax::Text| word.bytes.contains(&b'.') || word.bytes.starts_with(b"dpl_");
    if call.options.operands.iter().skip(1).all(names_deployment) {
        Vec::new()
    } else {
        super::rows::fired(
            &[hosted("rm|remove *").options("s|safe").unless("safe")],
            COMMON,
            call.args,
        )
    }
}

fn sql_in_option(call: &Invocation) -> Vec<Effect> {
    let is_sql = call
        .options
        .operands
        .first()
        .is_some_and(|first| first.is("pg:psql") || first.is("psql") || first.is("d1"));
    let mut given = Vec::new();
    if is_sql {
        given.extend(call.options.values("command").chain(call.stdin));
    }
    given
        .into_iter()
        .map(|statements| Effect::Sql {
            statements: statements.clone(),
            file: None,
        })
        .collect()
}

/// Without `--remote` it works on a local copy.
fn d1(call: &Invocation) -> Vec<Effect> {
    if call.options.has("remote") {
        sql_in_option(call)
    } else {
        Vec::new()
    }
}
