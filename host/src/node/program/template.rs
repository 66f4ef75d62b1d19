//! One argument with its placeholders.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    ops::Range,
    path::Path,
};

use serde_json::Value;
use tallyho_core::model::{AttemptId, Item, Term};

/// All that placeholders and `TALLYHO_…` variables can stand for.
pub struct Attempt<'a> {
    pub id: AttemptId,
    pub item: &'a Item,
    /// From 1.
    pub number: u32,
    pub out: &'a Path,
    pub state: &'a Path,
    pub record: &'a Path,
}

impl<'a> Attempt<'a> {
    /// For use before the run, when the folders can only stand for themselves.
    pub fn planned(item: &'a Item) -> Self {
        let [out, state, record] = ["{out}", "{state}", "{record}"].map(Path::new);
        Self { id: AttemptId(Term::FIRST, 1), item, number: 1, out, state, record }
    }
}

/// Unlike `{out}` it is a common heading, so a field of this name comes before the folder.
pub const STATE: &str = "state";

#[derive(Debug)]
pub struct Template {
    pieces: Vec<Piece>,
    /// Where each placeholder stood in the text.
    pub spans: Vec<Range<usize>>,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    Placeholder(Source, Part),
    /// Braces around what is not a name, such as `{print $1}`. They stay, unless a column is headed so.
    Braces(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Id,
    Out,
    Record,
    State,
    Field(String),
}

/// How much of a path is wanted.
#[derive(Clone, Copy, Debug)]
enum Part {
    Whole,
    Name,
    Stem,
    Dir,
}

impl Template {
    pub fn parse(whole: &str) -> Self {
        let (mut rest, mut pieces, mut spans, mut text) = (whole, Vec::new(), Vec::new(), String::new());
        while let Some((before, after)) = rest.split_once('{') {
            text.push_str(before);
            let escaped = after.strip_prefix('{').and_then(|after| after.split_once("}}"));
            let braced = after.split_once('}').filter(|(inside, _)| !inside.contains('{'));
            rest = if let Some((inside, after)) = escaped.filter(|(inside, _)| is_name(split(inside).0)) {
                text.extend(["{", inside, "}"]);
                after
            } else if let Some((inside, after)) = braced.filter(|_| !before.ends_with('$')) {
                let (piece, end) = (Piece::between_braces(inside), whole.len() - after.len());
                spans.extend(matches!(piece, Piece::Placeholder(..)).then_some(end - inside.len() - 2..end));
                pieces.extend([Piece::Text(std::mem::take(&mut text)), piece]);
                after
            } else {
                text.push('{');
                after
            };
        }
        pieces.push(Piece::Text(text + rest));
        Self { pieces, spans }
    }

    /// What its placeholders stand for.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Placeholder(source, _) => Some(source),
            _ => None,
        })
    }

    /// What stands between the braces that are not placeholders.
    pub fn other_braces(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Braces(inside) => Some(inside.as_str()),
            _ => None,
        })
    }

    /// Whether the whole of `field` starts it, or the value after a `=` in it.
    pub fn starts_a_path_with(&self, field: &str) -> bool {
        self.pieces.windows(2).enumerate().any(|(at, pair)| match pair {
            [Piece::Text(before), Piece::Placeholder(Source::Field(name), Part::Whole | Part::Dir)] => {
                name == field && ((at == 0 && before.is_empty()) || before.ends_with(['=', ' ', '"', '\'']))
            }
            _ => false,
        })
    }

    /// Its text, if it has no placeholder.
    pub fn literal(&self) -> Option<String> {
        let texts = self.pieces.iter().map(|piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Braces(inside) => Some(format!("{{{inside}}}")),
            Piece::Placeholder(..) => None,
        });
        texts.collect()
    }

    /// Values are put in as they are, and never searched for placeholders themselves.
    pub fn expand(&self, attempt: &Attempt) -> Result<OsString, String> {
        let mut expanded = OsString::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => expanded.push(text),
                Piece::Placeholder(source, part) => expanded.push(part.of(&source.value(attempt)?)),
                Piece::Braces(inside) => {
                    let (heading, part) = split(inside);
                    match field_headed(attempt, heading) {
                        Some(name) => expanded.push(part.of(&field(attempt, name)?)),
                        None => expanded.push(format!("{{{inside}}}")),
                    }
                }
            }
        }
        Ok(expanded)
    }

    /// Each of the item's values that it takes, with its placeholder.
    pub fn values(&self, attempt: &Attempt) -> Vec<(String, OsString)> {
        let value = |piece: &Piece| match piece {
            Piece::Placeholder(Source::Id, part) => {
                Some(("id".into(), part.of(attempt.item.id.as_str().as_ref()).into()))
            }
            Piece::Placeholder(Source::Field(name), part) => {
                Some((name.clone(), part.of(&field(attempt, name).ok()?).into()))
            }
            Piece::Placeholder(Source::State, part) => {
                Some((STATE.into(), part.of(&field(attempt, STATE).ok()?).into()))
            }
            Piece::Braces(inside) => {
                let (heading, part) = split(inside);
                Some((inside.clone(), part.of(&field(attempt, field_headed(attempt, heading)?).ok()?).into()))
            }
            Piece::Placeholder(..) | Piece::Text(_) => None,
        };
        self.pieces.iter().filter_map(value).collect()
    }
}

impl Piece {
    fn between_braces(inside: &str) -> Self {
        let (name, part) = split(inside);
        let source = match name {
            "id" => Source::Id,
            "out" => Source::Out,
            "record" => Source::Record,
            STATE => Source::State,
            _ if is_name(name) => Source::Field(name.to_owned()),
            _ => return Self::Braces(inside.to_owned()),
        };
        Self::Placeholder(source, part)
    }
}

impl Source {
    fn value<'a>(&self, attempt: &Attempt<'a>) -> Result<Cow<'a, OsStr>, String> {
        Ok(match self {
            Self::Id => OsStr::new(attempt.item.id.as_str()).into(),
            Self::Out => attempt.out.as_os_str().into(),
            Self::Record => attempt.record.as_os_str().into(),
            Self::State if attempt.item.fields.contains_key(STATE) => field(attempt, STATE)?,
            Self::State => attempt.state.as_os_str().into(),
            Self::Field(name) => field(attempt, name)?,
        })
    }
}

/// The field that a heading such as `Time (s)` has become: itself in JSON, and `time_(s)` in a table.
fn field_headed<'a>(attempt: &Attempt<'a>, heading: &str) -> Option<&'a str> {
    let spellings = [heading.to_owned(), heading.replace(' ', "_"), heading.replace(' ', "_").to_lowercase()];
    let mut fields = spellings.iter().filter_map(|name| attempt.item.fields.get_key_value(name));
    fields.next().map(|(name, _)| name.as_str()).filter(|name| !name.is_empty())
}

fn field<'a>(attempt: &Attempt<'a>, name: &str) -> Result<Cow<'a, OsStr>, String> {
    match attempt.item.fields.get(name) {
        None => Err(format!("there is no field {name:?} for the placeholder {{{name}}}")),
        Some(Value::Null) => Err(format!("the field {name:?} is null, so {{{name}}} has no value")),
        Some(Value::String(text)) if text.contains('\0') => {
            Err(format!("the field {name:?} holds a NUL character, which no argument can"))
        }
        Some(Value::String(text)) => Ok(OsStr::new(text).into()),
        Some(other) => Ok(OsString::from(other.to_string()).into()),
    }
}

impl Part {
    fn of(self, value: &OsStr) -> &OsStr {
        let path = Path::new(value);
        match self {
            Self::Whole => value,
            Self::Name => path.file_name().unwrap_or(value),
            Self::Stem => path.file_stem().unwrap_or(value),
            Self::Dir => match path.parent().map(Path::as_os_str) {
                Some(parent) if parent.is_empty() => OsStr::new("."),
                parent => parent.unwrap_or(value),
            },
        }
    }
}

fn split(inside: &str) -> (&str, Part) {
    match inside.rsplit_once(':') {
        Some((name, "name")) => (name, Part::Name),
        Some((name, "stem")) => (name, Part::Stem),
        Some((name, "dir")) => (name, Part::Dir),
        _ => (inside, Part::Whole),
    }
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use tallyho_core::model::Item;

    fn expand(template: &str, fields: Value) -> Result<String, String> {
        let item: Item = serde_json::from_value(json!({"id": "a", "weight": 0, "item": fields})).unwrap();
        let attempt = Attempt { out: Path::new("/o"), record: Path::new("/r"), ..Attempt::planned(&item) };
        Ok(Template::parse(template).expand(&attempt)?.into_string().unwrap())
    }

    #[test]
    fn placeholders_become_values() {
        let fields = json!({"scan": "/d/n1.fits.gz", "bare": "x.y", "n": 1.5, "l": [1, "b"], "t_(s)": "9"});
        for (template, expected) in [
            ("{out}/{id}-{n}:{record}", "/o/a-1.5:/r"),
            ("{scan:dir} {scan:name} {scan:stem} {bare:dir}", "/d n1.fits.gz n1.fits ."),
            (r#"{"list":{l}}"#, r#"{"list":[1,"b"]}"#),
            ("--exposure={T (s)}", "--exposure=9"),
            ("{{scan}} {{scan:stem}} ${{n}}", "{scan} {scan:stem} ${n}"),
        ] {
            assert_eq!(expand(template, fields.clone()).unwrap(), expected);
        }
    }

    #[test]
    fn other_braces_stay() {
        for text in
            ["${id}", "${x:-y}", "{print $1}", r#"{"a":{"b":1}}"#, "{}", "x{2,3}", "{x:.2f}", "{{ x }}", "}{"]
        {
            assert_eq!(expand(text, json!({"x": 1})).unwrap(), text);
            assert_eq!(Template::parse(text).literal().unwrap(), text);
        }
    }

    #[test]
    fn a_value_that_cannot_be_an_argument_is_named() {
        for (fields, cause) in
            [(json!({}), "no field"), (json!({"x": null}), "null"), (json!({"x": "\0"}), "NUL")]
        {
            assert!(expand("{x}", fields).unwrap_err().contains(cause));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn a_value_arrives_unchanged(value in r#"([{}$" é]|id|out|x){0,12}"#) {
            prop_assert_eq!(expand("<{x}>", json!({"x": value})).unwrap(), format!("<{value}>"));
        }

        #[test]
        fn text_without_a_name_stays(text in r"[{}$:1 ]{0,16}") {
            prop_assert_eq!(expand(&text, json!({})).unwrap(), text);
        }
    }
}
