//! Finds the input files that an entry names.

use std::{
    fs::{self, Metadata},
    io,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tallyho_core::model::Input;
use unicode_normalization::UnicodeNormalization;

use super::Shape;
use crate::intake::manifest::Fault;

#[derive(Clone)]
pub struct Resolver {
    /// Where relative paths start.
    pub folder: PathBuf,
    /// How the user knows that folder.
    pub folder_role: &'static str,
    /// Whether an input may be a folder. A program can read one; a workload cannot.
    pub accepts_folders: bool,
}

#[derive(Default)]
pub struct Found {
    pub inputs: Vec<Input>,
    pub bytes: u64,
    pub faults: Vec<Fault>,
    /// Of the inputs that do not exist. They are among `inputs`, as they may yet appear.
    pub missing: Vec<Fault>,
}

impl Resolver {
    /// Makes the path of each input in `fields` absolute. `noun` is "field", "column" or "option".
    pub fn resolve<'a>(
        &self,
        fields: impl IntoIterator<Item = (&'a String, &'a mut Value)>,
        shape: &Shape,
        noun: &str,
    ) -> Found {
        let mut found = Found::default();
        for (name, value) in fields {
            self.visit(value, shape.field(name), (noun, name), &mut found);
        }
        found
    }

    fn visit(&self, value: &mut Value, shape: &Shape, (noun, field): (&str, &str), found: &mut Found) {
        match value {
            // It names no file. Where that will not do, a schema or the program says so.
            Value::String(written) if written.is_empty() && self.accepts_folders => {}
            Value::String(written) if shape.input => match self.locate(written, noun) {
                Ok((path, bytes)) => {
                    *written = path.to_string_lossy().into_owned();
                    // One file often serves as two inputs, such as an image and its variance.
                    if found.inputs.iter().rev().take(16).all(|input| input.path != path) {
                        found.bytes = found.bytes.saturating_add(bytes);
                    }
                    found.inputs.push(Input { field: field.to_owned(), path });
                }
                Err(fault) => {
                    let message = format!("the file in {noun} {field:?} {}", fault.message);
                    let fault = Fault { message, ..fault };
                    match self.absent(written) {
                        Some(path) => {
                            *written = path.to_string_lossy().into_owned();
                            found.inputs.push(Input { field: field.to_owned(), path });
                            found.missing.push(fault);
                        }
                        None => found.faults.push(fault),
                    }
                }
            },
            Value::Array(list) if shape.element.is_some() => {
                for (index, value) in list.iter_mut().enumerate() {
                    self.visit(value, shape.element(), (noun, &format!("{field}.{index}")), found);
                }
            }
            Value::Object(fields) => {
                for (name, value) in fields {
                    self.visit(value, shape.field(name), (noun, &format!("{field}.{name}")), found);
                }
            }
            _ => {}
        }
    }

    /// The absolute path and the size of the file, or the end of a sentence on what is wrong with it.
    fn locate(&self, written: &str, noun: &str) -> Result<(PathBuf, u64), Fault> {
        let wrong = |cause: &str| Fault::whole(format!("{cause}: {written}"));
        if written.is_empty() {
            return Err(Fault::whole("is not named: the value is empty"));
        }
        let (path, metadata) = match self.stat(written) {
            Ok(found) => found,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                let found = respellings(written).find_map(|other| self.stat(&other).ok());
                found.ok_or_else(|| wrong("does not exist").hint(self.hint(written, noun)))?
            }
            Err(error) => return Err(wrong(&format!("cannot be reached ({error})"))),
        };
        match metadata {
            _ if path.to_str().is_none() => Err(wrong("is in a folder whose name is not UTF-8")),
            file if file.is_file() => Ok((path, file.len())),
            folder if folder.is_dir() && self.accepts_folders => Ok((path, 0)),
            folder if folder.is_dir() => Err(wrong("is a folder")),
            _ => Err(wrong("is not a regular file")),
        }
    }

    /// The absolute path, if all that is wrong with it is that nothing is there.
    fn absent(&self, written: &str) -> Option<PathBuf> {
        let path = self.absolute(written);
        (path.to_str().is_some() && matches!(path.try_exists(), Ok(false))).then_some(path)
    }

    fn absolute(&self, written: &str) -> PathBuf {
        self.folder.join(written).components().collect()
    }

    fn stat(&self, written: &str) -> io::Result<(PathBuf, Metadata)> {
        let path = self.absolute(written);
        fs::metadata(&path).map(|metadata| (path, metadata))
    }

    fn hint(&self, written: &str, noun: &str) -> String {
        let Self { folder, folder_role, .. } = self;
        let relative = format!("paths are relative to {folder_role}, {}", folder.display());
        let hint = match written.as_bytes() {
            _ if written.contains("://") => "inputs are local files; download them first",
            [drive, b':', b'\\' | b'/', ..] if drive.is_ascii_alphabetic() => {
                "that is a Windows path; write it as this machine sees it"
            }
            _ if noun == "option" => &relative,
            _ if written.contains('$') => "variables in a manifest are not expanded",
            _ if written.contains('*') => "patterns in a manifest are not expanded; --glob does that",
            _ if Path::new(written).is_absolute() => "with --on-bad-input fail, the other items run anyway",
            _ => &relative,
        };
        hint.to_owned()
    }
}

/// What a path that does not exist as written may mean: stray spaces, `~`, Windows's `\`, or accents as another
/// system stores them.
fn respellings(written: &str) -> impl Iterator<Item = String> {
    let home =
        written.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest).to_str()?.into()));
    let slashed = written.trim().replace('\\', "/");
    let forms = [slashed.nfc().collect(), slashed.nfd().collect(), slashed];
    home.into_iter().chain(forms).filter(move |other| other != written)
}
