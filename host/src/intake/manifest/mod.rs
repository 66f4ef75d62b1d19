//! Reads manifests and options files, as people really save them.
//!
//! Readers stream their entries and keep each scalar as it was spelled. What a scalar means is
//! decided later, by whoever knows the schema.

mod document;
mod encoding;
mod fault;
mod file;
mod format;
mod generate;
mod header;
mod json;
mod limits;
mod lossless;
mod node;
mod parquet;
mod pattern;
mod rows;
mod sheet;
mod source;
mod spool;
mod table;
#[cfg(test)]
mod tests;
mod upstream;
mod yaml;

use std::path::Path;

pub use fault::Fault;
use file::open;

pub use generate::{Axis, Range, too_many};
pub use header::find_name;
pub use json::parse as parse_json;
pub use limits::ITEM_LIMIT;
use limits::{DEPTH_LIMIT, ENTRY_LIMIT, FILE_LIMIT};
pub use node::{Entry, Fields, Node, Sink, Unsure, VALUE_FIELD};
pub use source::Source;
pub use spool::{spool, spool_error};
pub use upstream::{OUTPUTS_FIELD, Upstream};

/// Reads a small JSON, YAML or TOML file whole. An error that is the file's is a [`Fault`].
pub fn read_value(path: &Path) -> anyhow::Result<Node> {
    let text = small_text(path)?;
    if text.trim().is_empty() {
        return Err(Fault::whole("the file is empty").into());
    }
    Ok(match format::extension(path).as_str() {
        "toml" => node::parse_toml(&text)?,
        "json" => json::parse(&text, 1)?,
        _ => yaml::parse(&text)?,
    })
}

/// The text of a small file.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let refuse = |fault| Source::File(path.to_owned()).refusal(fault).into();
    small_text(path).map_err(|error| error.downcast().map_or_else(|other| other, refuse))
}

fn small_text(path: &Path) -> anyhow::Result<String> {
    let text = encoding::decode(open(path)?)?.head;
    anyhow::ensure!(text.len() <= ENTRY_LIMIT, Fault::whole("it is over the limit of 1 MiB"));
    Ok(text)
}

/// The lines of a plain list that are not blank, untrimmed, each with its number. `-` is standard input.
pub fn read_lines(path: &Path) -> anyhow::Result<Vec<(u32, String)>> {
    let source = Source::named(path);
    let read = || {
        let text = source.decode(Path::new(""))?;
        let (mut lines, mut values) = (rows::Lines::new(text.reader), Vec::new());
        while let Some((line, value)) = lines.next()? {
            values.extend((!value.trim().is_empty()).then(|| (line, value.to_owned())));
        }
        anyhow::Ok(values)
    };
    read().map_err(|error| error.downcast().map_or_else(|other| other, |fault| source.refusal(fault).into()))
}
