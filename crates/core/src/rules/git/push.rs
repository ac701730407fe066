//! `git push`: where it goes, by its refspecs or else by the repository's settings, and what it carries.

use std::path::Path;

use super::branches::PROTECTED_BRANCH;
use super::{GitCall, Settings};
use crate::known::{Known, Unknown};
use crate::rules::check::CallCheck;
use crate::rules::file_access::is_env_file;
use crate::rules::{Keeping, Stake};
use crate::syntax::{Host, Options, Text};
use crate::words::among;
use crate::world::WorldExt;
use crate::world::git::{Pathspec, Refs, Repo, State};

rules! {
    FORCE_PUSH = "git.force-push" Ask,
        "It can erase commits on the remote. It runs unasked only if those are this clone's own, on an unprotected branch, and can be kept.",
        "Push to a new branch, or use `--force-with-lease` on a branch of your own.",
        fires ["git push -f", "git push origin +spike:main", "git push --mirror", "git push origin --delete spike"],
        passes ["git push origin feature", "git push -f --dry-run", "git push --force-with-lease"];
    LEASE = "git.lease" Allow,
        "It replaces commits on the remote.",
        "Push to a new branch.",
        fires ["git push --force-with-lease origin feature"],
        passes ["git push origin feature"];
    LEASE_PROTECTED = "git.lease-protected" Ask,
        "It replaces commits of a protected branch on the remote.",
        "Push to a new branch, and open a pull request.",
        fires ["git push --force-with-lease origin HEAD:main"],
        passes ["git push --force-with-lease origin feature"];
    RENEWED_LEASE = "git.renewed-lease" Ask,
        "A fetch renews the lease, so the push erases whatever others have pushed.",
        "Add `--force-if-includes`, or look at what the fetch brings before you push.",
        fires ["git fetch && git push --force-with-lease", "git remote update; git push --force-with-lease origin feature"],
        passes ["git fetch origin main && git rebase origin/main && git push --force-with-lease", "git fetch && git push --force-with-lease --force-if-includes"];
    PUSH_PROTECTED = "git.push-protected" Allow,
        "Protected branches change through review here.",
        "Push to a feature branch, and open a pull request.",
        fires ["git push origin feature:main", "git push --all"],
        passes ["git push", "git -C ~/clean push origin main"];
    PUSH_SECRET = "git.push-secret" Ask,
        "A secret that reaches a remote has to be replaced.",
        "Take the file out of the commits, and add it to `.gitignore`.",
        fires ["git push origin deploy"],
        passes ["git push origin feature", "git push origin spike"];
}

/// One ref that a push sets or deletes.
struct Update {
    /// Empty for a deletion.
    source: String,
    /// `None` if it is no branch, or cannot be told.
    branch: Option<String>,
    forced: bool,
}

fn is_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let by_stem = !extension.is_empty() && (name.starts_with("secrets.") || name.contains("_key."));
    is_env_file(&name)
        || name == "credentials.json"
        || by_stem
        || !stem.is_empty() && among(extension, "pem p12")
}

fn local_branches(refs: &Refs) -> impl Iterator<Item = &str> {
    refs.all
        .keys()
        .filter_map(|name| name.strip_prefix("refs/heads/"))
}

fn current_branch(refs: &Refs) -> Option<&str> {
    refs.branch.as_deref()?.strip_prefix("refs/heads/")
}

/// The refspecs that git uses when the command line has none.
fn implied_refspecs(
    options: &Options,
    remote: &str,
    refs: &Refs,
    settings: &Settings,
) -> Vec<String> {
    let configured: Vec<_> = settings
        .all(&format!("remote.{remote}.push"))
        .map(String::from)
        .collect();
    match settings.get("push.default") {
        _ if options.has("all|mirror") => vec!["refs/heads/*:refs/heads/*".into()],
        _ if options.has("tags") => refs
            .all
            .keys()
            .filter(|name| name.starts_with("refs/tags/"))
            .cloned()
            .collect(),
        _ if !configured.is_empty() => configured,
        Some("nothing") => Vec::new(),
        Some("matching") => vec![":".into()],
        _ => vec![current_branch(refs).unwrap_or("HEAD").into()],
    }
}

fn updates(
    refspec: &str,
    deletes: bool,
    remote: &str,
    refs: &Refs,
    settings: Option<&Settings>,
) -> Vec<Update> {
    let (forced, spec) = refspec
        .strip_prefix('+')
        .map_or((false, refspec), |spec| (true, spec));
    let same_name = |name: &str| Update {
        source: name.into(),
        branch: Some(name.into()),
        forced,
    };
    if spec == ":" {
        return local_branches(refs)
            .filter(|name| {
                refs.all
                    .contains_key(&format!("refs/remotes/{remote}/{name}"))
            })
            .map(same_name)
            .collect();
    }
    if let Some((start, _)) = spec.split_once('*') {
        let mut matched: Vec<_> = local_branches(refs)
            .filter(|name| format!("refs/heads/{name}").starts_with(start))
            .map(same_name)
            .collect();
        matched.push(Update {
            source: "*".into(),
            branch: None,
            forced,
        });
        return matched;
    }
    let (source, destination) = if deletes {
        ("", spec)
    } else {
        spec.split_once(':').unwrap_or((spec, spec))
    };
    let destination = if among(destination, "HEAD @") {
        current_branch(refs)
    } else if deletes || spec.contains(':') {
        Some(destination)
    } else {
        upstream_followed(settings, destination).or(Some(destination))
    };
    let is_tag = |name: &&str| {
        name.starts_with("refs/tags/") || refs.all.contains_key(&format!("refs/tags/{name}"))
    };
    let branch = destination.filter(|name| !is_tag(name)).map(|name| {
        name.trim_start_matches("refs/")
            .trim_start_matches("heads/")
            .to_owned()
    });
    vec![Update {
        source: source.into(),
        branch,
        forced,
    }]
}

/// Where a branch that is pushed by its name alone goes, if the settings send it to its upstream.
fn upstream_followed<'s>(settings: Option<&'s Settings>, branch: &str) -> Option<&'s str> {
    match settings?.get("push.default")? {
        "upstream" | "tracking" => settings?.get(&format!("branch.{branch}.merge")),
        _ => None,
    }
}

fn remote_of(options: &Options, refs: &Refs, settings: Option<&Settings>) -> String {
    let setting = |key: &str| settings?.get(key).map(String::from);
    let of_branch = |key: &str| setting(&format!("branch.{}.{key}", current_branch(refs)?));
    let given = options.operands.first().or(options.value("repo"));
    given
        .map(|remote| remote.lossy().into_owned())
        .or_else(|| of_branch("pushRemote"))
        .or_else(|| setting("remote.pushDefault"))
        .or_else(|| of_branch("remote"))
        .unwrap_or("origin".into())
}

fn all_updates(
    options: &Options,
    remote: &str,
    refs: &Refs,
    settings: Option<&Settings>,
) -> Vec<Update> {
    let given = options.operands.iter().skip(1);
    let mut refspecs: Vec<_> = given.map(|refspec| refspec.lossy().into_owned()).collect();
    if refspecs.is_empty() {
        refspecs = settings.map_or(vec!["HEAD".into()], |settings| {
            implied_refspecs(options, remote, refs, settings)
        });
    }
    refspecs
        .iter()
        .flat_map(|refspec| updates(refspec, options.has("delete"), remote, refs, settings))
        .collect()
}

/// Each update comes with whether its branch is protected. Of such a branch, a tag or a pattern, the question stays.
fn stake_of(git: &GitCall, remote: &str, updates: &[(bool, &Update)]) -> Option<Stake> {
    let mut branches = Vec::new();
    for (is_protected, update) in updates {
        if *is_protected {
            return None;
        }
        branches.push((update.branch.clone()?, update.source.clone()));
    }
    let has_lease = git.options.has("force-with-lease")
        && !git.options.has("force|delete")
        && updates
            .iter()
            .all(|(_, update)| !update.forced && !update.source.is_empty());
    Some(Stake::Push(crate::rules::Push {
        folder: git.cwd.clone()?,
        remote: remote.into(),
        branches,
        has_lease,
    }))
}

pub(super) fn push_rules(check: &mut CallCheck, git: &GitCall) -> bool {
    if git.command != "push" {
        return false;
    }
    let options = git.options;
    if options.has("dry-run") {
        return true;
    }
    let world = check.judge.world;
    let refs = git.repo.as_ref().and_then(|repo| world.refs(repo).ok());
    let settings = git
        .repo
        .as_ref()
        .and_then(|_| git.settings(check.judge).ok());
    let moves_on = check.earlier.switched_branch
        && (options.has("force-with-lease") || !check.judge.config.is_off(&PUSH_PROTECTED));
    let is_unsure = git.cwd.is_none()
        || !git.args.iter().all(Text::is_proven)
        || git.repo.is_some() && (settings.is_none() || refs.is_none())
        || git.repo.is_none() && check.earlier.wrote;
    if check.call.host != Host::Remote && (is_unsure || moves_on) {
        check.defer(&FORCE_PUSH, "Where the push goes is known only as it runs");
    }
    let mut refs = refs.unwrap_or_default();
    if moves_on {
        refs.branch = None;
    }
    let remote = remote_of(options, &refs, settings.as_ref());
    let updates = all_updates(options, &remote, &refs, settings.as_ref());
    let mirrors = options.has("mirror|prune")
        || settings
            .as_ref()
            .is_some_and(|settings| settings.is_on(&format!("remote.{remote}.mirror")));
    if mirrors {
        check.fire(
            &FORCE_PUSH,
            None,
            &format!("It deletes every branch on {remote} that is not here"),
        );
    }
    judge_updates(check, git, &remote, &updates, !mirrors && !is_unsure);
    renewed_lease(check, options, settings.as_ref(), &remote, &updates);
    if let Some(repo) = git.repo.as_ref()
        && !check.judge.config.is_off(&PUSH_SECRET)
        && secrets(check, repo, &refs, &remote, &updates).is_err()
    {
        check.defer(
            &PUSH_SECRET,
            "What the push carries is known only as it runs",
        );
    }
    true
}

/// `is_exact` says that these updates are all that the push does, so that what they replace can be kept.
fn judge_updates(
    check: &mut CallCheck,
    git: &GitCall,
    remote: &str,
    updates: &[Update],
    is_exact: bool,
) {
    let own = check
        .judge
        .world
        .repository(&check.judge.anchors().project)
        .map(|repo| repo.common_dir);
    let is_own = own.is_some() && own == git.repo.as_ref().map(|repo| repo.common_dir.clone());
    let is_protected = |update: &Update| {
        update
            .branch
            .as_ref()
            .is_some_and(|name| check.judge.config.is_protected_branch(name))
    };
    let mut ordered: Vec<_> = updates
        .iter()
        .map(|update| (is_protected(update), update))
        .collect();
    ordered.sort_by_key(|(protected, _)| !protected);
    let stake = if is_exact {
        stake_of(git, remote, &ordered)
    } else {
        None
    };
    for (protected, update) in ordered {
        push_update(check, update, git.options, protected, stake.as_ref());
        if protected && is_own {
            check.fire(
                &PUSH_PROTECTED,
                None,
                &format!("It pushes to {}", name_of(update, protected)),
            );
        }
    }
}

/// A fetch earlier in the line renews a lease that names no commit.
fn renewed_lease(
    check: &mut CallCheck,
    options: &Options,
    settings: Option<&Settings>,
    remote: &str,
    updates: &[Update],
) {
    let checks_inclusion = options.has("force-if-includes")
        || settings.is_some_and(|settings| settings.is_on("push.useForceIfIncludes"));
    if !options.has("force-with-lease") || checks_inclusion || names_commit(options) {
        return;
    }
    let is_renewed = |update: &&Update| {
        check
            .earlier
            .renewed
            .iter()
            .any(|name| name == "*" || Some(name) == update.branch.as_ref())
    };
    if let Some(update) = updates.iter().find(is_renewed) {
        let branch = crate::syntax::show_unknowns(
            update
                .branch
                .as_deref()
                .unwrap_or("the current branch")
                .as_bytes(),
        );
        check.fire(
            &RENEWED_LEASE,
            None,
            &format!("It fetches, and then force-pushes to {branch} on {remote}"),
        );
    }
}

fn names_commit(options: &Options) -> bool {
    options
        .values("force-with-lease")
        .any(|lease| lease.bytes.contains(&b':'))
}

fn name_of(update: &Update, protected: bool) -> String {
    let Some(name) = &update.branch else {
        return "a ref".into();
    };
    format!(
        "the {}branch {}",
        if protected { "protected " } else { "" },
        crate::syntax::show_unknowns(name.as_bytes())
    )
}

fn push_update(
    check: &mut CallCheck,
    update: &Update,
    options: &Options,
    protected: bool,
    stake: Option<&Stake>,
) {
    let name = name_of(update, protected);
    let (rule, detail) = if update.source.is_empty() && update.branch.is_some() {
        (
            if protected {
                &PROTECTED_BRANCH
            } else {
                &FORCE_PUSH
            },
            format!("It deletes {name} on the remote"),
        )
    } else if update.forced || options.has("force") {
        (&FORCE_PUSH, format!("It force-pushes to {name}"))
    } else if options.has("force-with-lease") {
        (
            if protected { &LEASE_PROTECTED } else { &LEASE },
            format!("It force-pushes to {name}, with a lease"),
        )
    } else {
        return;
    };
    match stake {
        Some(stake) if *rule == FORCE_PUSH => {
            if check.fire_unless_kept(rule, &detail, stake.clone()) {
                check.defer(rule, &detail);
            }
        }
        Some(stake) => {
            check.fire(rule, None, &detail);
            keep_under_lease(check, options, stake, &detail);
        }
        None => _ = check.fire(rule, None, &detail),
    }
}

/// A lease that names no commit is renewed by any fetch, and then holds nothing back.
fn keep_under_lease(check: &mut CallCheck, options: &Options, stake: &Stake, detail: &str) {
    check.note_stake(stake.clone(), false);

    match &check.judge.keeping {
        Keeping::ErasesOthersWork(why)
            if !names_commit(options) && check.is_left_at_default(&RENEWED_LEASE) =>
        {
            check.fire(&RENEWED_LEASE, None, &format!("{detail}, and {why}"));
        }
        Keeping::Untried => {}
        _ => check.defer_to_keep(&LEASE, detail),
    }
}

/// Fails if what the push carries cannot be told yet.
fn secrets(
    check: &mut CallCheck,
    repo: &Repo,
    refs: &Refs,
    remote: &str,
    updates: &[Update],
) -> Known<()> {
    let world = check.judge.world;
    let mut tips = Vec::new();
    for source in updates
        .iter()
        .map(|update| &update.source)
        .filter(|source| !source.is_empty() && *source != "*" && !source.contains('\0'))
    {
        let known = ["refs/heads/", ""]
            .iter()
            .find_map(|prefix| refs.all.get(&format!("{prefix}{source}")))
            .cloned();
        // A branch that the line is about to make starts at `HEAD`.
        tips.extend(if known.is_some() {
            known
        } else {
            world.object(repo, source)?.or(refs.head.clone())
        });
    }
    let under = |prefix: &str| {
        refs.all
            .iter()
            .filter(|(name, _)| name.starts_with(prefix))
            .map(|(_, id)| id.clone())
            .collect::<Vec<_>>()
    };
    let published = Some(under(&format!("refs/remotes/{remote}/")))
        .filter(|ids| !ids.is_empty())
        .unwrap_or_else(|| under("refs/remotes/"));
    let added = if tips.is_empty() {
        Vec::new()
    } else {
        world.files_added_in(repo, &tips, &published)?
    };
    if let Some(secret) = added.iter().find(|file| is_secret(file)) {
        check.fire(
            &PUSH_SECRET,
            None,
            &format!("The outgoing commits add {}", secret.display()),
        );
    }
    if !check.earlier.committed {
        return Ok(());
    }
    // The line commits first, and may take in any secret that is lying about or that it names.
    let lying_about = world
        .status(repo, &Pathspec::all(repo), true)?
        .into_iter()
        .filter(|(_, state)| *state != State::Ignored || check.earlier.forced_add);
    let mut files = lying_about.flat_map(|(path, _)| {
        world
            .survey(&path, check.judge.walk_budget(), true)
            .files
            .into_iter()
            .chain([path])
    });
    (!files.any(|file| is_secret(&file)) && !check.earlier.wrote_files)
        .then_some(())
        .ok_or(Unknown::GitFailed)
}
