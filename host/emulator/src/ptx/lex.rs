//! Splits PTX into tokens.

/// A word (which may hold dots), a quoted string or one mark of punctuation, and its line from 1.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: usize,
}

pub fn tokens(mut rest: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    while let Some(first) = rest.chars().next() {
        let through =
            |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let (length, counts) = match first {
            '/' if rest.starts_with("//") => (through("\n", 2), false),
            '/' if rest.starts_with("/*") => (through("*/", 2), false),
            '"' => (through("\"", 1), true),
            _ => (word_length(rest).max(first.len_utf8()), !first.is_whitespace()),
        };
        let text;
        (text, rest) = rest.split_at(length);
        if counts {
            tokens.push(Token { text, line });
        }
        line += text.bytes().filter(|&byte| byte == b'\n').count();
    }
    tokens
}

/// A pair of colons is part of a word, as in `ld.shared::cta.f32`. A single one ends a label.
fn word_length(text: &str) -> usize {
    let mut length = 0;
    loop {
        length += match text.as_bytes()[length..] {
            [b':', b':', ..] => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => 1,
            _ => return length,
        };
    }
}
