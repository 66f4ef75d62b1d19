//! Finds a table's separator and header, and spells its column names.

use std::{cmp::Reverse, collections::HashMap};

use unicode_normalization::UnicodeNormalization;

use super::{
    Fault, Sink,
    rows::{Row, Rows, trim},
};

const SEPARATORS: [char; 4] = [',', '\t', ';', '|'];
/// How many rows are looked at.
pub const SAMPLE: usize = 100;

/// One way to read a table, and how well it fits.
#[derive(Debug)]
pub struct Layout {
    pub separator: char,
    pub header: Row,
    /// The header's names that were looked for.
    pub found: Vec<String>,
    /// Whether the sample has rows below the header, and each has as many cells.
    pub regular: bool,
    /// The line of a later row that looks as much like the header, below an empty one.
    pub rival: Option<u32>,
}

impl Layout {
    /// The best way to read the table that starts with `head`. `usual` is the separator that its name suggests.
    pub fn find(head: &str, usual: char, wanted: &[String]) -> Result<Option<Self>, Fault> {
        if let Some(separator) = head.lines().next().and_then(declared_separator) {
            return Ok(Self::with(separator, head, wanted));
        }
        let mut layouts: Vec<_> = SEPARATORS.iter().filter_map(|&s| Self::with(s, head, wanted)).collect();
        layouts.sort_by_key(|layout| (Reverse(layout.merit()), layout.separator != usual));
        if let [best, next, ..] = &layouts[..]
            && best.merit() == next.merit()
            && best.is_wide()
            && best.separator != '\t'
        {
            let (one, other) = (best.separator, next.separator);
            let cause = format!("it is unclear whether {one:?} or {other:?} separates the columns");
            return Err(
                Fault::at(best.header.line, cause).hint(format!("say which in a first line: sep={other}"))
            );
        }
        layouts.into_iter().next().map(|best| best.unless_one_column(head)).transpose()
    }

    /// Refuses to take a lone word for a title where it may head one column whose values hold the separator.
    fn unless_one_column(self, head: &str) -> Result<Self, Fault> {
        if !self.found.is_empty() || !self.is_wide() || self.separator == '\t' {
            return Ok(self);
        }
        let (separator, line) = (self.separator, self.header.line);
        let above = head.lines().map(trim).zip(1..line).skip_while(|(text, _)| text.is_empty());
        let above: Vec<(&str, u32)> = above.collect();
        let is_one_column = above.iter().all(|(text, _)| !text.is_empty() && !text.contains(separator));
        let is_word = |text: &str| text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        match above.first() {
            Some(&(word, at)) if is_one_column && is_word(word) => {
                let cause = format!("it is unclear whether {word:?} is a title or names the only column");
                let hint = format!(
                    "put values that hold {separator:?} in double quotes, or an empty line below a title"
                );
                Err(Fault::at(at, cause).hint(hint))
            }
            _ => Ok(self),
        }
    }

    fn with(separator: char, head: &str, wanted: &[String]) -> Option<Self> {
        let mut reader = Rows::new(head.as_bytes(), separator);
        let declared = head.lines().next().and_then(declared_separator).is_some();
        let sample = std::iter::from_fn(|| reader.next().ok().flatten()).skip(declared.into());
        Self::of(sample.take(SAMPLE).collect(), separator, wanted)
    }

    /// Of the table that starts with these `rows`.
    pub fn of(mut rows: Vec<Row>, separator: char, wanted: &[String]) -> Option<Self> {
        let at = header_by_names(&rows, wanted).or_else(|| header_by_shape(&rows))?;
        let below: Vec<Row> = rows.drain(at + 1..).collect();
        let header = rows.pop()?;
        let is_rival = |pair: &&[Row]| {
            let names_ids = found_in(&pair[1], wanted).contains(&"id".to_owned())
                && !pair[1].filled().any(looks_like_data);
            pair[0].is_blank() && names_ids && found_in(&header, wanted).is_empty()
        };
        let rival = below.windows(2).find(is_rival).map(|pair| pair[1].line).filter(|_| header.width() > 1);
        let mut data = below.iter().filter(|row| !row.is_blank() && !row.is_hashed).peekable();
        let regular = data.peek().is_some() && data.all(|row| row.fits(header.width()));
        Some(Self { separator, found: found_in(&header, wanted), regular, header, rival })
    }

    pub fn is_wide(&self) -> bool {
        self.header.cells.len() > 1
    }

    fn merit(&self) -> (usize, bool, bool) {
        (self.found.len(), self.is_wide(), self.regular)
    }
}

/// Excel's `sep=;`.
pub fn declared_separator(line: &str) -> Option<char> {
    let mut rest = line.trim_matches([' ', '"']).strip_prefix("sep=")?.chars();
    rest.next().filter(|&separator| separator.is_ascii() && separator != '"' && rest.all(|c| c == separator))
}

fn found_in(row: &Row, wanted: &[String]) -> Vec<String> {
    row.filled().filter_map(|cell| find_name(cell, wanted)).map(str::to_owned).collect()
}

/// The first row with the most wanted names, of those that no possible header stands above.
fn header_by_names(rows: &[Row], wanted: &[String]) -> Option<usize> {
    // `id` and `weight` are looked for in every table, so they may just be values.
    let is_needed = |name: &String| name != "id" && name != "weight";
    let is_free = |(at, found): &(usize, Vec<String>)| {
        let (row, above) = (&rows[*at], &rows[..*at]);
        let rivals = Vec::from_iter(above.iter().filter(|other| could_head(other, row)));
        // What lacks every name that is needed is a title, if it stands apart or does not look like names.
        let are_titles = found.iter().any(is_needed)
            && rivals.iter().all(|rival| found_in(rival, wanted).is_empty())
            && (above.last().is_some_and(Row::is_blank)
                || rivals.iter().all(|rival| looks_like_title(rival)));
        let is_dated = |rival: &&Row| {
            rival.filled().any(|cell| cell.parse::<jiff::civil::Date>().is_ok() && cell.contains('-'))
        };
        let are_dated = rivals.iter().all(is_dated) && !row.filled().any(looks_like_data);
        !found.is_empty() && found != &["weight"] && (rivals.is_empty() || are_titles || are_dated)
    };
    let candidates = rows.iter().map(|row| found_in(row, wanted)).enumerate().filter(is_free);
    candidates.min_by_key(|(_, found)| Reverse(found.len())).map(|(at, _)| at)
}

/// Whether `upper` could be the header of a table in which `lower` is a row.
fn could_head(upper: &Row, lower: &Row) -> bool {
    !upper.is_blank()
        && !upper.is_comment()
        && (upper.width() == 1 || upper.filled().count() > 1)
        && (lower.width()..=lower.cells.len()).contains(&upper.width())
}

/// Such a row groups the columns that the next one names. A first column may well have no name.
fn has_gaps(row: &Row) -> bool {
    row.cells[..row.width()].iter().skip(1).any(String::is_empty)
}

/// It holds a date or a sentence, or has gaps.
fn looks_like_title(row: &Row) -> bool {
    let is_date = |cell: &str| {
        cell.parse::<f64>().is_err() && cell.chars().all(|c| c.is_ascii_digit() || "-/.: T".contains(c))
    };
    has_gaps(row) || row.width() == 1 || row.filled().any(|cell| is_date(cell) || cell.contains([' ', ':']))
}

/// The first row, unless that is a title, a comment, or part of a block that is narrower than the table.
fn header_by_shape(rows: &[Row]) -> Option<usize> {
    let first = rows.iter().position(|row| !row.is_blank())?;
    let width = |at: usize| {
        if (rows[at].is_comment() || (rows[at].is_hashed && at > first)) && rows.len() > first + 1 {
            0
        } else {
            rows[at].width()
        }
    };
    let widest = (first..rows.len()).min_by_key(|&at| (Reverse(width(at)), has_gaps(&rows[at])))?;
    let above = &rows[first..widest];
    let is_title = |row: &Row| row.filled().count() <= 1 || row.is_comment() || has_gaps(row);
    let is_apart = above.iter().all(is_title) || above.last().is_some_and(Row::is_blank);
    // In a single column, some values may hold what is a separator elsewhere.
    let stays_wide =
        rows[widest..].iter().all(|row| row.is_blank() || row.is_hashed || row.cells.len() >= width(widest));
    let is_words = rows[widest].filled().all(|cell| !looks_like_data(cell));
    Some(if is_apart && stays_wide && is_words && widest + 1 < rows.len() { widest } else { first })
}

/// A number or a file's name.
pub fn looks_like_data(cell: &str) -> bool {
    let is_extension =
        |end: &str| (2..=5).contains(&end.len()) && end.chars().all(|c| c.is_ascii_alphanumeric());
    cell.parse::<f64>().is_ok() || cell.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
}

/// The one of `names` that `written` means, whatever its letter case and the marks between its words.
pub fn find_name<'a>(written: &str, names: &'a [String]) -> Option<&'a str> {
    let written = trim(written);
    let exact = names.iter().find(|name| *name == written);
    let folded = || {
        let written = fold(written);
        names.iter().find(|name| fold(name) == written)
    };
    exact.or_else(folded).map(String::as_str)
}

fn fold(name: &str) -> String {
    let letters =
        name.trim_start_matches('#').nfkc().filter(|&c| !c.is_whitespace() && !matches!(c, '_' | '-'));
    letters.flat_map(char::to_lowercase).collect()
}

/// The field for a column: a wanted name, or else the heading in `snake_case`.
///
/// A heading that starts with a small letter was spelled with care, so it keeps its capitals.
fn field_name(heading: &str, wanted: &[String]) -> String {
    if let Some(name) = find_name(heading, wanted) {
        return name.to_owned();
    }
    let name = trim(heading).split_whitespace().collect::<Vec<_>>().join("_");
    if name.starts_with(char::is_lowercase) { name } else { name.to_lowercase() }
}

/// The field for each column. One without a heading has none.
pub fn field_names<'a>(
    headings: impl Iterator<Item = &'a str>,
    wanted: &[String],
    sink: &mut dyn Sink,
) -> Result<Vec<Option<String>>, Fault> {
    let (mut fields, mut seen, mut respelled) = (Vec::new(), HashMap::new(), Vec::new());
    for (column, heading) in (1..).zip(headings) {
        let field = Some(field_name(heading, wanted)).filter(|field| !field.is_empty());
        if let Some(field) = &field {
            if let Some(earlier) = seen.insert(field.clone(), column) {
                let cause =
                    format!("duplicate column {field:?}: columns {earlier} and {column} have that name");
                return Err(Fault::whole(cause).hint("letter case and spaces do not tell names apart"));
            }
            if field != trim(heading) && find_name(heading, wanted).is_none() {
                respelled.push(format!("{:?} is the field {field}", trim(heading)));
            }
        }
        fields.push(field);
    }
    if !respelled.is_empty() {
        sink.note(format!("the column {}", respelled.join(", ")));
    }
    Ok(fields)
}
