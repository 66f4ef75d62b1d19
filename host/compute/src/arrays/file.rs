//! Recognises a file, lists its parts and picks one.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
    sync::Arc,
};

use super::{
    Array, Cause, ReadError, describe, fits, numpy,
    part::{Content, Part},
    source::{Packing, Source},
};

pub struct ArrayFile {
    path: Arc<Path>,
    /// What this format calls a part.
    noun: &'static str,
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug)]
pub enum Selector<'a> {
    /// The first part that will do.
    First,
    /// From 0, which is a FITS file's primary HDU.
    Index(usize),
    /// In any case. `SCI,2` is the second part named `SCI`.
    Name(&'a str),
}

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let shared = Arc::from(path);
        let (noun, parts) = list(&shared).map_err(|cause| ReadError { path: path.to_owned(), cause })?;
        Ok(Self { path: shared, noun, parts })
    }

    /// All parts, unless one is damaged: a caller that chose among the rest might choose wrongly.
    pub fn parts(&self) -> Result<&[Part], ReadError> {
        match self.first_damaged() {
            Some(index) => self.array(Selector::Index(index)).map(|_| &self.parts[..]),
            None => Ok(&self.parts),
        }
    }

    /// The FITS cards of a part that do not describe how its data is stored, and then those that it inherits.
    pub fn header(&self, index: usize) -> Vec<String> {
        match (self.parts.get(index), self.parts.first()) {
            (Some(part), Some(primary)) if part.inherits => fits::inherit(&part.header, &primary.header),
            (Some(part), _) => part.header.clone(),
            _ => Vec::new(),
        }
    }

    /// An array of any shape, with its part's index.
    pub fn array(&self, selector: Selector) -> Result<(usize, &Array), ReadError> {
        self.find(selector, "array", |_| true)
    }

    /// A 2-D array of numbers, which may have further axes of length 1, with its part's index.
    pub fn image(&self, selector: Selector) -> Result<(usize, &Array), ReadError> {
        // A true 2-D image goes before an earlier cube of one plane, as other readers would take it.
        let flat = |array: &Array| array.shape().len() == 2 && array.plane().is_some();
        self.find(selector, "2-D image", flat)
            .or_else(|_| self.find(selector, "2-D image", |array| array.plane().is_some()))
    }

    fn find(
        &self,
        selector: Selector,
        wanted: &str,
        fits: impl Fn(&Array) -> bool,
    ) -> Result<(usize, &Array), ReadError> {
        let noun = self.noun;
        let (found, missing) = match selector {
            Selector::First => {
                let found = self.parts.iter().position(|part| part.array().is_some_and(&fits));
                (found.or_else(|| self.first_damaged()), format!("it holds no {wanted}"))
            }
            Selector::Index(index) => (Some(index), format!("it has no {noun} {index}")),
            Selector::Name(name) => (self.named(name), format!("it has no {noun} named {name:?}")),
        };
        let message = match found.and_then(|index| Some((index, self.parts.get(index)?))) {
            None => format!("{missing}; {}", self.inventory()),
            Some((index, part)) => match &part.content {
                Content::Array(array) if fits(array) => return Ok((index, array)),
                Content::Damaged(why) if self.parts.len() == 1 => why.clone(),
                Content::Damaged(why) => format!("{}: {why}", self.label(index, part)),
                _ => format!("{} is no {wanted}; {}", self.label(index, part), self.inventory()),
            },
        };
        Err(ReadError { path: self.path.to_path_buf(), cause: Cause::Content(message) })
    }

    fn first_damaged(&self) -> Option<usize> {
        self.parts.iter().position(|part| matches!(part.content, Content::Damaged(_)))
    }

    fn named(&self, name: &str) -> Option<usize> {
        let nth = |name: &str, skip| {
            let alike = |(_, part): &(usize, &Part)| part.name.eq_ignore_ascii_case(name.trim());
            self.parts.iter().enumerate().filter(alike).nth(skip).map(|(index, _)| index)
        };
        let numbered = || {
            let (name, number) = name.rsplit_once(',')?;
            nth(name, number.trim().parse::<usize>().ok()?.checked_sub(1)?)
        };
        let exact = self.parts.iter().position(|part| part.name == name);
        // A table of items may well give a number as text.
        exact.or_else(|| nth(name, 0)).or_else(numbered).or_else(|| name.parse().ok())
    }

    fn label(&self, index: usize, part: &Part) -> String {
        match format!("{:.70}", part.name).as_str() {
            "" => format!("{} {index}", self.noun),
            name => format!("{} {index} ({name})", self.noun),
        }
    }

    /// What the file does hold, for a user who asked for something else.
    fn inventory(&self) -> String {
        const SHOWN: usize = 8;
        let line = |(index, part): (usize, &Part)| {
            let what = match &part.content {
                Content::Array(array) => format!("{} of {}", describe(array.shape()), array.element()),
                Content::Empty => "a header without data".to_owned(),
                Content::Other(what) => what.clone(),
                Content::Damaged(why) => format!("unreadable ({why})"),
            };
            format!("{} is {what}", self.label(index, part))
        };
        let mut lines: Vec<_> = self.parts.iter().enumerate().take(SHOWN).map(line).collect();
        match self.parts.len() {
            0 => lines.push("it is an empty archive".to_owned()),
            1..=SHOWN => {}
            all => lines.push(format!("and there are {} more", all - SHOWN)),
        }
        lines.join(", ")
    }
}

fn list(path: &Arc<Path>) -> Result<(&'static str, Vec<Part>), Cause> {
    // Opening a named pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(Cause::Content("it is not a regular file".to_owned()));
    }
    let mut source = Source::whole(File::open(path)?)?;
    let mut magic = first_bytes(&source)?;
    if magic.starts_with(b"PK") {
        return Ok(("member", numpy::members(path, &source)?));
    }
    let packings = [(&b"\x1f\x8b"[..], Packing::Gzip), (b"BZh", Packing::Bzip2)];
    if let Some((_, packing)) = packings.into_iter().find(|(start, _)| magic.starts_with(start)) {
        source = source.stretch(0, source.stored_length(), packing);
        magic = first_bytes(&source)?;
    }
    if magic.starts_with(fits::MAGIC) {
        Ok(("HDU", fits::hdus(path, &source)?))
    } else if magic.starts_with(numpy::MAGIC) {
        Ok(("array", vec![Part::new("", numpy::array(path, source, None))]))
    } else {
        Err(Cause::Content(unrecognised(&magic)))
    }
}

fn first_bytes(source: &Source) -> Result<Vec<u8>, Cause> {
    let mut bytes = Vec::new();
    source.stream(0).take(24).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unrecognised(magic: &[u8]) -> String {
    match magic {
        [] => "it is empty".to_owned(),
        [0x1f, 0x9d, ..] => "it is compressed with Unix compress (.Z); unpack it with `gzip -d`".to_owned(),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is compressed with xz; unpack it, or use gzip".to_owned(),
        _ if magic.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the data; run `git lfs pull`".to_owned()
        }
        _ => format!("it is not FITS, NPY or NPZ: it begins with \"{}\"", magic.escape_ascii()),
    }
}
