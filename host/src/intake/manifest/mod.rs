//! Reads manifests and options files, as people really save them.
//!
//! Readers stream their entries and keep each scalar as it was spelled. What a scalar means is
//! decided later, by whoever knows the schema.

mod document;
mod encoding;
mod fault;
mod format;
mod generate;
mod header;
mod json;
mod limits;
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

pub use fault::Fault;
use format::Format;
pub use generate::{Axis, Range, too_many};
pub use header::find_name;
pub use json::parse as parse_json;
pub use limits::ITEM_LIMIT;
use limits::{DEPTH_LIMIT, ENTRY_LIMIT, FILE_LIMIT};
pub use node::Entry;
pub use node::Sink;
pub use node::VALUE_FIELD;
pub use node::{Fields, Node};
pub use spool::spool;
pub use spool::spool_error;
use tallyho_core::model::{Refusal, text};

/// Where entries come from.
#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Stdin,
    Glob(String),
    Range(Range),
    Grid(Vec<Axis>),
    /// One entry, as JSON, whose paths start at a folder.
    Example {
        json: String,
        folder: PathBuf,
    },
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
            Self::Example { json, .. } => return sink.entry(json::parse(json, 1)?.into_entry(1)?),
            Self::File(path) => path,
            Self::Stdin => Path::new(""),
        };
        let text = self.decode()?;
        if let Some(note) = &text.note {
            sink.note(note.clone());
        }
        let reader = text.reader;
        match Format::detect(path, &text.head, wanted)? {
            Format::Json => json::read_document(reader, sink),
            Format::JsonLines => json::read_lines(reader, sink),
            Format::Yaml => yaml::read(&io::read_to_string(reader)?, sink),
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
            Self::Example { folder, .. } => folder.canonicalize(),
            _ => std::env::current_dir(),
        }
    }

    /// "pairs.csv line 14", or "pairs.csv" for no line.
    pub fn place(&self, line: Option<u32>) -> String {
        match line.filter(|_| !matches!(self, Self::Example { .. })) {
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
            Self::Example { .. } => f.write_str("item"),
        }
    }
}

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
        let text = source.decode()?;
        let (mut lines, mut values) = (rows::Lines::new(text.reader), Vec::new());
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
