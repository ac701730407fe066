//! Lists of words, and counts in words.

/// Whether `word` is one of the space-separated `words`.
pub fn among(word: &str, words: &str) -> bool {
    // Most words are in no list, which the substring search finds out far sooner.
    words.contains(word) && words.split_ascii_whitespace().any(|listed| listed == word)
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
