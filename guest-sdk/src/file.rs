//! The files that a guest may read.

use std::{borrow::Cow, fmt, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Error, Result, SANDBOXED,
    bindings::tallyho::checks::files::{self, Source},
};

/// An input or an output of the item at hand.
///
/// As the type of a field in a workload's item or options, it declares an input: the host resolves the path,
/// checks that the file exists, and lets the workload read it. A validator gets its files
/// from [`Outcome::input`](crate::Outcome::input) and [`Outcome::output`](crate::Outcome::output).
///
/// ```
/// use tallyho_sdk::File;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Item {
///     catalogue: File,
///     mask: Option<File>,
/// }
///
/// let item = Item { catalogue: File::in_memory("stars.csv", "x,y\n1,2\n"), mask: None };
/// assert_eq!(item.catalogue.read_to_string()?.lines().count(), 2);
/// assert_eq!(item.catalogue.read_at(4, 3)?, b"1,2");
/// # Ok::<(), tallyho_sdk::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    name: String,
    place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Input,
    Output,
    Memory(Arc<[u8]>),
}

impl File {
    /// A file for a native test. It can be read as bytes or text, but not as an array.
    ///
    /// ```
    /// let refused = tallyho_sdk::File::in_memory("image.npy", "").array().unwrap_err();
    /// assert!(refused.to_string().contains("only the host reads arrays"));
    /// ```
    pub fn in_memory(name: &str, content: impl AsRef<[u8]>) -> Self {
        Self { name: name.to_owned(), place: Place::Memory(content.as_ref().into()) }
    }

    pub(crate) fn input(name: &str) -> Self {
        Self { name: name.to_owned(), place: Place::Input }
    }

    pub(crate) fn output(name: &str) -> Self {
        Self { name: name.to_owned(), place: Place::Output }
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        match &self.place {
            Place::Memory(content) => Ok(content.len() as u64),
            _ => files::size(&self.hosted()?).map_err(Error::bad_input),
        }
    }

    /// All of its bytes.
    pub fn read(&self) -> Result<Vec<u8>> {
        self.read_at(0, usize::MAX)
    }

    /// All of its text, which must be UTF-8. A byte order mark is left out.
    pub fn read_to_string(&self) -> Result<String> {
        let text = String::from_utf8(self.read()?);
        let text = text.map_err(|error| Error::bad_input(format!("{self} is not UTF-8 text: {error}")))?;
        Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
    }

    /// `length` bytes from `offset` on, or fewer if the file ends first.
    pub fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let length = self.size()?.saturating_sub(offset).min(length as u64) as usize;
        if let Place::Memory(content) = &self.place {
            return Ok(content.iter().skip(offset as usize).take(length).copied().collect());
        }
        let (source, mut bytes) = (self.hosted()?, Vec::new());
        while bytes.len() < length {
            let rest = length - bytes.len();
            let piece =
                files::read(&source, offset + bytes.len() as u64, rest.try_into().unwrap_or(u32::MAX));
            match piece.map_err(Error::bad_input)? {
                piece if piece.is_empty() => break,
                piece if piece.len() == length => return Ok(piece),
                piece => {
                    bytes.reserve_exact(rest);
                    bytes.extend(piece);
                }
            }
        }
        Ok(bytes)
    }

    /// How the host knows the file.
    pub(crate) fn hosted(&self) -> Result<Source> {
        let refuse = |cause: &str| Error::bad_input(format!("cannot read {self}: {cause}"));
        match self.place {
            Place::Memory(_) => Err(refuse("only the host reads arrays, and this file is in memory")),
            _ if !SANDBOXED => Err(refuse("this test did not supply it")),
            Place::Input => Ok(Source::Input(self.name.clone())),
            Place::Output => Ok(Source::Output(self.name.clone())),
        }
    }
}

/// Its path or its name, for messages.
impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Serialize for File {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { name: String::deserialize(deserializer)?, place: Place::Input })
    }
}

impl JsonSchema for File {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "File".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "input-file"})
    }
}
