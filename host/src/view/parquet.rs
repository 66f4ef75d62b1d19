//! Writes JSON objects as a Parquet table, with a type for each column.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow_json::ReaderBuilder;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::{
    arrow::ArrowWriter, basic::Compression, errors::ParquetError, file::properties::WriterProperties,
};
use serde_json::Value;
use tallyho_core::model::Object;

use super::columns::{self, Column, Kind};

/// Few, since each may be large.
const ROWS_AT_A_TIME: usize = 128;
const ROW_GROUP_BYTES: usize = 32 << 20;
/// The columns that hold a time.
const TIMES: [&str; 2] = ["started_at", "waiver.at"];

/// `rows` is gone through twice, first for the columns. Values that share no type are written as JSON text.
pub fn write<I>(out: impl Write + Send, rows: impl Fn() -> I) -> anyhow::Result<()>
where
    I: Iterator<Item = anyhow::Result<Value>>,
{
    let mut columns = columns::of(rows())?;
    columns.iter_mut().for_each(|column| settle(&mut column.kind));
    let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, Arc::clone(&schema), Some(properties)).map_err(into_io)?;
    let mut decoder = ReaderBuilder::new(schema).build_decoder()?;
    let mut rows = rows().map(|row| row.map(|row| flatten(&row, &columns)));
    loop {
        decoder.serialize(&rows.by_ref().take(ROWS_AT_A_TIME).collect::<anyhow::Result<Vec<_>>>()?)?;
        let Some(batch) = decoder.flush()? else { break };
        writer.write(&batch).map_err(into_io)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(into_io)?;
        }
    }
    Ok(writer.into_inner().map_err(into_io)?.flush()?)
}

/// Gives up the type of what Parquet could not hold exactly.
fn settle(kind: &mut Kind) {
    const EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
    match kind {
        Kind::Number { has_floats: true, least, most } if *least < -EXACT || *most > EXACT => {
            *kind = Kind::Mixed
        }
        Kind::Number { least: ..0, most, .. } if *most > i64::MAX.into() => *kind = Kind::Mixed,
        Kind::Object(fields) if fields.is_empty() => *kind = Kind::Mixed,
        Kind::Object(fields) => fields.iter_mut().for_each(|(_, kind)| settle(kind)),
        Kind::List(element) => settle(element),
        _ => {}
    }
}

fn field(Column { heading, kind, .. }: &Column) -> Field {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    Field::new(heading, if TIMES.contains(&heading.as_str()) { time } else { data_type(kind) }, true)
}

fn data_type(kind: &Kind) -> DataType {
    match kind {
        Kind::Bool => DataType::Boolean,
        Kind::Number { has_floats: true, .. } => DataType::Float64,
        Kind::Number { most, .. } if *most > i64::MAX.into() => DataType::UInt64,
        Kind::Number { .. } => DataType::Int64,
        Kind::Null | Kind::Text | Kind::Mixed => DataType::Utf8,
        Kind::List(element) => DataType::new_list(data_type(element), true),
        Kind::Object(fields) => DataType::Struct(
            fields.iter().map(|(name, kind)| Field::new(name, data_type(kind), true)).collect(),
        ),
    }
}

fn flatten(row: &Value, columns: &[Column]) -> Object {
    columns.iter().map(|column| (column.heading.clone(), fit(column.cell(row), &column.kind))).collect()
}

fn fit(value: &Value, kind: &Kind) -> Value {
    match (value, kind) {
        (Value::Null, _) => Value::Null,
        (_, Kind::Mixed) => value.to_string().into(),
        (Value::Array(list), Kind::List(element)) => list.iter().map(|value| fit(value, element)).collect(),
        (_, Kind::Object(fields)) => {
            fields.iter().map(|(name, kind)| (name.clone(), fit(&value[name], kind))).collect()
        }
        _ => value.clone(),
    }
}

/// Keeps the kind of an I/O error in sight, so that a closed pipe is seen for what it is.
fn into_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}
