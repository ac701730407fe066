//! A model of the line being typed, for readers that have no hook. It lives in memory only.

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const MAX_LINE: usize = 1 << 20;

#[derive(Debug, Clone, Default)]
pub struct Keys {
    text: Vec<u8>,
    /// A key that we do not model has been pressed.
    is_lost: bool,
    escape: Vec<u8>,
    in_paste: bool,
}

impl Keys {
    /// What has been typed of the line so far.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Takes one byte. On Enter, gives the line, which is `None` if it is not known.
    pub fn press(&mut self, byte: u8) -> Option<Option<Vec<u8>>> {
        if !self.escape.is_empty() && self.continue_escape(byte) {
            return None;
        }
        match byte {
            0x1b => self.escape.push(byte),
            b'\r' | b'\n' if self.in_paste => self.text.push(b'\n'),
            b'\r' | b'\n' => {
                let Self { text, is_lost, .. } = std::mem::take(self);
                return Some((!is_lost).then_some(text));
            }
            _ if self.text.len() >= MAX_LINE => self.is_lost = true,
            _ if self.in_paste => self.text.push(byte),
            // ^C, and ^D on an empty line, leave nothing behind.
            0x03 => *self = Self::default(),
            0x04 | 0x0c | 0x1a | 0x1c if self.text.is_empty() => {}
            0x15 => self.text.clear(),
            0x08 | 0x7f => while self.text.pop().is_some_and(|erased| erased & 0xc0 == 0x80) {},
            0x17 => {
                let trimmed = self.text.trim_ascii_end();
                self.text.truncate(
                    trimmed
                        .iter()
                        .rposition(u8::is_ascii_whitespace)
                        .map_or(0, |space| space + 1),
                );
            }
            b'\t' | 0x20.. => self.text.push(byte),
            _ => self.is_lost = true,
        }
        None
    }

    /// False if the byte is not part of the sequence.
    fn continue_escape(&mut self, byte: u8) -> bool {
        self.escape.push(byte);
        let is_marker = [PASTE_START, PASTE_END].contains(&&self.escape[..]);
        if is_marker
            || ![PASTE_START, PASTE_END]
                .iter()
                .any(|marker| marker.starts_with(&self.escape))
        {
            self.in_paste = if is_marker {
                self.escape == PASTE_START
            } else {
                self.in_paste
            };
            self.is_lost |= !is_marker;
            self.escape.clear();
            return is_marker;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::Keys;

    fn lines(typed: &[u8]) -> Vec<Option<Vec<u8>>> {
        let mut keys = Keys::default();
        typed.iter().filter_map(|byte| keys.press(*byte)).collect()
    }

    #[test]
    fn follows_simple_editing() {
        let typed =
            "lé\x7fs\rjunk\x15a b  \x17c\n\x1b[200~x\ry\x1b[201~\rgone\x03ok\r\x1b[Aup\rafter\r";
        let expected = [
            Some("ls"),
            Some("a c"),
            Some("x\ny"),
            Some("ok"),
            None,
            Some("after"),
        ];
        assert_eq!(
            lines(typed.as_bytes()),
            expected.map(|line| line.map(|line| line.as_bytes().to_vec()))
        );
    }

    #[test]
    fn any_bytes_leave_it_able_to_read_the_next_line() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let junk = (0..random.usize(..24)).map(|_| {
                *random
                    .choice(b"\x1b[201~0a \x7f\x15\x17\x03\x04\r\xc3\xa9\t")
                    .unwrap()
            });
            let typed: Vec<u8> = junk.chain(*b"\r\x1b[201~\rls\r").collect();
            assert_eq!(lines(&typed).pop(), Some(Some(b"ls".to_vec())), "{typed:?}");
        }
    }
}
