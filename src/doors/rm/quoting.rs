//! File names in messages, quoted as coreutils quotes them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

fn locale_is_utf8() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty());
    locale.is_some_and(|locale| {
        locale
            .to_ascii_lowercase()
            .replace('-', "")
            .contains("utf8")
    })
}

pub fn quoted(path: &Path) -> Vec<u8> {
    let name = path.as_os_str().as_bytes();
    let allows_utf8 = name.is_ascii() || locale_is_utf8();
    let characters = name.char_indices().map(|(start, end, character)| {
        let bytes = &name[start..end];
        (
            bytes,
            !character.is_control()
                && bytes.to_str().is_ok()
                && (allows_utf8 || character.is_ascii()),
        )
    });
    let characters: Vec<_> = characters.collect();
    let is_tame = |(at, (bytes, is_printable)): (usize, &(&[u8], bool))| {
        *is_printable
            && (!bytes[0].is_ascii_punctuation()
                || b"%+,-./:@]_'".contains(&bytes[0])
                || at == 0 && b"#~".contains(&bytes[0]))
    };
    if name.contains(&b'\'') && characters.iter().enumerate().all(is_tame) {
        return [b"\"", name, b"\""].concat();
    }
    let mut text = vec![b'\''];
    let mut in_escapes = false;
    for (bytes, is_printable) in characters {
        match (is_printable, in_escapes) {
            _ if bytes == b"'" => text.extend(b"'\\'"),
            (true, true) => text.extend(b"''"),
            (false, false) => text.extend(b"'$'"),
            _ => {}
        }
        in_escapes = !is_printable;
        for &byte in bytes {
            match byte {
                _ if is_printable => text.push(byte),
                7..=13 => text.extend([b'\\', b"abtnvfr"[usize::from(byte - 7)]]),
                _ => text.extend(format!("\\{byte:03o}").bytes()),
            }
        }
    }
    text.push(b'\'');
    text
}
