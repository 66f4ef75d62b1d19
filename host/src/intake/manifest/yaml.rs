//! YAML. The library resolves aliases and merge keys within its budget, and the text tells how a scalar was spelled.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, Location, NonFiniteFloatPolicy, Options, Spanned, budget::BudgetBreach};

use super::{
    DEPTH_LIMIT, ENTRY_LIMIT, Fault, Node, Sink,
    document::{Dialect, Document, Key, Located},
};

/// Reads a list, or a mapping with one list in it.
pub fn read(text: &str, sink: &mut dyn Sink) -> anyhow::Result<()> {
    // Programs that end each document with a separator leave an empty one behind it.
    let text = text.trim_end().strip_suffix("---").filter(|rest| rest.ends_with('\n')).unwrap_or(text);
    let source = Source(text);
    let mut document = Document::new(&source, sink);
    let read = serde_saphyr::with_deserializer_from_str_with_options(text, options(text), |parser| {
        (&mut document).deserialize(parser)
    });
    read.map_err(|error| document.stopped.unwrap_or_else(|| fault(&error).into()))
}

/// Parses a whole document. One that is empty is null.
pub fn parse(text: &str) -> Result<Node, Fault> {
    let value = serde_saphyr::from_str_with_options::<Option<_>>(text, options(text))
        .map_err(|error| fault(&error))?;
    value.map_or(Ok(Node::Null), |value| Source(text).node(value))
}

fn options(text: &str) -> Options {
    let (expanded, unlimited) = (text.len().saturating_mul(100).saturating_add(16 << 20), usize::MAX);
    let mut options = serde_saphyr::options! {
        with_snippet: false,
        reject_unsupported_tags: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_LIMIT + 2,
            max_total_scalar_bytes: expanded,
            max_events: unlimited,
            max_nodes: unlimited,
            max_aliases: unlimited,
            max_anchors: unlimited,
            max_merge_keys: unlimited,
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = text.len().saturating_mul(10).saturating_add(1 << 20);
    options
}

fn fault(error: &Error) -> Fault {
    let (line, column) = error.location().map_or((1, 1), |at| (line_of(&at), at.column()));
    match (error.original_error(), error.budget_breach()) {
        (_, Some(BudgetBreach::Depth { .. })) => Fault::too_deep(line),
        (Error::AliasReplayLimitExceeded { .. }, _) | (_, Some(_)) => {
            Fault::at(line, "its aliases expand the file beyond the limit")
        }
        (Error::MultipleDocuments { .. }, _) => {
            Fault::at(line, "a second YAML document starts here").hint("remove the --- above")
        }
        (Error::DuplicateMappingKey { key: Some(key), .. }, _) => {
            Fault::at(line, format!("duplicate key {key:?}"))
        }
        (Error::RecursiveReferencesRequireWeakTypes { .. }, _) => {
            Fault::at(line, "the alias stands inside the value that it names")
        }
        (error, _) => {
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            Fault::at(line, format!("not valid YAML at column {column}: {cause}"))
                .hint("indent with spaces, follow each colon by a space, and put odd values in single quotes")
        }
    }
}

fn line_of(location: &Location) -> u32 {
    u32::try_from(location.line()).unwrap_or(u32::MAX)
}

struct Source<'a>(&'a str);

impl Source<'_> {
    /// The text at a location, and all that follows it.
    fn at(&self, location: &Location) -> (&str, &str) {
        let (start, length) = (location.span().byte_offset(), location.span().byte_len());
        let rest = self.0.get(start.unwrap_or(0) as usize..).unwrap_or_default();
        rest.split_at_checked(length.unwrap_or(0) as usize).unwrap_or_default()
    }

    fn node(&self, Spanned { value, defined, .. }: Spanned<Parsed>) -> Result<Node, Fault> {
        let ((spelling, _), line) = (self.at(&defined), line_of(&defined));
        Ok(match value {
            Parsed::Null => Node::Null,
            Parsed::Typed => Node::Plain(spelling.to_owned()),
            Parsed::Text(text) if text != spelling || text.parse::<f64>().is_ok() => Node::Text(text),
            // To YAML, this is one long word, not a key and its value.
            Parsed::Text(text) if text.contains(":\u{a0}") => {
                let fault =
                    Fault::at(line, "a colon is followed by a no-break space, as in text from a web page");
                return Err(fault.hint("type an ordinary space there"));
            }
            Parsed::Text(text) => Node::Plain(text),
            Parsed::List(list) => {
                Node::List(list.into_iter().map(|value| self.node(value)).collect::<Result<_, _>>()?)
            }
            Parsed::Map(fields) => {
                let fields = fields.into_iter().map(|(key, value)| Ok((key, self.node(value)?)));
                Node::map(fields.collect::<Result<_, _>>()?, line)?
            }
        })
    }
}

impl Dialect for Source<'_> {
    fn next_entry<'de, A: SeqAccess<'de>>(&self, list: &mut A) -> Result<Option<Located>, A::Error> {
        Ok(list.next_element::<Spanned<Parsed>>()?.map(|value| {
            let line = line_of(&value.referenced);
            let fits =
                |node: Node| if node.size() > ENTRY_LIMIT { Err(Fault::too_large(line)) } else { Ok(node) };
            (self.node(value).and_then(fits), line)
        }))
    }

    fn next_key<'de, A: MapAccess<'de>>(&self, map: &mut A) -> Result<Option<Key>, A::Error> {
        Ok(map.next_key::<Spanned<String>>()?.map(|Spanned { value, defined, .. }| {
            let is_anchor = self.at(&defined).1.trim_start_matches([':', ' ']).starts_with('&');
            Key { name: value, line: line_of(&defined), is_anchor }
        }))
    }
}

enum Parsed {
    Null,
    /// What YAML takes for a number or a boolean. Whether it is one is decided later.
    Typed,
    Text(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(String, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Null)
    }
}

macro_rules! visit_typed {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E: de::Error>(self, _: $kind) -> Result<Self, E> {
            Ok(Self::Typed)
        })*
    };
}

impl<'de> Visitor<'de> for Parsed {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    visit_typed!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(Self::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Self::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self::Map)
    }
}
