//! A judgement set out for people, and as JSON for programs.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use bstr::ByteSlice;
use serde::Serialize;

use super::text::{Paint, listed, printable, shortened, size};
use crate::programs::Reach;
use crate::rules::{Assessment, Class, Judge, Judgement, Keeping, Target, Verdict};
use crate::syntax::ast::{Access, Span};
use crate::syntax::splice::quote_str;
use crate::syntax::{Call, Host, Site, Text};
use crate::words::plural;
use crate::world::{Kind, WorldExt};

const MAX_SHOWN_CALLS: usize = 40;
const MAX_SHOWN_TARGETS: usize = 20;

const MAY_BE_KEPT: &str = "When it runs, reprieve first tries to keep what it would destroy. If that works, nobody is asked, and `reprieve undo` brings it back.";

#[derive(Serialize)]
pub struct Explanation {
    pub verdict: &'static str,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub alternative: Option<String>,
    /// The text that would run. `None` if nothing would.
    pub command: Option<String>,
    /// Files that would be copied before it does.
    pub keeps: Vec<String>,
    /// `reads`, `known` or `unknown`: how much of what the line does its text tells.
    pub effects: &'static str,
    /// Whether the line would lie between two checkpoints of the project.
    pub checkpoint: bool,
    pub calls: Vec<ExplainedCall>,
    /// What a rule would have kept or refused, had the configuration not allowed it.
    pub allowed_by_configuration: Vec<String>,
    /// What to say of a line about which no rule has anything to say.
    #[serde(skip)]
    pub summary: String,
    /// For a line with unknown effects: how it is covered, and what is not.
    #[serde(skip)]
    pub cover: Option<String>,
    /// The new text, and the parts of it that are new.
    #[serde(skip)]
    pub rewritten: Option<(Vec<u8>, Vec<Span>)>,
}

#[derive(Serialize)]
pub struct ExplainedCall {
    /// `None` for a redirection.
    program: Option<String>,
    args: Vec<String>,
    cwd: Option<String>,
    /// The bytes of the line that name the program or the file.
    span: Option<[usize; 2]>,
    via: Vec<String>,
    verdict: &'static str,
    rule: Option<String>,
    targets: Vec<ExplainedTarget>,
    #[serde(skip)]
    heading: String,
    #[serde(skip)]
    place: String,
}

#[derive(Serialize)]
struct ExplainedTarget {
    path: String,
    class: &'static str,
    why: String,
    files: Option<usize>,
    bytes: Option<u64>,
    /// False if counting stopped early, so that the figures are a lower bound.
    complete: bool,
    #[serde(skip)]
    shown: String,
}

fn explain_target(
    judge: &Judge,
    call: &Call,
    target: &Target,
    budget: &mut usize,
) -> ExplainedTarget {
    let world = judge.world;
    let is_counted =
        target.class != Class::Protected && !target.path.iter().any(|name| name == ".git");
    let counted = if is_counted { target.node } else { None };
    let survey = counted.map(|node| match node.kind {
        Kind::Directory => {
            let survey = world.survey(&target.path, *budget, true);
            *budget = if survey.gap.is_none() {
                budget.saturating_sub(survey.files.len())
            } else {
                *budget / 2
            };
            (
                survey.files.len(),
                survey
                    .files
                    .iter()
                    .filter_map(|file| world.stat(file))
                    .map(|node| node.size)
                    .sum(),
                survey.gap.is_none(),
            )
        }
        _ => (1, node.size, true),
    });
    let near = call
        .cwd
        .known()
        .and_then(|cwd| target.path.strip_prefix(world.resolve_existing(cwd)).ok())
        .filter(|near| !near.as_os_str().is_empty());
    ExplainedTarget {
        path: target.path.display().to_string(),
        class: target.class.name(),
        why: target.why.clone(),
        files: survey.map(|(files, ..)| files),
        bytes: survey.map(|(_, bytes, _)| bytes),
        complete: survey.is_none_or(|(.., complete)| complete),
        shown: near.map_or_else(
            || judge.places.show(&target.path),
            |near| near.display().to_string(),
        ),
    }
}

fn spelled(word: &Text) -> String {
    let needs_quotes =
        word.is_known() && word.bytes.iter().any(|byte| b" '\"\n;&|<>$".contains(byte));
    if !needs_quotes {
        word.display()
    } else if word.bytes.contains(&b'\'') {
        // Masking finds a secret by its quotes, so those inside the word stay as they are.
        format!("\"{}\"", word.lossy())
    } else {
        quote_str(&word.lossy())
    }
}

/// A call's words, and where the first of them is written.
fn words_of(call: &Call) -> (Vec<Text>, Option<&Site>) {
    match &call.redirection {
        Some(redirection) => {
            let operator = match redirection.access {
                Access::Read => "<",
                Access::Truncate => ">",
                Access::Extend => ">>",
            };
            (
                vec![Text::literal(operator), redirection.target.clone()],
                Some(&redirection.word),
            )
        }
        None => (
            call.args.clone(),
            call.args
                .first()
                .and_then(|word| Some(&word.word.as_ref()?.0)),
        ),
    }
}

fn heading(args: &[Text]) -> String {
    const WIDTH: usize = 100;
    // No more words than that can show.
    let mut words = args.iter().take(WIDTH);
    let program = words.next().map(Text::display);
    let words: Vec<_> = program.into_iter().chain(words.map(spelled)).collect();
    shortened(&words.join(" "), WIDTH)
}

fn explain_call(
    judge: &Judge,
    call: &Call,
    found: &Assessment,
    budget: &mut usize,
) -> ExplainedCall {
    let (args, site) = words_of(call);
    let finding = found.refusal().or(found.deferral.as_ref());
    let place = match (call.host, call.cwd.known()) {
        (Host::Remote, _) => "on another host".into(),
        (_, Some(cwd)) => format!("in {}", judge.places.show(cwd)),
        (_, None) => "in a directory not known in advance".into(),
    };
    ExplainedCall {
        program: call
            .args
            .first()
            .map(|_| crate::syntax::show_unknowns(call.program().as_bytes())),
        args: args.iter().map(Text::display).collect(),
        cwd: call.cwd.known().map(|cwd| cwd.display().to_string()),
        span: site
            .and_then(|site| site.line_span())
            .map(|span| [span.start, span.end]),
        via: call.via.clone(),
        verdict: found.refusal().map_or(
            if found.deferral.is_some() {
                "rewrite"
            } else {
                "allow"
            },
            |finding| finding.action.name(),
        ),
        rule: finding.map(|finding| finding.rule.clone()),
        targets: found
            .targets
            .iter()
            .map(|target| explain_target(judge, call, target, budget))
            .collect(),
        heading: heading(&args),
        place: if call.via.is_empty() {
            place
        } else {
            format!("{place}, through {}", call.via.join(" and "))
        },
    }
}

fn colour(word: &str) -> Style {
    let colour = match word {
        "block" | "protected" | "repository" => AnsiColor::Red,
        "ask" => AnsiColor::Magenta,
        "rewrite" | "only copy" | "unresolved" => AnsiColor::Yellow,
        _ => AnsiColor::Green,
    };
    colour.on_default()
}

/// Why an unknown program would run with no checkpoint around it, if it would.
fn lack_of_checkpoint(judge: &Judge) -> Option<String> {
    if !judge.config.checkpoint.enabled {
        Some("checkpoints are turned off".into())
    } else if !judge.can_walk_project() {
        Some(format!(
            "no checkpoint is taken of {}",
            judge.places.show(&judge.project)
        ))
    } else {
        None
    }
}

fn cover(judge: &Judge, judgement: &Judgement) -> Option<String> {
    const UNREAD: &str = "Not all that it does can be read from its text";
    let is_asked = matches!(judgement.verdict, Verdict::Ask(..));
    let mut stakes = judgement.calls.iter().flat_map(|(_, found)| &found.stakes);
    if is_asked && judge.keeping == Keeping::Untried && stakes.any(|at| at.lifts_a_question) {
        return Some(MAY_BE_KEPT.into());
    }
    if judgement.reach() != Reach::Unknown || judgement.verdict.plan().is_none() {
        return None;
    }
    let project = judge.places.show(&judge.project);
    Some(match lack_of_checkpoint(judge) {
        Some(why) => format!("{UNREAD}, and {why}. What it destroys by itself is lost."),
        None if is_asked => format!(
            "If it is approved, it runs between two checkpoints of {project}. Those hold only this machine's files."
        ),
        None => format!(
            "{UNREAD}, so it runs between two checkpoints of {project}.\n  \
             The project's files come back with `reprieve undo`. So do files that it points at elsewhere, and on Linux any that the trace sees it destroy."
        ),
    })
}

fn waived(judge: &Judge, judgement: &Judgement) -> Vec<String> {
    let of_call = |found: &Assessment| {
        // A rule first tells what the call does, and then what that would lose.
        let mut waived = found.waived.clone();
        waived.reverse();
        waived.dedup_by_key(|(rule, _)| *rule);
        waived
    };
    let waived = judgement.calls.iter().flat_map(|(_, found)| of_call(found));
    waived
        .map(|(rule, detail)| {
            judge
                .config
                .keywords
                .mask(&format!("{detail} (rule {rule})"))
        })
        .collect()
}

fn summary(judge: &Judge, judgement: &Judgement, has_cover: bool) -> String {
    let keeps = judgement.verdict.plan().map_or(0, |plan| plan.keeps.len());
    let waived = waived(judge, judgement);
    if !waived.is_empty() {
        let is_walked = judgement.reach() == Reach::Unknown && judge.can_walk_project();
        let is_covered = judge.config.checkpoint.enabled
            && (is_walked || judgement.changed_in_place().next().is_some());
        let outcome = if is_covered {
            "Only files that a checkpoint holds come back"
        } else {
            "No copy is kept, so that is lost"
        };
        format!(
            "Allowed by your configuration. {}. {outcome}.",
            listed(&waived, 3)
        )
    } else if let Some(why) = judgement
        .calls
        .iter()
        .find_map(|(_, found)| found.unparsed.as_ref())
    {
        format!(
            "It cannot be parsed ({why}). No rule is about any of its words, so it is left to the shell."
        )
    } else if keeps > 0 {
        format!(
            "It runs as written, after a copy of {} is kept for `reprieve undo`.",
            plural(keeps, "path")
        )
    } else if has_cover {
        "It runs as written.".into()
    } else {
        "Nothing that matters would be lost.".into()
    }
}

impl Explanation {
    /// `budget` bounds how many entries are counted, over all targets.
    pub fn new(judge: &Judge, line: &[u8], judgement: &Judgement, mut budget: usize) -> Self {
        let verdict = &judgement.verdict;
        let finding = verdict.finding();
        let rewritten = verdict.plan().and_then(|plan| plan.rewritten.clone());
        let is_shown = |(call, found): &&(Call, Assessment)| {
            (!call.args.is_empty() || call.redirection.is_some())
                && (!call.transparent || !found.refusals.is_empty())
                || !found.targets.is_empty()
        };
        let is_unknown = judgement.reach() == Reach::Unknown && verdict.plan().is_some();
        let cover = cover(judge, judgement);
        let text = rewritten.as_ref().map_or(line, |(text, _)| text);
        let keeps = verdict.plan().into_iter().flat_map(|plan| &plan.keeps);
        Self {
            effects: ["reads", "known", "unknown"][judgement.reach() as usize],
            checkpoint: is_unknown && lack_of_checkpoint(judge).is_none(),
            allowed_by_configuration: waived(judge, judgement),
            summary: summary(judge, judgement, cover.is_some()),
            cover,
            verdict: verdict.name(),
            rule: finding.map(|finding| finding.rule.clone()),
            reason: finding.map(|finding| judge.config.keywords.mask(&finding.reason)),
            alternative: finding.map(|finding| finding.alternative.clone()),
            command: verdict.plan().map(|_| text.to_str_lossy().into_owned()),
            keeps: keeps.map(|keep| keep.path.display().to_string()).collect(),
            calls: judgement
                .calls
                .iter()
                .filter(is_shown)
                .map(|(call, found)| explain_call(judge, call, found, &mut budget))
                .collect(),
            rewritten,
        }
    }

    pub fn render(&self, paint: Paint) -> String {
        let mut out = String::new();
        let is_long = self.calls.len() > MAX_SHOWN_CALLS;
        let shown: Vec<_> = self
            .calls
            .iter()
            .filter(|call| !is_long || call.rule.is_some())
            .take(MAX_SHOWN_CALLS)
            .collect();
        for call in &shown {
            call.render(&mut out, paint);
        }
        if is_long {
            out += &format!(
                "… and {}\n",
                plural(self.calls.len() - shown.len(), "more call")
            );
        }
        if !out.is_empty() {
            out.push('\n');
        }
        out += &paint.with(colour(self.verdict).bold(), &self.verdict.to_uppercase());
        if let (Some(rule), Some(reason), Some(alternative)) =
            (&self.rule, &self.reason, &self.alternative)
        {
            let label = if self.verdict == "rewrite" {
                "If need be"
            } else {
                "Instead"
            };
            out += &format!(
                "  rule {}\n  {}\n  {label}: {}\n",
                printable(rule),
                printable(reason),
                printable(alternative)
            );
        }
        if self.rule.is_none()
            || self.command.is_some() && !self.allowed_by_configuration.is_empty()
        {
            out += &format!("  {}\n", printable(&self.summary));
        }
        for sentence in self.cover.iter().flat_map(|cover| cover.split("\n  ")) {
            let _ = writeln!(out, "  {}", printable(sentence));
        }
        if let Some((text, changes)) = &self.rewritten {
            out.push_str("  Runs as:\n");
            render_changes(&mut out, text, changes, paint);
        }
        out
    }
}

impl ExplainedCall {
    fn render(&self, out: &mut String, paint: Paint) {
        let _ = writeln!(
            out,
            "{}  {}",
            paint.bold(&printable(&self.heading)),
            paint.dim(&printable(&format!("({})", self.place)))
        );
        let targets = &self.targets[..self.targets.len().min(MAX_SHOWN_TARGETS)];
        let amount = |target: &ExplainedTarget| match (target.files, target.bytes) {
            (Some(files), Some(bytes)) => {
                format!(
                    "{}{}, {}",
                    if target.complete { "" } else { "over " },
                    plural(files, "file"),
                    size(bytes)
                )
            }
            _ => String::new(),
        };
        let rows: Vec<_> = targets
            .iter()
            .map(|target| (printable(&target.shown), amount(target), target))
            .collect();
        let name_width = rows
            .iter()
            .map(|(name, ..)| name.chars().count())
            .max()
            .unwrap_or(0);
        let amount_width = rows
            .iter()
            .map(|(_, amount, _)| amount.len())
            .max()
            .unwrap_or(0);
        for (name, amount, target) in rows {
            let class = paint.with(colour(target.class), &format!("{:11}", target.class));
            let _ = writeln!(
                out,
                "  {name:name_width$}  {class}  {amount:amount_width$}  {}",
                printable(&target.why)
            );
        }
        if self.targets.len() > targets.len() {
            let _ = writeln!(out, "  … and {} more", self.targets.len() - targets.len());
        }
    }
}

/// The rewritten line, with what changed in colour or else underlined by carets.
fn render_changes(out: &mut String, text: &[u8], changes: &[Span], paint: Paint) {
    let mut start = 0;
    for line in text.split_str("\n") {
        let mut shown = String::new();
        let mut carets = String::new();
        let mut at = start;
        let end = start + line.len();
        let inside = changes
            .iter()
            .filter(|change| change.start < end && change.end > start)
            .map(|change| change.start.max(start)..change.end.min(end));
        for change in inside.chain(std::iter::once(end..end)) {
            let same = printable(&text[at..change.start].to_str_lossy());
            let new = printable(&text[change.clone()].to_str_lossy());
            carets.extend([
                " ".repeat(same.chars().count()),
                "^".repeat(new.chars().count()),
            ]);
            shown.extend([
                same,
                if new.is_empty() {
                    new
                } else {
                    paint.with(colour("rewrite").underline(), &new)
                },
            ]);
            at = change.end;
        }
        let _ = writeln!(out, "    {shown}");
        if !paint.0 && carets.contains('^') {
            let _ = writeln!(out, "    {}", carets.trim_end());
        }
        start = end + 1;
    }
}
