//! JSON and JSON Lines.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, Read},
};

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    DEPTH_LIMIT, ENTRY_LIMIT, Fault, Node, Sink,
    document::{Dialect, Document, Key, Located, offer},
    rows::Lines,
};

/// Parses one value that starts on `line`.
pub fn parse(text: &str, line: u32) -> Result<Node, Fault> {
    let raw = serde_json::from_str::<&RawValue>(text).map_err(|error| {
        let within = error.line().saturating_sub(1);
        syntax_fault(&error, line.saturating_add(within as u32), text.lines().nth(within).unwrap_or_default())
    })?;
    to_node(raw, line, 0)
}

pub fn read_lines(reader: impl BufRead, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut lines = Lines::new(reader);
    while let Some((line, text)) = lines.next()? {
        // Files that were joined with `cat` have a byte-order mark at each seam.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        if !text.is_empty() {
            offer((parse(text, line), line), sink)?;
        }
    }
    Ok(())
}

/// Reads a list, or an object with one list in it, an entry at a time.
pub fn read_document(reader: impl BufRead, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let position = Position::default();
    let mut document = Document::new(&position, sink);
    let mut counted = Counted { reader, position: &position, recent: Vec::new() };
    let result = {
        let mut parser = serde_json::Deserializer::from_reader(&mut counted);
        (&mut document).deserialize(&mut parser).and_then(|()| parser.end())
    };
    match (result, document.stopped) {
        (Ok(()), _) => Ok(()),
        (Err(_), Some(error)) => Err(error),
        (Err(_), None) if position.unclaimed.get() > ENTRY_LIMIT => {
            Err(Fault::too_large(position.line()).into())
        }
        (Err(error), None) if error.is_io() => Err(error.into()),
        (Err(error), None) => Err(syntax_fault(&error, error.line() as u32, &counted.surroundings()).into()),
    }
}

/// `near` is the text around the error.
fn syntax_fault(error: &serde_json::Error, line: u32, near: &str) -> Fault {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let has = |pieces: &[&str]| pieces.iter().any(|piece| near.contains(piece));
    let hint = match near.trim() {
        _ if cause.contains("escape") => Some("write a backslash as \\\\, or use / in paths"),
        _ if error.is_eof() => {
            Some("the text ends too early; in JSON Lines, each entry is whole on one line")
        }
        near if near.starts_with("//") || near.starts_with(['#', '/']) => {
            Some("JSON has no comments; YAML has")
        }
        _ if has(&["NaN", "Infinity"]) => Some("JSON has no NaN or Infinity; write null"),
        _ if has(&["{'", "['", ": '", "\u{201c}"]) => Some("JSON's text stands in straight double quotes"),
        _ if has(&["True", "False", "None"]) => Some("JSON writes true, false and null"),
        near if cause.contains("trailing characters") && near.ends_with(',') => {
            Some("JSON Lines has no comma after an entry")
        }
        _ if cause.contains("trailing characters") => {
            Some("in JSON Lines, each entry is on one line (`jq -c`)")
        }
        _ if has(&[",}", ",]", ", }", ", ]"]) || near.starts_with(['}', ']']) => {
            Some("JSON has no comma after the last value")
        }
        _ => None,
    };
    let fault = Fault::at(line, format!("not valid JSON at column {}: {cause}", error.column()));
    Fault { hint: hint.map(str::to_owned), ..fault }
}

/// Takes a value apart level by level, which keeps numbers as they were spelled and duplicate keys in sight.
fn to_node(raw: &RawValue, line: u32, depth: usize) -> Result<Node, Fault> {
    let text = raw.get();
    let invalid = |error| syntax_fault(&error, line, "");
    let inner = |raw| to_node(raw, line, depth + 1);
    Ok(match text.as_bytes().first() {
        Some(b'{' | b'[') if depth == DEPTH_LIMIT => return Err(Fault::too_deep(line)),
        Some(b'{') => {
            let Pairs(pairs) = serde_json::from_str(text).map_err(invalid)?;
            let fields = pairs.into_iter().map(|(key, raw)| inner(raw).map(|node| (key, node)));
            Node::map(fields.collect::<Result<_, _>>()?, line)?
        }
        Some(b'[') => {
            let list: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            Node::List(list.into_iter().map(inner).collect::<Result<_, _>>()?)
        }
        Some(b'"') => Node::Text(serde_json::from_str(text).map_err(invalid)?),
        Some(b'n') => Node::Null,
        Some(b't' | b'f') => Node::Bool(text == "true"),
        _ => Node::Number(text.to_owned()),
    })
}

struct Pairs<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Pairs<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Pairs(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Pairs<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}

/// How far the parser has come, which it does not tell.
#[derive(Default)]
struct Position {
    line_ends: Cell<u32>,
    /// The line of the last byte that was not white space, from 0.
    token_line: Cell<u32>,
    /// Bytes since the last entry.
    unclaimed: Cell<usize>,
}

impl Position {
    fn line(&self) -> u32 {
        self.token_line.get().saturating_add(1)
    }
}

impl Dialect for Position {
    fn next_entry<'de, A: SeqAccess<'de>>(&self, list: &mut A) -> Result<Option<Located>, A::Error> {
        Ok(list.next_element::<Box<RawValue>>()?.map(|raw| {
            self.unclaimed.set(0);
            let line = self.line().saturating_sub(raw.get().matches('\n').count() as u32);
            (to_node(&raw, line, 0), line)
        }))
    }

    fn next_key<'de, A: MapAccess<'de>>(&self, map: &mut A) -> Result<Option<Key>, A::Error> {
        Ok(map.next_key()?.map(|name| Key { name, line: self.line(), is_anchor: false }))
    }
}

/// Hands the parser one byte at a time, as it asks for them anyway.
struct Counted<'a, R> {
    reader: R,
    position: &'a Position,
    /// The end of the current line so far.
    recent: Vec<u8>,
}

impl<R: BufRead> Counted<'_, R> {
    fn surroundings(mut self) -> String {
        let ahead = self.reader.fill_buf().unwrap_or_default().iter().take_while(|&&byte| byte != b'\n');
        self.recent.extend(ahead.take(32));
        String::from_utf8_lossy(&self.recent).into_owned()
    }
}

impl<R: BufRead> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(place)) = (self.reader.fill_buf()?.first(), buffer.first_mut()) else {
            return Ok(0);
        };
        let Position { line_ends, token_line, unclaimed } = self.position;
        if unclaimed.replace(unclaimed.get() + 1) > ENTRY_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.reader.consume(1);
        *place = byte;
        if self.recent.len() == 64 {
            self.recent.drain(..32);
        }
        self.recent.push(byte);
        match byte {
            b'\n' => {
                line_ends.update(|count| count.saturating_add(1));
                self.recent.clear();
            }
            b' ' | b'\t' => {}
            _ => token_line.set(line_ends.get()),
        }
        Ok(1)
    }
}
