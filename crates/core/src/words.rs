//! Lists of words, counts in words, and what the words of a name say.

/// Whether `word` is one of the space-separated `words`.
pub fn among(word: &str, words: &str) -> bool {
    // Most words are in no list, which in a long one the substring search finds out far sooner.
    const SHORT_LIST: usize = 32;
    (words.len() <= SHORT_LIST || words.contains(word))
        && words.split_ascii_whitespace().any(|listed| listed == word)
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

const DESTROYS: &str = "delete drop destroy remove terminate purge truncate wipe erase deprovision";
/// These destroy only what holds data: a machine that is reset starts again.
const EMPTIES: &str = "reset clear prune empty";
const HOLD_DATA: &str = "database databases db table tables collection collections volume volumes bucket branch schema dataset";
const READS: &str = "get list read search find describe show view fetch lookup explain count check validate preview inspect \
    analyze docs documentation";
const CHANGES: &str = "create add update set edit write restore undo cancel enable disable";
/// Things that hold data and outlast a session, in the singular.
const LASTING: &str = "project database db schema table collection dataset index volume disk snapshot backup bucket repository \
    repo branch cluster instance server machine vm droplet namespace stack app application service site environment workspace \
    organization org account user domain zone secret release";

/// The words of a name such as `deleteProject` or `drop-table`, in lower case.
pub fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for ((at, letter), before) in name
        .char_indices()
        .zip([' '].into_iter().chain(name.chars()))
    {
        // `DBInstance` is two words, and `VMs` one.
        let begins_word = || {
            name[at..]
                .chars()
                .skip(1)
                .take(2)
                .filter(|next| next.is_lowercase())
                .count()
                == 2
        };
        spaced.extend(
            (letter.is_uppercase() && (before.is_lowercase() || begins_word())).then_some(' '),
        );
        spaced.push(if letter.is_alphanumeric() {
            letter.to_ascii_lowercase()
        } else {
            ' '
        });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Whether a noun, in either number, is such a thing as a project or a volume, and no comment or label.
pub fn is_lasting(noun: &str) -> bool {
    let singular = |(plural, singular)| {
        noun.strip_suffix(plural)
            .map(|stem: &str| format!("{stem}{singular}"))
    };
    [("", ""), ("s", ""), ("es", ""), ("ies", "y")]
        .into_iter()
        .filter_map(singular)
        .any(|noun| among(&noun, LASTING))
}

/// What the name of a tool or of an operation says that it does.
#[derive(Debug, PartialEq)]
pub enum Says {
    Reads,
    /// With the noun for what goes.
    Deletes(String),
    Other,
}

impl Says {
    pub fn of(words: &[String]) -> Self {
        let mut clauses = words
            .split(|word| among(word, "and or then"))
            .map(Self::of_clause);
        let first = clauses.next().unwrap_or(Self::Other);
        clauses.fold(first, |so_far, next| match (so_far, next) {
            (Self::Deletes(noun), _) if !noun.is_empty() => Self::Deletes(noun),
            (so_far, Self::Reads) => so_far,
            (_, next) => next,
        })
    }

    fn of_clause(words: &[String]) -> Self {
        let verb = words.iter().position(|word| {
            [DESTROYS, EMPTIES, READS, CHANGES]
                .iter()
                .any(|verbs| among(word, verbs))
        });
        let (before, verb, after) =
            match verb.map(|at| (&words[..at], &*words[at], &words[at + 1..])) {
                Some((_, verb, _)) if among(verb, READS) => return Self::Reads,
                Some(parts @ (_, verb, _)) if !among(verb, CHANGES) => parts,
                _ => return Self::Other,
            };
        // To remove a repository from a team is to leave it as it is.
        if verb == "remove" && after.iter().any(|word| word == "from") {
            return Self::Other;
        }
        let object = after
            .iter()
            .take_while(|word| !among(word, "from in by for on with of to"));
        let is_noun =
            |word: &&String| !among(word, "all many tool batch bulk force permanently v1 v2");
        let noun = object
            .filter(is_noun)
            .last()
            .or(before.iter().rfind(is_noun))
            .cloned()
            .unwrap_or_default();
        if among(verb, EMPTIES) && !among(&noun, HOLD_DATA) {
            Self::Other
        } else {
            Self::Deletes(noun)
        }
    }
}
