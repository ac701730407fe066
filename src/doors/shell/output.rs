//! Output on its way to the terminal: without the hooks' marks, and without bash's second drawing of a line.
//!
//! Around a `bind -x` handler bash clears the line and prints prompt and line again, so an agent that waits for the
//! prompt would see it twice. Only an exact repeat is dropped.

use bstr::ByteSlice;

const CLEAR: &[u8] = b"\r\x1b[K\r";
const MAX_ROW: usize = 4096;
const MAX_MARK: usize = 64;

pub struct Output {
    mark_start: Vec<u8>,
    /// Received and not yet passed on: a possible start of a mark, a clear, or a redraw.
    held: Vec<u8>,
    /// The end of what has been passed on.
    tail: Vec<u8>,
    /// While a redraw may be arriving: the row that it would repeat, and whether a clear is being withheld.
    expected: Option<(Vec<u8>, bool)>,
    pub holds_clears: bool,
}

/// A mark's kind and the process that sent it.
pub type Mark = (String, i32);

/// Text without its control sequences.
pub(super) fn visible(text: &[u8]) -> Vec<u8> {
    let mut shown = Vec::new();
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            0x1b if bytes.next() == Some(b']') => _ = bytes.find(|byte| *byte == 7),
            0x1b => _ = bytes.find(|byte| (0x40..0x7f).contains(byte)),
            b'\r' => {}
            _ => shown.push(byte),
        }
    }
    shown
}

impl Output {
    pub fn new(token: &str) -> Self {
        Self {
            mark_start: format!("\x1b]7717;{token};").into_bytes(),
            held: Vec::new(),
            tail: Vec::new(),
            expected: None,
            holds_clears: false,
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty() || self.expected.is_some()
    }

    fn pass(&mut self, count: usize, out: &mut Vec<u8>) {
        if self.expected.take().is_some_and(|(_, withheld)| withheld) {
            out.extend(CLEAR);
        }
        self.tail
            .extend(&self.held[count.saturating_sub(MAX_ROW)..count]);
        self.tail.drain(..self.tail.len().saturating_sub(MAX_ROW));
        out.extend(self.held.drain(..count));
    }

    /// Gives up waiting for the rest of whatever is held.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        self.pass(self.held.len(), out);
    }

    pub fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>, marks: &mut Vec<Mark>) {
        self.held.extend(bytes);
        while self.expected.is_some() || self.held.contains(&0x1b) {
            let start = self.held.find(&self.mark_start);
            if self.is_still_redraw(start) {
                return;
            }
            let Some(start) = self.held.find(&self.mark_start) else {
                break;
            };
            let body = start + self.mark_start.len();
            let Some(length) = self.held[body..]
                .find_byte(7)
                .filter(|length| *length <= MAX_MARK)
            else {
                let is_unfinished = self.held.len() - body <= MAX_MARK;
                self.pass(
                    if is_unfinished {
                        start - self.clear_before(start)
                    } else {
                        body
                    },
                    out,
                );
                if is_unfinished { return } else { continue }
            };
            let text = self.held[body..body + length].to_str_lossy().into_owned();
            let (kind, pid) = text.split_once(';').unwrap_or_default();
            let clear = if kind == "enter" {
                self.clear_before(start)
            } else {
                0
            };
            self.pass(start - clear, out);
            self.held
                .drain(..clear + self.mark_start.len() + length + 1);
            if kind == "enter" {
                // A dumb terminal gets a new line instead of a clear.
                let before = if clear == 0 {
                    self.tail.strip_suffix(b"\n")
                } else {
                    Some(&self.tail[..])
                };
                self.expected = before.map(|before| {
                    (
                        visible(before.rsplit_str("\n").next().unwrap_or_default()),
                        clear > 0,
                    )
                });
            }
            marks.extend(pid.parse().ok().map(|pid| (kind.to_owned(), pid)));
        }
        let partial = (1..self.mark_start.len())
            .rev()
            .find(|length| self.held.ends_with(&self.mark_start[..*length]))
            .unwrap_or(0);
        let end = self.held.len() - partial;
        self.pass(
            end - if self.holds_clears {
                self.clear_before(end)
            } else {
                0
            },
            out,
        );
    }

    fn clear_before(&self, at: usize) -> usize {
        if self.held[..at].ends_with(CLEAR) {
            CLEAR.len()
        } else {
            0
        }
    }

    /// Drops a complete repeat. True while what has arrived may yet become one.
    fn is_still_redraw(&mut self, next_mark: Option<usize>) -> bool {
        let Some((row, withheld)) = &self.expected else {
            return false;
        };
        let arrived = &self.held[..next_mark.unwrap_or(self.held.len())];
        let Some(end) = arrived.find("\r\n") else {
            return next_mark.is_none() && row.starts_with(&visible(arrived));
        };
        if visible(&arrived[..end]) == *row && !row.is_empty() {
            self.held.drain(..if *withheld { end } else { end + 2 });
            self.expected = None;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::Output;

    #[test]
    fn the_result_is_the_same_however_reads_divide_the_output() {
        for (output, shown) in [
            (
                "$ ls\r\x1b[K\r<enter;1\x07$ ls\r\nfile\r\n<prompt;1\x07$ ",
                "$ ls\r\nfile\r\n$ ",
            ),
            (
                "$ ls\r\n<enter;1\x07$ ls\r\nfile\r\n<prompt;1\x07$ ",
                "$ ls\r\nfile\r\n$ ",
            ),
            (
                "$ \r\n<enter;1\x07file\r\n<prompt;1\x07$ ",
                "$ \r\nfile\r\n$ ",
            ),
            (
                "$ a\r\n<enter;1\x07$ b\r\n<prompt;1\x07\x1b]7717;other;x\x07",
                "$ a\r\n$ b\r\n\x1b]7717;other;x\x07",
            ),
        ] {
            let output = output.replace('<', "\x1b]7717;t;").into_bytes();
            for cut in (0..output.len()).filter(|cut| !(5..9).contains(cut)) {
                let mut screen = Output::new("t");
                let mut out = Vec::new();
                let mut marks = Vec::new();
                screen.holds_clears = true;
                screen.feed(&output[..cut], &mut out, &mut marks);
                screen.feed(&output[cut..], &mut out, &mut marks);
                screen.flush(&mut out);
                assert_eq!(String::from_utf8_lossy(&out), shown, "cut at {cut}");
                assert_eq!(marks, [("enter".to_owned(), 1), ("prompt".to_owned(), 1)]);
            }
        }
    }
}
