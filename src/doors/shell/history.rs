//! References to the history, such as `!$`, in text that the shell has yet to expand.
//!
//! For the engine each is replaced with as many NUL bytes, which it reads as unknown text. Typed text holds no NUL,
//! so the original bytes can be put back into a rewritten line.

/// `text` with everything hidden that may be a reference. In quotes, that only costs some precision.
pub fn hidden(text: &[u8]) -> Vec<u8> {
    let mut shown = text.to_vec();
    let mut is_inside = false;
    for (at, byte) in text.iter().enumerate() {
        let before = at.checked_sub(1).map(|before| text[before]);
        let is_followed = text
            .get(at + 1)
            .is_some_and(|next| !b" \t\n=(\"'".contains(next));
        let starts = match byte {
            b'!' => is_followed && before.is_none_or(|before| !b"\\$[{#".contains(&before)),
            b'^' => is_followed && before.is_none_or(|before| before == b'\n'),
            _ => false,
        };
        is_inside = starts || is_inside && !b" \t\n;&|<>(){}\"'`\\".contains(byte);
        if is_inside {
            shown[at] = 0;
        }
    }
    shown
}

/// Puts back into `edited` what [`hidden`] took out of `original`. `None` if the edit has dropped or repeated some.
pub fn restored(edited: &[u8], original: &[u8]) -> Option<Vec<u8>> {
    let masked = hidden(original);
    let pairs = masked.iter().zip(original);
    let mut taken = pairs
        .filter(|(shown, _)| **shown == 0)
        .map(|(_, byte)| *byte);
    let restored = edited
        .iter()
        .map(|byte| {
            if *byte == 0 {
                taken.next()
            } else {
                Some(*byte)
            }
        })
        .collect::<Option<_>>()?;
    taken.next().is_none().then_some(restored)
}

#[cfg(test)]
mod tests {
    use super::{hidden, restored};

    #[test]
    fn references_are_hidden_and_come_back_around_an_edit() {
        let typed = b"rm !$ $! [!a]; ! x != y\n^a^b; echo \"!!:1\"";
        let masked = hidden(typed);
        assert_eq!(
            masked,
            b"rm \0\0 $! [!a]; ! x != y\n\0\0\0\0; echo \"\0\0\0\0\""
        );
        let edit = |text: &[u8]| [b"/calls/", text].concat();
        assert_eq!(restored(&edit(&masked), typed), Some(edit(typed)));
        assert_eq!(restored(b"refused", typed), None);
    }
}
