//! An author's project folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tallyho_core::model::Refusal;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Judges outcomes
    #[default]
    Validator,
    /// Computes items, and judges their outcomes
    Workload,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    #[default]
    Rust,
    /// For validators only
    Python,
}

#[derive(Debug)]
pub struct Project {
    /// As the user gave it.
    pub folder: PathBuf,
    pub name: String,
    pub language: Language,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self, Refusal> {
        let (language, file, table) = if folder.join("Cargo.toml").exists() {
            (Language::Rust, "Cargo.toml", "package")
        } else if folder.join("validator.py").exists() {
            (Language::Python, "pyproject.toml", "project")
        } else {
            let cause =
                if folder.is_dir() { "it has no Cargo.toml or validator.py" } else { "it is not a folder" };
            return Err(Refusal::new(format!("{} is not a project: {cause}", folder.display()))
                .hint("name the project's folder, or make one with `tallyho new NAME`"));
        };
        let file = folder.join(file);
        let name = if file.exists() { declared_name(&file, table)? } else { folder_name(folder) };
        check_name(&name)?;
        Ok(Self { folder: folder.to_owned(), name, language })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        if self.folder == Path::new(".") { name.into() } else { self.folder.join(name) }
    }

    pub fn component(&self) -> PathBuf {
        self.path(&format!("{}.wasm", self.name))
    }
}

fn declared_name(file: &Path, table: &str) -> Result<String, Refusal> {
    let refuse = |cause: String| Refusal::new(format!("{}: {}", file.display(), cause.trim_end()));
    let text = fs::read_to_string(file).map_err(|error| refuse(error.to_string()))?;
    let parsed = text.trim_start_matches('\u{feff}').parse::<toml::Table>();
    let document = parsed.map_err(|error| refuse(error.to_string()))?;
    let name = document.get(table).and_then(|table| table.get("name")?.as_str());
    name.map(str::to_owned).ok_or_else(|| refuse(format!("there is no `name` under [{table}]")))
}

pub fn folder_name(folder: &Path) -> String {
    let folder = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A name serves as that of a crate, a file and a validator.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(Refusal::new(format!("{name:?} cannot be a project's name"))
        .hint("start with a letter, and use up to 64 of a-z, A-Z, 0-9, - and _, as in fit-checks"))
}
