//! Makes entries of the rows of a CSV or TSV file, or of a spreadsheet.

use tallyho_core::model::text::{clip, count};

use super::{
    Entry, Fault, Node, Sink,
    header::{Layout, declared_separator, field_names, looks_like_data},
    rows::Row,
};

pub fn read(
    next_row: &mut dyn FnMut() -> anyhow::Result<Option<Row>>,
    layout: &Layout,
    wanted: &[String],
    sink: &mut dyn Sink,
) -> anyhow::Result<()> {
    if let Some(line) = layout.rival {
        let cause = format!("it is unclear whether this line or line {} is the header", layout.header.line);
        return Err(Fault::at(line, cause)
            .hint("remove what stands above the header, or the empty line above this row")
            .into());
    }

    let mut title = None;
    while let Some(row) = next_row()?.filter(|row| row.line < layout.header.line) {
        let text = row.cells.join(&layout.separator.to_string());
        if !row.is_blank() && declared_separator(&text).is_none() {
            title.get_or_insert(text);
        }
    }
    if let Some(title) = title {
        let (line, title) = (layout.header.line, clip(&title, 40));
        sink.note(format!("line {line} is the header, and what stands above it is passed over: {title:?}"));
    }
    let columns = Columns::new(layout, wanted, sink)?;
    let (mut first, mut totals) = (true, None);
    while let Some(row) = next_row()? {
        if row.is_blank() {
            continue;
        }
        if layout.is_wide() && row.filled().eq(layout.header.filled()) {
            sink.note("the header stands more than once, as in files that were joined".to_owned());
            continue;
        }
        if row.is_hashed {
            // A spreadsheet pads a remark with empty cells.
            let is_padded = layout.is_wide() && row.is_comment() && row.width() == 1;
            if row.fits(layout.header.width()) && !is_padded {
                let cause =
                    "it is unclear whether the line, which starts with #, is a row or has been switched off";
                sink.fault(
                    Fault::at(row.line, cause)
                        .hint("remove it; or if it is a row, put its first cell in double quotes"),
                );
            }
            continue;
        }
        if std::mem::take(&mut first) && looks_like_units(&row) {
            sink.fault(Fault::at(row.line, "the row looks like units, not like an item").hint("remove it"));
            continue;
        }
        totals = looks_like_totals(&row).then_some(row.line);
        match columns.entry(row) {
            Ok(entry) => sink.entry(entry)?,
            Err(fault) => sink.fault(fault),
        }
    }
    if let Some(line) = totals {
        let fault = Fault::at(line, "the last row looks like totals, not like an item");
        sink.fault(fault.hint("remove it, or move it up if it is an item"));
    }
    Ok(())
}

/// The field of each column. A column without a heading has none.
struct Columns {
    fields: Vec<Option<String>>,
    separator: char,
}

impl Columns {
    fn new(layout: &Layout, wanted: &[String], sink: &mut dyn Sink) -> Result<Self, Fault> {
        let Layout { header, separator, .. } = layout;
        if layout.found.is_empty() && header.filled().all(looks_like_data) {
            let fault = Fault::at(header.line, "the table has no header: its first row looks like data");
            return Err(
                fault.hint("add a line of column names, or end the file's name in .txt for one value a line")
            );
        }
        let headings = header.cells[..header.width()].iter().map(String::as_str);
        let fields = field_names(headings, wanted, sink)
            .map_err(|fault| Fault { line: Some(header.line), ..fault })?;
        Ok(Self { fields, separator: *separator })
    }

    fn entry(&self, row: Row) -> Result<Entry, Fault> {
        let (line, width) = (row.line, self.fields.len());
        if !row.fits(width) && row.typed.is_empty() {
            let cause = format!("the row has {}, but the header has {width}", count(row.cells.len(), "cell"));
            let hint = match row.cells.len() < width {
                true => format!("an empty cell still needs its {:?}", self.separator),
                false => format!("put a value that holds {:?} in double quotes", self.separator),
            };
            return Err(Fault::at(line, cause).hint(hint));
        }
        let mut fields = Vec::with_capacity(width);
        let mut typed = row.typed.into_iter();
        for (column, cell) in (1..).zip(row.cells) {
            let typed = typed.next().flatten();
            match self.fields.get(column - 1).and_then(Option::as_ref) {
                Some(field) => fields.push((field.clone(), typed.unwrap_or(Node::Cell(cell)))),
                // pandas and R number the rows in a first column that has no name.
                None if cell.is_empty() || (column == 1 && cell.parse::<u64>().is_ok()) => {}
                None => {
                    let cause = format!("column {column} has a value, but no name in the header");
                    return Err(
                        Fault::at(line, cause).hint("name the column; `id` is the one that names items")
                    );
                }
            }
        }
        Ok(Entry::new(line, fields))
    }
}

/// Nothing but such cells as `(mm)`, `[s]` and `-`.
fn looks_like_units(row: &Row) -> bool {
    let is_unit = |cell: &str| {
        let inside = cell.strip_prefix(['(', '[']).and_then(|cell| cell.strip_suffix([')', ']']));
        let is_list =
            |inside: &str| inside.is_empty() || inside.starts_with(|c: char| "0123456789\"-".contains(c));
        cell == "-" || inside.is_some_and(|inside| !is_list(inside))
    };
    row.cells.len() > 1 && row.filled().all(is_unit)
}

/// A label such as "Total", and otherwise only numbers and gaps.
fn looks_like_totals(row: &Row) -> bool {
    let is_label = |cell: &str| match &*cell.trim_end_matches(':').to_lowercase() {
        "total" | "totals" | "grand total" if cell.starts_with(char::is_uppercase) => true,
        "total" | "sum" => row.cells.iter().any(String::is_empty),
        _ => false,
    };
    let is_number = |cell: &str| cell.chars().all(|c| c.is_ascii_digit() || " .,-".contains(c));
    let mut filled = row.filled();
    row.cells.len() > 1 && filled.next().is_some_and(is_label) && filled.all(is_number)
}
