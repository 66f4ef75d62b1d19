//! Excel workbooks. The first sheet that shows anything is read as a table, whose cells keep their types.

use std::{collections::BTreeSet, fs::File, io::BufReader, path::Path};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxCellFormula, XlsxError};

use super::{
    Fault, Node, Sink, format,
    header::{Layout, SAMPLE},
    rows::{Row, trim},
    table,
};

/// As many as a sheet has.
const COLUMN_LIMIT: u32 = 16_384;

type Workbook = Xlsx<BufReader<File>>;

pub fn is_workbook(path: &Path) -> bool {
    matches!(&*format::extension(path), "xlsx" | "xlsm")
}

pub fn read(file: File, wanted: &[String], sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut book = Xlsx::new(BufReader::new(file)).map_err(unreadable)?;
    let Some(name) = &choose(&mut book, sink)? else { return Ok(()) };
    let Some((layout, typed_columns)) = survey(&mut book, name, wanted)? else { return Ok(()) };
    let mut next = rows(&mut book, name)?;
    let width = layout.header.width();
    let complete = |mut row: Row| {
        row.pad(width);
        for (column, cell) in row.typed.iter_mut().enumerate() {
            if cell.is_none() && row.cells[column].is_empty() && typed_columns.contains(&column) {
                *cell = Some(Node::Gap);
            }
        }
        row
    };
    table::read(&mut || Ok(next()?.map(complete)), &layout, wanted, sink)
}

/// The first sheet that shows anything. Before a larger one it may as well be a cover, and is refused.
fn choose(book: &mut Workbook, sink: &mut dyn Sink) -> Result<Option<String>, Fault> {
    let sheets = book.sheets_metadata().iter();
    let sheets =
        sheets.filter(|sheet| sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet);
    let mut names = Vec::from_iter(sheets.map(|sheet| sheet.name.clone()));
    if names.len() == 1 {
        return Ok(names.pop());
    }
    let mut filled = Vec::new();
    for name in names {
        let (mut reader, mut cells) = (book.worksheet_cells_reader(&name).map_err(unreadable)?, 0_u64);
        while let Some(cell) = reader.next_cell().map_err(unreadable)? {
            cells += u64::from(*cell.get_value() != DataRef::Empty);
        }
        filled.extend((cells > 0).then_some((name, cells)));
    }
    let Some(((name, own), others)) = filled.split_first() else { return Ok(None) };
    if let Some((larger, _)) = others.iter().find(|(_, cells)| cells > own) {
        let doubt = format!("the items may be on the first sheet, {name:?}, or on the larger {larger:?}");
        return Err(Fault::whole(doubt).hint("hide or remove the sheets that hold no items"));
    }
    if !others.is_empty() {
        let others = Vec::from_iter(others.iter().map(|(name, _)| name));
        sink.note(format!("only the first sheet, {name:?}, is read, and not {others:?}"));
    }
    Ok(Some(name.clone()))
}

/// Finds the header, and the columns that have anything but text below it.
fn survey(
    book: &mut Workbook,
    name: &str,
    wanted: &[String],
) -> Result<Option<(Layout, BTreeSet<usize>)>, Fault> {
    let mut next = rows(book, name)?;
    let mut sample = std::iter::from_fn(|| next().transpose()).take(SAMPLE).collect::<Result<Vec<_>, _>>()?;
    let width = sample.iter().map(Row::width).max().unwrap_or(0);
    sample.iter_mut().for_each(|row| row.pad(width));
    let Some(layout) = Layout::of(sample.clone(), '\t', wanted) else { return Ok(None) };
    let mut typed_columns = BTreeSet::new();
    for row in sample.into_iter().map(Ok).chain(std::iter::from_fn(|| next().transpose())) {
        let row = row?;
        if row.line > layout.header.line {
            typed_columns
                .extend((0..).zip(&row.typed).filter_map(|(column, cell)| cell.as_ref().map(|_| column)));
        }
    }
    Ok(Some((layout, typed_columns)))
}

/// Gives the rows that show anything, and one blank row for each stretch between them.
fn rows<'a>(
    book: &'a mut Workbook,
    name: &str,
) -> Result<impl FnMut() -> Result<Option<Row>, Fault> + use<'a>, Fault> {
    let mut reader = book.worksheet_cells_reader(name).map_err(unreadable)?;
    let mut next_cell = move || {
        while let Some(found) = reader.next_cell_with_formula().map_err(unreadable)? {
            let cell = Cell::of(found)?;
            if !cell.text.is_empty() {
                return Ok(Some(cell));
            }
        }
        Ok::<_, Fault>(None)
    };
    let (mut ahead, mut last_line) = (next_cell()?, None);
    Ok(move || {
        let Some(line) = ahead.as_ref().map(|cell| cell.line) else { return Ok(None) };
        let line = last_line.map_or(line, |last: u32| if line - 1 > last { line - 1 } else { line });
        let mut row = Row { line, ..Row::default() };
        last_line = Some(line);
        while let Some(Cell { column, text, typed, .. }) = ahead.take_if(|cell| cell.line == line) {
            row.pad(column + 1);
            (row.cells[column], row.typed[column]) = (text, typed);
            ahead = next_cell()?;
        }
        Ok(Some(row))
    })
}

struct Cell {
    line: u32,
    column: usize,
    text: String,
    /// Unless it is text.
    typed: Option<Node>,
}

impl Cell {
    fn of(
        XlsxCellFormula { pos: (row, column), value, formula, .. }: XlsxCellFormula,
    ) -> Result<Self, Fault> {
        let line = row.saturating_add(1);
        let wrong =
            |what: &str| Fault::at(line, format!("the cell in column {} {what}", column.saturating_add(1)));
        let (text, typed) = match value {
            _ if column >= COLUMN_LIMIT => return Err(wrong("lies outside the sheet")),
            DataRef::Error(error) => return Err(wrong(&format!("shows the error {error}"))),
            DataRef::Empty if formula.is_some() => {
                return Err(wrong("has a formula that was never worked out")
                    .hint("open the file in a spreadsheet, and save it"));
            }
            DataRef::DateTime(time) if !time.is_duration() && time.as_f64() < 0.0 => {
                return Err(
                    wrong("has a date from before a sheet's calendar begins").hint("write it as text")
                );
            }
            DataRef::Empty => (String::new(), None),
            DataRef::SharedString(text) => (trim(text).to_owned(), None),
            DataRef::String(text) => (trim(&text).to_owned(), None),
            DataRef::Bool(value) => (value.to_string(), Some(Node::Bool(value))),
            DataRef::Int(value) => (value.to_string(), Some(Node::Number(value.to_string()))),
            DataRef::Float(value) => (value.to_string(), Some(Node::Number(number(value)))),
            DataRef::DateTime(time) => (iso(&time), Some(Node::Text(iso(&time)))),
            DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text.clone(), Some(Node::Text(text))),
        };
        Ok(Self { line, column: column as usize, text, typed })
    }
}

/// A sheet has only floats, so one that is whole counts as an integer.
fn number(value: f64) -> String {
    if value.abs() < (1u64 << 53) as f64 { value.to_string() } else { format!("{value:?}") }
}

/// As ISO 8601 writes a length of time, a time of day, a date, or a date with its time.
fn iso(time: &ExcelDateTime) -> String {
    if time.is_duration() {
        return format!("PT{}S", (time.as_f64() * 86_400_000.0).round() / 1000.0);
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let fraction = if milli == 0 { String::new() } else { format!(".{milli:03}") };
    let (date, clock) =
        (format!("{year:04}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}{fraction}"));
    match time.as_f64() {
        ..1.0 => clock,
        days if days.fract() == 0.0 => date,
        _ => format!("{date}T{clock}"),
    }
}

fn unreadable(error: XlsxError) -> Fault {
    Fault::whole(format!("it cannot be read as an Excel workbook: {error}"))
}
