//! Splits text into lines, and lines into cells.
//!
//! The `csv` crate is not used here, because it takes a quote that is never closed for one long cell,
//! misses a quote that follows a space, and does not tell whether a cell's spaces were quoted.

use std::io::{BufRead, Read};

use super::{ENTRY_LIMIT, Entry, Fault, Node, Sink};

/// Reads plain text: one value a line.
pub fn read_values(reader: impl BufRead, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut lines = Lines::new(reader);
    while let Some((line, value)) = lines.next_value()? {
        if value.starts_with('#') {
            let fault = Fault::at(
                line,
                "it is unclear whether the line, which starts with #, is a remark or a value",
            );
            sink.fault(
                fault.hint("remove a remark; give such values in double quotes in a CSV file, or as JSON"),
            );
        } else {
            sink.entry(Entry::of_value(line, Node::Cell(value)))?;
        }
    }
    Ok(())
}

/// Also removes what cannot be seen: byte-order marks, zero-width spaces and the end-of-file mark of DOS.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

pub struct Lines<R> {
    reader: R,
    number: u32,
    text: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, number: 0, text: Vec::new() }
    }

    /// The next line that is not blank, without its padding.
    pub fn next_value(&mut self) -> anyhow::Result<Option<(u32, String)>> {
        while let Some((line, text)) = self.next()? {
            if !trim(text).is_empty() {
                return Ok(Some((line, trim(text).to_owned())));
            }
        }
        Ok(None)
    }

    /// The next line's number, and its text without the line end.
    pub fn next(&mut self) -> anyhow::Result<Option<(u32, &str)>> {
        self.text.clear();
        self.number = self.number.saturating_add(1);
        match (&mut self.reader).take(ENTRY_LIMIT as u64 + 1).read_until(b'\n', &mut self.text)? {
            0 => Ok(None),
            1..=ENTRY_LIMIT => Ok(Some((self.number, str::from_utf8(&self.text)?.trim_end_matches('\n')))),
            _ => Err(Fault::too_large(self.number).into()),
        }
    }
}

#[derive(Debug)]
pub struct Row {
    pub line: u32,
    pub cells: Vec<String>,
    /// It starts with `#`, outside quotes.
    pub is_hashed: bool,
}

impl Row {
    /// The cells that are not empty.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    pub fn is_blank(&self) -> bool {
        self.filled().next().is_none()
    }

    pub fn is_comment(&self) -> bool {
        self.is_hashed && self.cells.first().is_some_and(|cell| cell.starts_with("# "))
    }

    /// Whether it is a row of a table with so many columns.
    pub fn fits(&self, columns: usize) -> bool {
        (self.width()..=self.cells.len()).contains(&columns)
    }

    /// The number of cells, less the empty ones at the end.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

pub struct Rows<R> {
    lines: Lines<R>,
    separator: char,
}

impl<R: BufRead> Rows<R> {
    pub fn new(reader: R, separator: char) -> Self {
        Self { lines: Lines::new(reader), separator }
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Row>> {
        let Some((line, text)) = self.lines.next()? else { return Ok(None) };
        let is_hashed = trim(text).starts_with('#');
        // A remark ends with its line, whatever quotes it has.
        let unquoted =
            || is_hashed.then(|| text.split(self.separator).map(|cell| trim(cell).to_owned()).collect());
        if let Some(cells) = split(text, self.separator).or_else(unquoted) {
            return Ok(Some(Row { line, cells, is_hashed }));
        }
        let mut text = text.to_owned();
        while let Some((_, more)) = self.lines.next()?.filter(|_| text.len() <= ENTRY_LIMIT) {
            text.push('\n');
            text.push_str(more);
            // A line on which every quote is doubled cannot close the cell.
            if more.replace("\"\"", "").contains('"')
                && let Some(cells) = split(&text, self.separator)
            {
                return Ok(Some(Row { line, cells, is_hashed }));
            }
        }
        let fault = Fault::at(line, "a quote opens a cell and is not closed at the cell's end");
        Err(fault.hint("inside a quoted cell, write a quote twice: \"a \"\"b\"\"\"").into())
    }
}

/// The cells of `text`, or `None` if it ends inside a quoted cell.
fn split(mut text: &str, separator: char) -> Option<Vec<String>> {
    let is_padding = |c: char| c != separator && (c.is_whitespace() || c == '\u{feff}');
    let mut cells = Vec::new();
    loop {
        let mut quoted = None;
        if let Some(inside) = text.trim_start_matches(is_padding).strip_prefix('"') {
            let (cell, after) = inside.split_at(closing_quote(inside)?);
            let after = after[1..].trim_start_matches(is_padding);
            if after.is_empty() || after.starts_with(separator) {
                quoted = Some((cell.replace("\"\"", "\""), after));
            } else if cell.contains('\n') {
                return None;
            }
        }
        // Quotes that do not enclose the whole cell are part of its text.
        let (cell, after) = quoted.unwrap_or_else(|| {
            let (cell, after) = text.split_at(text.find(separator).unwrap_or(text.len()));
            (trim(cell).to_owned(), after)
        });
        cells.push(cell);
        match after.strip_prefix(separator) {
            Some(rest) => text = rest,
            None => return Some(cells),
        }
    }
}

fn closing_quote(inside: &str) -> Option<usize> {
    let mut quotes = inside.match_indices('"').map(|(at, _)| at).peekable();
    while let Some(at) = quotes.next() {
        if quotes.next_if_eq(&(at + 1)).is_none() {
            return Some(at);
        }
    }
    None
}
