//! Reads as much of a shell script as tells its commands, their words, and how each byte is quoted.

use std::ops::Range;

/// Stands in a word's text for a command or a sum whose result is put there.
const SUBSTITUTION: &[u8] = b"$_";
const DEPTH_LIMIT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    None,
    Single,
    /// Or in a here-document that is expanded.
    Double,
    Comment,
    /// Arithmetic, an escape or some rare quote: no variable can stand there as plain text.
    Other,
}

#[derive(Debug, Default)]
pub struct Word {
    /// Without its quotes.
    pub text: String,
    pub span: Range<usize>,
}

impl AsRef<str> for Word {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

#[derive(Debug, Default)]
pub struct Command {
    pub words: Vec<Word>,
    /// The files into which its output is redirected, and those that it is given to read.
    pub writes: Vec<String>,
    pub reads: Vec<String>,
    /// Its here-documents.
    pub documents: Vec<Range<usize>>,
    /// It stands after a `|`.
    pub is_piped: bool,
}

pub struct Script {
    pub commands: Vec<Command>,
    /// One for each byte.
    pub quoting: Vec<Quoting>,
    /// Where the commands of each `<(…)` and `>(…)` begin.
    pub substitutions: Vec<usize>,
}

pub fn parse(text: &str) -> Script {
    let script =
        Script { commands: Vec::new(), quoting: vec![Quoting::None; text.len()], substitutions: Vec::new() };
    let mut reader = Reader { bytes: text.as_bytes(), at: 0, depth: 0, script };
    reader.list(None);
    reader.script.commands.retain(|command| !command.words.is_empty());
    reader.script
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
    script: Script,
}

/// A here-document that starts on the next line.
struct Awaited {
    command: usize,
    end: Word,
}

impl Reader<'_> {
    fn rest(&self) -> &[u8] {
        self.bytes.get(self.at..).unwrap_or_default()
    }

    /// Passes over so many bytes, and gives them.
    fn take(&mut self, count: usize, quoting: Quoting) -> &[u8] {
        let span = self.at..(self.at + count).min(self.bytes.len());
        self.script.quoting[span.clone()].fill(quoting);
        self.at = span.end;
        &self.bytes[span]
    }

    fn distance_to(&self, end: &[u8]) -> usize {
        memchr::memmem::find(self.rest(), end).unwrap_or(self.rest().len())
    }

    fn begin_command(&mut self) -> usize {
        self.script.commands.push(Command::default());
        self.script.commands.len() - 1
    }

    /// Reads commands up to `closer`, and that too.
    fn list(&mut self, closer: Option<u8>) {
        let (mut command, mut awaited) = (self.begin_command(), Vec::new());
        self.depth += 1;
        while let Some(&byte) = self.rest().first() {
            match self.rest() {
                _ if Some(byte) == closer => break,
                _ if self.depth > DEPTH_LIMIT => drop(self.take(self.bytes.len(), Quoting::Other)),
                [b' ' | b'\t' | b'\r', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.at += 2,
                [b'#', ..] => drop(self.take(self.distance_to(b"\n"), Quoting::Comment)),
                [b'(', b'(', ..] => drop(self.take(self.distance_to(b"))") + 2, Quoting::Other)),
                [b'(', ..] | [b'<' | b'>', b'(', ..] => {
                    self.at += self.distance_to(b"(") + 1;
                    self.script.substitutions.extend((byte != b'(').then_some(self.at));
                    self.list(Some(b')'));
                }
                [b'<' | b'>', ..] | [b'&', b'>', ..] => self.redirection(command, closer, &mut awaited),
                [b'\n' | b';' | b'&' | b'|' | b')', ..] => {
                    self.at += 1;
                    if byte == b'\n' {
                        awaited.drain(..).for_each(|document| self.document(document));
                    }
                    command = self.begin_command();
                    self.script.commands[command].is_piped = byte == b'|';
                }
                _ => {
                    let word = self.word(closer);
                    self.script.commands[command].words.push(word);
                }
            }
        }
        self.depth -= 1;
        self.take(1, Quoting::None);
    }

    fn redirection(&mut self, command: usize, closer: Option<u8>, awaited: &mut Vec<Awaited>) {
        let length = self.rest().iter().take_while(|byte| b"<>&|-".contains(byte)).count();
        let operator = self.take(length, Quoting::None).to_vec();
        self.at += self.rest().iter().take_while(|byte| b" \t".contains(byte)).count();
        let word = self.word(closer);
        match &operator[..] {
            b"<<" | b"<<-" => awaited.push(Awaited { command, end: word }),
            b"<<<" => self.script.commands[command].documents.push(word.span),
            b"<" => self.script.commands[command].reads.push(word.text),
            _ => self.script.commands[command].writes.push(word.text),
        }
    }

    fn document(&mut self, Awaited { command, end }: Awaited) {
        let lines = self.rest().split_inclusive(|&byte| byte == b'\n');
        let length: usize =
            lines.take_while(|line| line.trim_ascii() != end.text.as_bytes()).map(<[u8]>::len).sum();
        self.script.commands[command].documents.push(self.at..self.at + length);
        let body = &self.rest()[..length];
        let is_plain = end.text.len() == end.span.len()
            && !body.contains(&b'`')
            && memchr::memmem::find(body, b"$(").is_none();
        self.take(length, if is_plain { Quoting::Double } else { Quoting::Other });
        self.take(self.distance_to(b"\n"), Quoting::Other);
    }

    fn word(&mut self, closer: Option<u8>) -> Word {
        let (start, mut text, mut quoting) = (self.at, Vec::new(), Quoting::None);
        while let Some(&byte) = self.rest().first() {
            match (self.rest(), quoting) {
                (_, Quoting::None) if b" \t\r\n;&|<>()".contains(&byte) || Some(byte) == closer => break,
                ([b'"', ..], _) => {
                    self.at += 1;
                    quoting = if quoting == Quoting::None { Quoting::Double } else { Quoting::None };
                }
                ([b'\'', ..], Quoting::None) => {
                    self.at += 1;
                    text.extend(self.take(self.distance_to(b"'"), Quoting::Single));
                    self.take(1, Quoting::None);
                }
                ([b'\\', ..], _) => text.extend(self.take(2, Quoting::Other).iter().skip(1)),
                ([b'$', b'\'', ..], Quoting::None) => {
                    self.at += 2;
                    while !matches!(self.rest(), [] | [b'\'', ..]) {
                        text.extend(self.take(1 + usize::from(self.rest()[0] == b'\\'), Quoting::Other));
                    }
                    self.take(1, Quoting::None);
                }
                ([b'$', b'(', b'(', ..], _) => {
                    self.take(self.distance_to(b"))") + 2, Quoting::Other);
                    text.extend(SUBSTITUTION);
                }
                ([b'$', b'{', ..], _) => text.extend(self.take(self.distance_to(b"}") + 1, Quoting::Other)),
                ([b'$', b'(', ..] | [b'`', ..], _) => {
                    self.at += 1 + usize::from(byte == b'$');
                    self.list(Some(if byte == b'$' { b')' } else { b'`' }));
                    text.extend(SUBSTITUTION);
                }
                _ => text.extend(self.take(1, quoting)),
            }
        }
        Word { text: String::from_utf8_lossy(&text).into_owned(), span: start..self.at }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn commands_are_found_wherever_they_nest() {
        let script = parse("a 'b c' >>log # d\n\"$(e \"f\")\"/g <in | h <<END; i\nj\nEND\nk > >(l)");
        let words =
            |command: &Command| Vec::from_iter(command.words.iter().map(|word| &*word.text)).join("+");
        assert_eq!(
            Vec::from_iter(script.commands.iter().map(words)),
            ["a+b c", "$_/g", "e+f", "h", "i", "k", "l"]
        );
        assert_eq!((&*script.commands[0].writes[0], &*script.commands[1].reads[0]), ("log", "in"));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn any_text_is_read_to_its_end(text in r#"[a \n#'"`$(){}<>&|;\\é-]{0,24}"#) {
            prop_assert!(parse(&text).commands.iter().flat_map(|command| &command.words).all(|word| word.span.end <= text.len()));
        }
    }
}
