//! Splits text into lines, and lines into cells.

use std::io::{BufRead, Read};

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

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

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub line: u32,
    pub cells: Vec<String>,
    /// It starts with `#`, outside quotes.
    pub is_hashed: bool,
    /// In a spreadsheet, the value of each cell that is not text.
    pub typed: Vec<Option<Node>>,
}

impl Row {
    /// Adds empty cells to a spreadsheet's row, until it has so many.
    pub fn pad(&mut self, columns: usize) {
        let columns = columns.max(self.cells.len());
        self.cells.resize(columns, String::new());
        self.typed.resize(columns, None);
    }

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
    parser: Reader,
}

impl<R: BufRead> Rows<R> {
    pub fn new(reader: R, separator: char) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator as u8).terminator(Terminator::Any(0)).build();
        Self { lines: Lines::new(reader), separator, parser }
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Row>> {
        let Some((line, text)) = self.lines.next()? else { return Ok(None) };
        let is_hashed = trim(text).starts_with('#');
        // A remark ends with its line, whatever quotes it has.
        let unquoted =
            || is_hashed.then(|| text.split(self.separator).map(|cell| trim(cell).to_owned()).collect());
        if let Some(cells) = split(&mut self.parser, text, self.separator).or_else(unquoted) {
            return Ok(Some(Row { line, cells, is_hashed, typed: Vec::new() }));
        }
        let mut text = text.to_owned();
        while let Some((_, more)) = self.lines.next()?.filter(|_| text.len() <= ENTRY_LIMIT) {
            text.push('\n');
            text.push_str(more);
            // A line on which every quote is doubled cannot close the cell.
            if more.replace("\"\"", "").contains('"')
                && let Some(cells) = split(&mut self.parser, &text, self.separator)
            {
                return Ok(Some(Row { line, cells, is_hashed, typed: Vec::new() }));
            }
        }
        let fault = Fault::at(line, "a quote opens a cell and is not closed at the cell's end");
        Err(fault.hint("inside a quoted cell, write a quote twice: \"a \"\"b\"\"\"").into())
    }
}

/// The cells of `text`, or `None` if it ends inside a quoted cell.
///
/// The parser is given one cell at a time, so that padding can be dropped where it is not quoted.
fn split(parser: &mut Reader, text: &str, separator: char) -> Option<Vec<String>> {
    let (text, mut cells) = (format!("{text}{separator}"), Vec::new());
    let (mut rest, mut unquoted) = (text.as_str(), vec![0; text.len()]);
    while !rest.is_empty() {
        rest = rest.trim_start_matches(|c: char| c != separator && (c.is_whitespace() || c == '\u{feff}'));
        parser.reset();
        let (ReadFieldResult::Field { .. }, read, length) = parser.read_field(rest.as_bytes(), &mut unquoted)
        else {
            return None;
        };
        let (written, cell) = (rest.get(..read - 1)?, String::from_utf8_lossy(&unquoted[..length]));
        cells.push(match trim(written) {
            bare if bare.starts_with('"') && bare.ends_with('"') && bare.matches('"').count() % 2 == 0 => {
                cell.strip_suffix(&written[bare.len()..]).unwrap_or(&cell).to_owned()
            }
            bare if bare.contains('\n') => return None,
            // Quotes that do not enclose the whole cell are part of its text.
            bare => bare.to_owned(),
        });
        rest = rest.get(read..)?;
    }
    Some(cells)
}
