//! Hiding credentials in text that is logged.

use bstr::ByteSlice;

use super::text::shortened;

const MASK: &str = "***";
const MAX_LOGGED: usize = 2_000;
const SECRET_NAMES: [&str; 12] = [
    "token",
    "secret",
    "password",
    "passwd",
    "pwd",
    "key",
    "credential",
    "authorization",
    "auth",
    "cookie",
    "otp",
    "pass",
];
/// Words that a secret follows, in a text that also holds the second.
const SECRET_FLAGS: [(&str, &str); 5] = [
    ("-a", "redis-cli"),
    ("-P", "sqlcmd"),
    ("-k", "nuget"),
    ("echo", "sudo -S"),
    ("echo", "--password-stdin"),
];
const SECRET_PREFIXES: [&str; 12] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "xox",
    "AKIA",
    "npm_",
    "eyJ",
];

/// A command as the log holds it.
pub fn command(command: &[u8]) -> String {
    shortened(
        &credentials(&command[..command.len().min(8 * MAX_LOGGED)].to_str_lossy()),
        MAX_LOGGED,
    )
}

fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let ends_part = |secret: &&str| {
        name.match_indices(*secret).any(|(at, _)| {
            !name[at + secret.len()..].starts_with(|c: char| c.is_ascii_alphabetic() && c != 's')
        })
    };
    SECRET_NAMES.iter().any(ends_part)
}

/// Where the value that `text` starts with lies: inside its quotes, or up to a separator.
fn value_in(text: &str) -> std::ops::Range<usize> {
    match text.chars().next() {
        Some(quote @ ('\'' | '"')) => 1..text[1..].find(quote).map_or(text.len(), |end| end + 1),
        _ => {
            0..text
                .find(|c: char| c.is_whitespace() || "'\"`;&|)".contains(c))
                .unwrap_or(text.len())
        }
    }
}

fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token"]
        .iter()
        .any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// One word of a text, with what stands around it.
struct Word<'a> {
    text: &'a str,
    before: &'a str,
    word: &'a str,
    after: &'a str,
    /// The text names a client whose `-p` gives a password.
    takes_password: bool,
}

impl Word<'_> {
    /// Whether the word that follows it after some spaces is a secret.
    fn announces_secret(&self, next: &str) -> bool {
        let word = self.word;
        let takes_next = word.starts_with("--") && names_secret(word)
            || word == "-p" && self.takes_password
            || SECRET_FLAGS
                .iter()
                .any(|(flag, program)| word == *flag && self.text.contains(program));
        let is_sql = ["password", "by"]
            .iter()
            .any(|keyword| word.eq_ignore_ascii_case(keyword))
            && next.starts_with('\'');
        let is_header_value =
            is_scheme(word) && self.before.trim_end().ends_with(':') || word == "Bearer";
        let is_login = ["-u", "--user"].contains(&word) && next[value_in(next)].contains(':');
        takes_next || is_sql || is_header_value || is_login
    }

    /// How far from the word's start a secret value begins.
    fn secret_offset(&self) -> Option<usize> {
        let Self { word, after, .. } = *self;
        let gap = after.len() - after.trim_start_matches(' ').len();
        if word.len() >= 16
            && SECRET_PREFIXES
                .iter()
                .any(|prefix| word.starts_with(prefix))
        {
            Some(0)
        } else if word.len() > 2 && word.starts_with("-p") && self.takes_password {
            Some(2)
        } else if after.starts_with('=') && names_secret(word) {
            Some(word.len() + 1)
        } else if gap > 0 && self.announces_secret(&after[gap..]) {
            Some(word.len() + gap)
        } else if after.starts_with("://") {
            None
        } else {
            let value = after.trim_start_matches(['"', '\'']).strip_prefix(':')?;
            let value = value.trim_start_matches(' ');
            let is_secret =
                names_secret(word) && !is_scheme(value.split(' ').next().unwrap_or_default());
            is_secret.then(|| word.len() + after.len() - value.len())
        }
    }
}

/// Where the password lies in what follows a URL's scheme. Without one, the user's name is taken for a token.
fn password_in_address(after: &str) -> Option<std::ops::Range<usize>> {
    const SEPARATOR: &str = "://";
    let address = after.strip_prefix(SEPARATOR)?;
    let authority = &address[value_in(address)];
    let end = authority.split('/').next()?.rfind('@')?;
    let start = authority[..end].find(':').map_or(0, |colon| colon + 1);
    Some(SEPARATOR.len() + start..SEPARATOR.len() + end)
}

pub fn credentials(text: &str) -> String {
    let is_word_part = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let takes_password = ["mysql", "mariadb", "sshpass", "mongo", " login", "twine"]
        .iter()
        .any(|client| text.contains(client));
    let mut masked = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(is_word_part) {
        masked.push_str(&rest[..start]);
        rest = &rest[start..];
        let (word, after) = rest.split_at(rest.find(|c| !is_word_part(c)).unwrap_or(rest.len()));
        let offset = Word {
            text,
            before: &masked,
            word,
            after,
            takes_password,
        }
        .secret_offset();
        if offset.is_none()
            && let Some(password) = password_in_address(after)
        {
            masked.extend([word, &after[..password.start], MASK]);
            rest = &after[password.end..];
            continue;
        }
        let value = offset
            .map(|offset| (offset, value_in(&rest[offset..])))
            .filter(|(offset, value)| {
                !value.is_empty() && !rest[offset + value.start..].starts_with('$')
            });
        let (kept, end) = value.map_or((word.len(), word.len()), |(offset, value)| {
            (offset + value.start, offset + value.end)
        });
        masked.extend([&rest[..kept], if kept < end { MASK } else { "" }]);
        rest = &rest[end..];
    }
    masked + rest
}

#[cfg(test)]
mod tests {
    use super::credentials;

    #[test]
    fn hides_credentials_and_nothing_else() {
        for (text, masked) in [
            ("PGPASSWORD=hunter2 psql -c x", "PGPASSWORD=*** psql -c x"),
            ("export API_KEY='a b c'; go", "export API_KEY='***'; go"),
            (
                "psql postgres://app:p@ss@db/shop",
                "psql postgres://app:***@db/shop",
            ),
            (
                "git push https://tok3n@host/r.git",
                "git push https://***@host/r.git",
            ),
            (
                "curl -H 'Authorization: Bearer abc.def' x",
                "curl -H 'Authorization: Bearer ***' x",
            ),
            (
                "curl -H \"X-Api-Key: abc\" -u me:pw x",
                "curl -H \"X-Api-Key: ***\" -u *** x",
            ),
            (
                "mysql -uroot -phunter2 --password x",
                "mysql -uroot -p*** --password ***",
            ),
            (
                "curl 'x?access_token=abc&a=1'",
                "curl 'x?access_token=***&a=1'",
            ),
            (
                "curl -d '{\"password\": \"a b\"}'",
                "curl -d '{\"password\": \"***\"}'",
            ),
            (
                "REDISCLI_AUTH=a sqlcmd -P b; nuget push -k c",
                "REDISCLI_AUTH=*** sqlcmd -P ***; nuget push -k ***",
            ),
            ("echo hunter2 | sudo -S reboot", "echo *** | sudo -S reboot"),
            ("echo ghp_0123456789abcdefghij", "echo ***"),
            ("ALTER USER a PASSWORD 'x y'", "ALTER USER a PASSWORD '***'"),
            (
                "TOKEN=$TOKEN mkdir -p keys/é --keyboard=us",
                "TOKEN=$TOKEN mkdir -p keys/é --keyboard=us",
            ),
        ] {
            assert_eq!(credentials(text), masked);
        }
    }
}
