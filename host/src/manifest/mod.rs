//! Reads manifests and options files, as people really save them.
//!
//! Readers stream their entries and keep each scalar as it was spelled. What a scalar means is
//! decided later, by whoever knows the schema.

mod encoding;
mod format;
mod generate;
mod header;
mod json;
mod node;
mod pattern;
mod rows;
mod spool;
mod table;
#[cfg(test)]
mod tests;
mod yaml;

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use format::Format;
pub use generate::{Axis, Range, too_many};
pub use header::find_name;
pub use json::parse as parse_json;
pub use node::{Fields, Node};
pub use spool::Spool;

use crate::model::{Refusal, text};

/// The field that holds an entry's value where the entry is no more than a value.
pub const VALUE_FIELD: &str = "item";

pub const ITEM_LIMIT: u32 = 10_000_000;
const FILE_LIMIT: u64 = 2 << 30;
/// In bytes, after YAML's aliases are expanded.
const ENTRY_LIMIT: usize = 1 << 20;
const DEPTH_LIMIT: usize = 32;

/// Where entries come from.
#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Stdin,
    Glob(String),
    Range(Range),
    Grid(Vec<Axis>),
}

/// One row of a manifest.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The line on which it starts, or its number where the source has no lines.
    pub line: u32,
    pub fields: Fields,
}

impl Entry {
    fn of_value(line: u32, value: Node) -> Self {
        Self { line, fields: vec![(VALUE_FIELD.to_owned(), value)] }
    }
}

/// Something wrong with a file, or with one place in it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub line: Option<u32>,
    pub message: String,
    pub hint: Option<String>,
}

impl Fault {
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into(), hint: None }
    }

    pub fn whole(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    fn too_large(line: u32) -> Self {
        Self::at(line, "the entry is over the limit of 1 MiB")
            .hint("keep bulky data in files, and name those in the manifest")
    }

    fn too_deep(line: u32) -> Self {
        Self::at(line, format!("values are nested over the limit of {DEPTH_LIMIT} deep"))
    }
}

/// Receives what a reader finds. A fault after which reading cannot go on is the reader's error instead.
pub trait Sink {
    fn entry(&mut self, entry: Entry) -> anyhow::Result<()>;
    fn fault(&mut self, fault: Fault);
    /// A guess that was made, or something that was passed over, which the user should know of.
    fn note(&mut self, note: String);
}

impl Source {
    /// A file, or standard input for `-`.
    pub fn named(path: &Path) -> Self {
        if path == "-" { Self::Stdin } else { Self::File(path.to_owned()) }
    }

    /// Gives every entry to `sink`. `wanted` are the fields that will be looked for, which tells a
    /// header from a title and decides how columns are spelled.
    pub fn read(&self, wanted: &[String], sink: &mut dyn Sink) -> anyhow::Result<()> {
        let path = match self {
            Self::Glob(pattern) => return pattern::read(pattern, sink),
            Self::Range(range) => return range.read(sink),
            Self::Grid(axes) => return generate::grid(axes, sink),
            Self::File(path) => path,
            Self::Stdin => Path::new(""),
        };
        let text = self.decode()?;
        if let Some(note) = &text.note {
            sink.note(note.clone());
        }
        let reader = text.spool.reader();
        match Format::detect(path, &text.head, wanted)? {
            Format::Json => json::read_document(reader, sink),
            Format::JsonLines => json::read_lines(reader, sink),
            Format::Yaml => yaml::read(reader, text.spool.len(), sink),
            Format::Table(layout) => table::read(reader, &layout, wanted, sink),
            Format::Lines => rows::read_values(reader, sink),
        }
    }

    fn decode(&self) -> anyhow::Result<encoding::Text> {
        match self {
            Self::File(path) => encoding::decode(open(path)?),
            _ if io::stdin().is_terminal() => {
                Err(Fault::whole("it is a terminal").hint("pipe the list in, or name a file").into())
            }
            _ => encoding::decode(io::stdin().lock()),
        }
    }

    pub fn refusal(&self, Fault { line, message, hint }: Fault) -> Refusal {
        Refusal { message: format!("{}: {message}", self.place(line)), hint }
    }

    /// The folder that relative input paths start from.
    pub fn folder(&self) -> io::Result<PathBuf> {
        match self {
            // A shell's `<(…)` and `/dev/stdin` name a descriptor, which has no folder of its own.
            Self::File(path) if path.is_file() && !path.starts_with("/dev/fd") && path != "/dev/stdin" => {
                fs::canonicalize(std::path::absolute(path)?.with_file_name(""))
            }
            _ => std::env::current_dir(),
        }
    }

    /// "pairs.csv line 14", or "pairs.csv" for no line.
    pub fn place(&self, line: Option<u32>) -> String {
        match line {
            Some(line) => format!("{self} {} {line}", self.unit()),
            None => self.to_string(),
        }
    }

    /// What [`Entry::line`] counts.
    pub fn unit(&self) -> &'static str {
        if matches!(self, Self::File(_) | Self::Stdin) { "line" } else { "item" }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Stdin => f.write_str("standard input"),
            Self::Glob(pattern) => write!(f, "--glob {}", text::shell_word(pattern)),
            Self::Range(range) => write!(f, "--range {range}"),
            Self::Grid(_) => f.write_str("--grid"),
        }
    }
}

/// Reads a small JSON, YAML or TOML file whole. An error that is the file's is a [`Fault`].
pub fn read_value(path: &Path) -> anyhow::Result<Node> {
    let text = encoding::decode(open(path)?)?;
    if text.spool.len() > ENTRY_LIMIT as u64 {
        return Err(Fault::whole("it is over the limit of 1 MiB").into());
    }
    let text = io::read_to_string(text.spool.reader())?;
    if text.trim().is_empty() {
        return Err(Fault::whole("the file is empty").into());
    }
    Ok(match format::extension(path).as_str() {
        "toml" => node::parse_toml(&text)?,
        "json" => json::parse(&text, 1)?,
        _ => yaml::parse(&text)?,
    })
}

/// The lines of a plain list that are not blank, untrimmed, each with its number. `-` is standard input.
pub fn read_lines(path: &Path) -> anyhow::Result<Vec<(u32, String)>> {
    let source = Source::named(path);
    let read = || {
        let text = source.decode()?;
        let (mut lines, mut values) = (rows::Lines::new(text.spool.reader()), Vec::new());
        while let Some((line, value)) = lines.next()? {
            values.extend((!value.trim().is_empty()).then(|| (line, value.to_owned())));
        }
        anyhow::Ok(values)
    };
    read().map_err(|error| error.downcast().map_or_else(|other| other, |fault| source.refusal(fault).into()))
}

fn open(path: &Path) -> Result<File, Fault> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Fault::whole("the file does not exist"),
        _ => Fault::whole(format!("the file cannot be read: {error}")),
    };
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if metadata.is_dir() {
        let hint = format!("for one item a file, use --glob '{}'", path.join("*").display());
        return Err(Fault::whole("it is a folder, not a file").hint(hint));
    }
    if metadata.len() > FILE_LIMIT {
        return Err(encoding::too_large());
    }
    File::open(path).map_err(unreadable)
}
