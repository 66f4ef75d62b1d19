//! Where entries come from, and how a run remembers that.

use std::{
    fmt, fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use tallyho_core::{
    model::{Digest, Listing, Refusal, text},
    rundir::files,
};

use super::{
    Axis, FILE_LIMIT, Fault, OUTPUTS_FIELD, Range, Sink, Upstream, VALUE_FIELD, encoding, format::Format,
    generate, json, open, parquet, pattern, rows, sheet, table, upstream, yaml,
};

/// Its paths are as they were typed. Where a method takes a `cwd`, that is where: empty for the current folder.
#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Stdin,
    Glob(String),
    Range(Range),
    Grid(Vec<Axis>),
    Run(Upstream),
    /// One entry, as JSON, whose paths start at a folder.
    Example {
        json: String,
        folder: PathBuf,
        /// Each of its items is followed by a copy.
        is_repeated: bool,
    },
}

impl Source {
    /// A file, or standard input for `-`.
    pub fn named(path: &Path) -> Self {
        if path == "-" { Self::Stdin } else { Self::File(path.to_owned()) }
    }

    /// Gives every entry to `sink`. `wanted` are the fields that will be looked for, which tells a
    /// header from a title and decides how columns are spelled.
    pub fn read(&self, cwd: &Path, wanted: &[String], sink: &mut dyn Sink) -> anyhow::Result<()> {
        let path = match self {
            Self::Glob(pattern) => return pattern::read(pattern, cwd, sink),
            Self::Range(range) => return range.read(sink),
            Self::Grid(axes) => return generate::grid(axes, sink),
            Self::Run(upstream) => return upstream.read(cwd, sink),
            Self::Example { json, .. } => return sink.entry(json::parse(json, 1)?.into_entry(1)?),
            Self::File(path) => cwd.join(path),
            Self::Stdin => PathBuf::new(),
        };
        if parquet::is_parquet(&path) {
            return parquet::read(open(&path)?, wanted, sink);
        }
        if sheet::is_workbook(&path) {
            return sheet::read(open(&path)?, wanted, sink);
        }
        let text = self.decode(cwd)?;
        if let Some(note) = &text.note {
            sink.note(note.clone());
        }
        let reader = text.reader;
        match Format::detect(&path, &text.head, wanted)? {
            Format::Json => json::read_document(reader, sink),
            Format::JsonLines => json::read_lines(reader, sink),
            Format::Yaml => yaml::read(&io::read_to_string(reader)?, sink),
            Format::Table(layout) => {
                let mut rows = rows::Rows::new(reader, layout.separator);
                table::read(&mut || rows.next(), &layout, wanted, sink)
            }
            Format::Lines => rows::read_values(reader, sink),
        }
    }

    pub(super) fn decode(&self, cwd: &Path) -> anyhow::Result<encoding::Text> {
        match self {
            Self::File(path) => encoding::decode(open(&cwd.join(path))?),
            _ if io::stdin().is_terminal() => {
                Err(Fault::whole("it is a terminal").hint("pipe the list in, or name a file").into())
            }
            _ => encoding::decode(io::stdin().lock()),
        }
    }

    /// The field in which it names an input of each item.
    pub fn input_field(&self) -> Option<&'static str> {
        match self {
            Self::Glob(_) | Self::Run(Upstream { each: Some(_), .. }) => Some(VALUE_FIELD),
            Self::Run(_) => Some(OUTPUTS_FIELD),
            _ => None,
        }
    }

    /// What is wrong if it has no entries.
    pub fn emptiness(&self, cwd: &Path) -> io::Result<Fault> {
        Ok(match self {
            Self::Glob(glob) => pattern::no_match(glob, &self.folder(cwd)?),
            _ => Fault::whole("it has no items"),
        })
    }

    pub fn refusal(&self, Fault { line, message, hint }: Fault) -> Refusal {
        Refusal { message: format!("{}: {message}", self.place(line)), hint }
    }

    /// The folder that relative input paths start from.
    pub fn folder(&self, cwd: &Path) -> io::Result<PathBuf> {
        match self {
            Self::File(path) if cwd.join(path).is_file() && !is_stream(&cwd.join(path)) => {
                fs::canonicalize(std::path::absolute(cwd.join(path))?.with_file_name(""))
            }
            Self::Example { folder, .. } => folder.canonicalize(),
            _ if cwd.is_absolute() => Ok(cwd.to_owned()),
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

    /// What [`Entry::line`](super::Entry::line) counts.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::File(path) if ["parquet", "xlsx"].contains(&&*super::format::extension(path)) => "row",
            Self::File(_) | Self::Stdin => "line",
            _ => "item",
        }
    }

    /// None if it cannot be read a second time.
    pub fn listing(&self, cwd: &Path) -> Option<Listing> {
        Some(match self {
            Self::File(path) if path.to_str().is_some() && !is_stream(&cwd.join(path)) => {
                Listing::File(path.clone())
            }
            Self::Glob(pattern) => Listing::Glob(pattern.clone()),
            Self::Range(range) => Listing::Range(range.to_string()),
            Self::Grid(axes) => Listing::Grid(axes.iter().map(Axis::to_string).collect()),
            Self::Run(Upstream { dir, each }) => Listing::Run { dir: dir.clone(), each: each.clone() },
            Self::File(_) | Self::Stdin | Self::Example { .. } => return None,
        })
    }

    /// A hash that stays the same only while its entries do, where that is quicker to have than they are.
    pub fn version(&self, cwd: &Path) -> Option<Digest> {
        match self {
            Self::File(path) if !is_stream(&cwd.join(path)) => {
                let file = files::open_regular(&cwd.join(path)).ok()?;
                let file =
                    Some(file).filter(|file| file.metadata().is_ok_and(|it| it.len() <= FILE_LIMIT))?;
                Some(Digest::of_reader(file).ok()?.0)
            }
            Self::Range(_) | Self::Grid(_) => Some(Digest::of(&[])),
            _ => None,
        }
    }

    /// Whether the file or the run that it names is not there.
    pub fn is_absent(&self, cwd: &Path) -> bool {
        match self {
            Self::File(path) => !cwd.join(path).exists(),
            Self::Run(Upstream { dir, .. }) => !upstream::has_run(&cwd.join(dir)),
            _ => false,
        }
    }
}

/// A pipe, or a name for a descriptor, as a shell's `<(…)` and `/dev/stdin` are.
fn is_stream(path: &Path) -> bool {
    let is_descriptor = path.starts_with("/dev/fd") || path.starts_with("/proc/self") || path == "/dev/stdin";
    is_descriptor || (path.exists() && !path.is_file())
}

impl TryFrom<Listing> for Source {
    type Error = String;

    fn try_from(listing: Listing) -> Result<Self, String> {
        Ok(match listing {
            Listing::File(path) => Self::File(path),
            Listing::Glob(pattern) => Self::Glob(pattern),
            Listing::Range(range) => Self::Range(range.parse()?),
            Listing::Grid(axes) => {
                Self::Grid(axes.iter().map(|axis| axis.parse()).collect::<Result<_, _>>()?)
            }
            Listing::Run { dir, each } => Self::Run(Upstream { dir, each }),
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Stdin => f.write_str("standard input"),
            Self::Glob(pattern) => write!(f, "--glob {}", text::shell_word(pattern)),
            Self::Range(range) => write!(f, "--range {range}"),
            Self::Grid(_) => f.write_str("--grid"),
            Self::Run(Upstream { dir, each }) => {
                write!(f, "--from {}", text::shell_word(&dir.to_string_lossy()))?;
                each.iter().try_for_each(|each| write!(f, " --each {}", text::shell_word(each)))
            }
            Self::Example { .. } => f.write_str("item"),
        }
    }
}
