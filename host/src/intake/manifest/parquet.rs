//! Parquet tables. A row is read as the JSON that Arrow makes of it, so each value keeps its type.

use std::{fs::File, os::unix::fs::FileExt, panic, path::Path, sync::Arc};

use arrow_json::{WriterBuilder, writer::LineDelimited};
use arrow_schema::Schema;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use serde::Deserialize;
use serde_json::Value;
use tallyho_core::rundir::files;

use super::{
    ENTRY_LIMIT, Entry, Fault, ITEM_LIMIT, Node, Sink, format, header, json, lossless::Lossless, too_many,
};

/// Few, since each may be large.
const ROWS_AT_A_TIME: usize = 256;
/// The column in which pandas keeps an index that has no name.
const PANDAS_INDEX: &str = "__index_level_0__";

/// By its name, or by the marks at both its ends.
pub fn is_parquet(path: &Path) -> bool {
    let has_marks = |file: File| {
        let is_mark = |at| {
            let mut bytes = [0; 4];
            file.read_exact_at(&mut bytes, at).is_ok() && bytes == *b"PAR1"
        };
        is_mark(0) && file.metadata().is_ok_and(|file| is_mark(file.len() - 4))
    };
    format::extension(path) == "parquet" || (path.is_file() && files::open_regular(path).is_ok_and(has_marks))
}

pub fn read(file: File, wanted: &[String], sink: &mut dyn Sink) -> anyhow::Result<()> {
    let table = guarded(|| Ok(ParquetRecordBatchReaderBuilder::try_new(file)?))?;
    let rows = table.metadata().file_metadata().num_rows();
    if rows > ITEM_LIMIT.into() {
        return Err(too_many().into());
    }
    let headings = table.schema().fields().iter().map(|column| match column.name().as_str() {
        PANDAS_INDEX if column.data_type().is_integer() => "",
        name => name,
    });
    let index = RangeIndex::of(table.schema(), rows);
    let names = header::field_names(headings.chain(index.iter().map(|index| &*index.name)), wanted, sink)?;
    let mut batches = guarded(|| Ok(table.with_batch_size(ROWS_AT_A_TIME).build()?))?;
    let mut numbers = 1..;
    while let Some(rows) = guarded(|| next_rows(&mut batches))? {
        for (row, number) in rows.lines().zip(&mut numbers) {
            match entry(row, number, &names, index.as_ref()) {
                Ok(entry) => sink.entry(entry)?,
                Err(fault) => sink.fault(fault),
            }
        }
    }
    Ok(())
}

/// A named index of evenly spaced integers, which pandas describes in the metadata and gives no column.
#[derive(Deserialize)]
struct RangeIndex {
    name: String,
    start: i64,
    stop: i64,
    step: i64,
}

impl RangeIndex {
    /// As for pandas, one that does not fit the number of `rows` is left over from another table.
    fn of(schema: &Schema, rows: i64) -> Option<Self> {
        let pandas: Value = serde_json::from_str(schema.metadata().get("pandas")?).ok()?;
        let index = Self::deserialize(&pandas["index_columns"][0]).ok()?;
        let is_within = |row| (i128::from(index.stop) - index.at(row)).signum() == index.step.signum().into();
        (is_within(rows - 1) && !is_within(rows) && schema.index_of(&index.name).is_err()).then_some(index)
    }

    fn at(&self, row: i64) -> i128 {
        i128::from(self.start) + i128::from(row) * i128::from(self.step)
    }
}

/// As JSON Lines.
fn next_rows(batches: &mut ParquetRecordBatchReader) -> anyhow::Result<Option<String>> {
    let Some(batch) = batches.next().transpose()? else { return Ok(None) };
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(&batch)?;
    writer.finish()?;
    Ok(Some(String::from_utf8(writer.into_inner())?))
}

fn entry(
    row: &str,
    number: u32,
    names: &[Option<String>],
    index: Option<&RangeIndex>,
) -> Result<Entry, Fault> {
    if row.len() > ENTRY_LIMIT {
        return Err(Fault::too_large(number));
    }
    let cells = json::parse(row, number)?.into_entry(number)?.fields.into_iter().map(|(_, cell)| cell);
    let cells = cells.chain(index.map(|index| Node::Number(index.at(i64::from(number) - 1).to_string())));
    let field = |(name, cell): (&Option<String>, Node)| {
        Some((name.clone()?, if cell == Node::Null { Node::Gap } else { cell }))
    };
    Ok(Entry::new(number, names.iter().zip(cells).filter_map(field).collect()))
}

/// The decoder may panic at a damaged file.
fn guarded<T>(decode: impl FnOnce() -> anyhow::Result<T>) -> Result<T, Fault> {
    let cause = match panic::catch_unwind(panic::AssertUnwindSafe(decode)) {
        Ok(Ok(decoded)) => return Ok(decoded),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".to_owned(),
    };
    Err(Fault::whole(format!("it cannot be read as a Parquet table: {cause}")))
}
