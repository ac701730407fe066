//! HTTP clients: what they save, and what they ask another host to delete.

use bstr::ByteSlice;

use super::{Effect, How, Invocation, Prints, Program, described, partly, writes};
use crate::syntax::{Options, Text};
use crate::words::{Says, among, is_lasting, words_of};

rules! {
    DELETE = "http.delete" Ask,
        "No undo reaches another host.",
        "Fetch it with a GET, show the user what would go, and leave it to them.",
        fires ["curl -X DELETE https://api.example.com/v2/volumes/7", "http DELETE example.com/repos/shop/app", "curl example.com/graphql -d '{\"query\": \"mutation { projectDelete(id: 7) }\"}'"],
        passes ["curl -X DELETE localhost:3000/projects/7", "curl -X DELETE https://example.com/projects/7/comments/3", "curl https://example.com/projects/7"];
}

const CURL: &str = "o|output= H|header= d|data= data-raw= data-binary= json= url= unix-socket= X|request= u|user= A|user-agent= e|referer= \
    F|form= w|write-out= m|max-time= connect-timeout= retry= x|proxy= b|cookie= c|cookie-jar= D|dump-header= T|upload-file= \
    s|silent S|show-error f|fail L|location k|insecure I|head i|include v|verbose G|get N|no-buffer compressed";
const WGET: &str = "O|output-document= P= o= U= t= T= q|quiet method= header= body-data|post-data=";
const HTTPIE: &str = "a|auth= A|auth-type= o|output= p|print= raw= session= timeout= j|json f|form v|verbose offline";

pub const PROGRAMS: &[Program] = &[
    Program {
        prints: Prints::Download,
        ..described("curl curlie", CURL, curl).irreversible()
    },
    Program {
        prints: Prints::Download,
        ..partly("wget", WGET, wget)
    },
    Program {
        prints: Prints::Download,
        ..partly("http https xh xhs", HTTPIE, httpie)
    },
];

fn curl(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    let mut urls = Vec::new();
    if !options.has("unix-socket") {
        urls.extend(options.operands.iter().chain(options.values("url")));
    }
    let urls = urls.into_iter();
    let bodies: Vec<_> = options
        .values("data|data-raw|data-binary|json")
        .chain(call.stdin)
        .collect();
    [
        call.outputs("output|cookie-jar|dump-header"),
        sent(options.value("request"), urls, &bodies),
    ]
    .concat()
}

fn wget(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    let saved = if options.has("O") {
        call.outputs("O")
    } else {
        writes(How::Extend, options.values("P"))
    };
    [
        saved,
        sent(
            options.value("method"),
            &options.operands,
            &Vec::from_iter(options.values("body-data")),
        ),
    ]
    .concat()
}

fn httpie(call: &Invocation) -> Vec<Effect> {
    let (method, url, items) = match &call.options.operands[..] {
        _ if call.options.has("offline") => return Vec::new(),
        [method, url, items @ ..] if method.bytes.iter().all(u8::is_ascii_alphabetic) => {
            (Some(method), url, items)
        }
        [url, items @ ..] => (None, url, items),
        [] => return Vec::new(),
    };
    let bodies: Vec<_> = items
        .iter()
        .chain(call.options.values("raw"))
        .chain(call.stdin)
        .collect();
    [call.outputs("output"), sent(method, [url], &bodies)].concat()
}

pub(super) fn azure_rest(call: &Invocation) -> Vec<Effect> {
    let options = Options::parse("m|method= u|url|uri=", call.args);
    let path = if options
        .operands
        .first()
        .is_some_and(|first| first.is("rest"))
    {
        options.value("url")
    } else {
        None
    };
    path.and_then(|path| deletion(options.value("method"), path, []))
        .map(|thing| Effect::Fires(&DELETE, Some(thing)))
        .into_iter()
        .collect()
}

fn sent<'a>(
    method: Option<&Text>,
    urls: impl IntoIterator<Item = &'a Text>,
    bodies: &[&Text],
) -> Vec<Effect> {
    let deleted = urls
        .into_iter()
        .filter(|url| !is_local(&url.lossy()))
        .find_map(|url| deletion(method, url, bodies.iter().copied()));
    deleted
        .map(|thing| Effect::Fires(&DELETE, Some(thing)))
        .into_iter()
        .collect()
}

/// A host that is not known may be any.
pub(super) fn is_local(url: &str) -> bool {
    let authority = url
        .split_once("://")
        .map_or(url, |(_, rest)| rest)
        .split(['/', '?'])
        .next()
        .unwrap_or_default();
    let address = authority.rsplit('@').next().unwrap_or_default();
    let host = address
        .strip_prefix('[')
        .map_or_else(
            || address.split(':').next(),
            |inside| inside.split(']').next(),
        )
        .unwrap_or_default();
    let is_own = |address: std::net::IpAddr| address.is_loopback() || address.is_unspecified();
    host.is_empty()
        || host.rsplit('.').next() == Some("localhost")
        || host.parse().is_ok_and(is_own)
}

/// Words for the lasting thing that a request deletes, if it does.
pub(super) fn deletion<'a>(
    method: Option<&Text>,
    url: &Text,
    bodies: impl IntoIterator<Item = &'a Text>,
) -> Option<String> {
    let without_query = |url: &str| url.split(['?', '#']).next().unwrap_or_default().to_owned();
    let path = without_query(&url.lossy());
    let target = without_query(&url.display());
    if method.is_some_and(|method| method.bytes.eq_ignore_ascii_case(b"DELETE"))
        && names_lasting_thing(&path)
    {
        return Some(format!("It deletes {target}"));
    }
    bodies
        .into_iter()
        .find_map(deleting_mutation)
        .map(|call| format!("It sends the mutation `{call}` to {target}"))
}

/// In `projects/7` that is the project, and in `projects/7/labels/bug` a label.
fn names_lasting_thing(url: &str) -> bool {
    let path = url.split_once("://").map_or(url, |(_, rest)| {
        rest.trim_start_matches(|letter| letter != '/')
    });
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    parts.iter().enumerate().any(|(at, part)| {
        let is_lasting = words_of(part).last().is_some_and(|noun| is_lasting(noun));
        match parts.len() - 1 - at {
            _ if *part == "heads" && at > 0 && parts[at - 1] == "refs" => true,
            0 => is_lasting && (at == 0 || !parts[at - 1].ends_with('s')),
            1 => is_lasting,
            2 => among(part, "repos repositories"),
            _ => false,
        }
    })
}

pub fn deleting_mutation(body: &Text) -> Option<String> {
    let start = body.bytes.find("mutation")?;
    let text = crate::syntax::show_unknowns(&body.bytes[start..]).replace("\\n", " ");
    let selection = text.split_once('{')?.1;
    selection.match_indices('(').find_map(|(at, _)| {
        let name = selection[..at]
            .trim_end()
            .rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next()?;
        let arguments = selection[at..].split_inclusive(')').next()?;
        matches!(Says::of(&words_of(name)), Says::Deletes(noun) if is_lasting(&noun))
            .then(|| format!("{name}{arguments:.80}"))
    })
}
