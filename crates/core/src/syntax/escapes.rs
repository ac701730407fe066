//! C-style backslash escapes, as in `$'...'`, `printf` and `echo -e`.

/// The bytes that the escape at the start of `text` stands for, and its length.
pub fn decode(text: &[u8]) -> (Vec<u8>, usize) {
    let number = |skip: usize, radix: u32, most: usize| {
        let digits = text[skip..]
            .iter()
            .take(most)
            .map_while(|b| char::from(*b).to_digit(radix));
        digits.fold((0, skip), |(value, end), digit| {
            (value * radix + digit, end + 1)
        })
    };
    let Some(&letter) = text.get(1) else {
        return (vec![b'\\'], 1);
    };
    let byte = match letter {
        b'a' => 7,
        b'b' => 8,
        b't' => 9,
        b'n' => 10,
        b'v' => 11,
        b'f' => 12,
        b'r' => 13,
        b'e' | b'E' => 27,
        b'\\' | b'\'' | b'"' | b'?' => letter,
        b'c' if text.get(2).is_some_and(u8::is_ascii_alphabetic) => {
            return (vec![text[2] & 0x1f], 3);
        }
        b'0'..=b'7' | b'x' => {
            let (value, end) = if letter == b'x' {
                number(2, 16, 2)
            } else {
                number(1, 8, 3)
            };
            return if letter == b'x' && end == 2 {
                (text[..2].to_vec(), 2)
            } else {
                (vec![value as u8], end)
            };
        }
        b'u' | b'U' => {
            let (value, end) = number(2, 16, if letter == b'u' { 4 } else { 8 });
            let character = if end > 2 { char::from_u32(value) } else { None };
            return (
                character.map_or_else(|| text[..end].to_vec(), |c| c.to_string().into_bytes()),
                end,
            );
        }
        _ => return (text[..2].to_vec(), 2),
    };
    (vec![byte], 2)
}
