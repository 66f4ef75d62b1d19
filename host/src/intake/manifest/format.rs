//! Tells a manifest's format by its name, or by its content where the name says nothing.

use std::path::Path;

use super::{ENTRY_LIMIT, Fault, Node, VALUE_FIELD, header::Layout, json};

#[derive(Debug)]
pub enum Format {
    Json,
    JsonLines,
    Yaml,
    Table(Layout),
    /// One value a line.
    Lines,
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Format {
    /// `head` is the start of the text.
    pub fn detect(path: &Path, head: &str, wanted: &[String]) -> Result<Self, Fault> {
        let mut lines = head.lines().map(str::trim).filter(|line| !line.is_empty());
        let Some(first) = lines.next() else { return Ok(Self::Lines) };
        let object = match json::parse(first, 1) {
            Ok(Node::Map(fields)) => Some(fields),
            _ => None,
        };
        let more = lines.next().is_some();
        let table = |usual| {
            let unclosed = || Fault::whole("it has no header, or a quote in its header is not closed");
            Layout::find(head, usual, wanted)?.map(Self::Table).ok_or_else(unclosed)
        };
        Ok(match (extension(path).as_str(), object) {
            ("csv", _) => table(',')?,
            ("tsv" | "tab", _) => table('\t')?,
            // JSON is YAML too, but the YAML parser would hold all of it in memory.
            ("yaml" | "yml", _) if head.len() > ENTRY_LIMIT && starts_json(first) => Self::Json,
            ("yaml" | "yml", _) => Self::Yaml,
            ("jsonl" | "ndjson", _) if first != "{" && !first.starts_with('[') => Self::JsonLines,
            ("json", Some(_)) if more => Self::JsonLines,
            ("json" | "jsonl" | "ndjson", _) => Self::Json,
            ("txt", None) => Self::table_or_lines(head, wanted, false),
            (_, Some(fields)) if more || !fields.iter().any(|(_, value)| is_list_of_objects(value)) => {
                Self::JsonLines
            }
            _ if starts_json(first) => Self::Json,
            _ if starts_yaml(head) => Self::Yaml,
            _ => Self::table_or_lines(head, wanted, true),
        })
    }

    /// A table only if its header names what is looked for or, with `by_shape`, if it could be nothing else.
    fn table_or_lines(head: &str, wanted: &[String], by_shape: bool) -> Self {
        let Ok(Some(layout)) = Layout::find(head, ',', wanted) else { return Self::Lines };
        let wants_values = wanted.iter().any(|name| name == VALUE_FIELD);
        let is_name = |cell: &str| {
            cell.starts_with(char::is_alphabetic)
                && cell.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c))
        };
        let is_table = match &layout.found[..] {
            found if wants_values => layout.is_wide() && found.iter().any(|name| name == VALUE_FIELD),
            [] => by_shape && layout.is_wide() && layout.regular && layout.header.filled().all(is_name),
            _ => layout.is_wide() || layout.header.line == 1,
        };
        if is_table { Self::Table(layout) } else { Self::Lines }
    }
}

fn is_list_of_objects(value: &Node) -> bool {
    matches!(value, Node::List(list) if matches!(list.first(), Some(Node::Map(_))))
}

/// Tells `[{"a": 1}` from a value such as `[draft] notes.txt`.
fn starts_json(line: &str) -> bool {
    let continues = |rest: &str| rest.is_empty() || rest.starts_with(['{', '"', ']']);
    let opens = line.strip_prefix(['[', '{']).is_some_and(|rest| continues(rest.trim_start()));
    opens || matches!(json::parse(line, 1), Ok(Node::List(_)))
}

/// Whether it starts as YAML does and has a list, without which it could be no manifest.
fn starts_yaml(head: &str) -> bool {
    let mut lines = head.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let is_entry = |line: &str| line == "-" || line.starts_with("- ");
    let Some(first) = lines.next() else { return false };
    let is_key = first.ends_with(':') || first.contains(": ");
    first == "---" || first.starts_with("%YAML") || is_entry(first) || (is_key && lines.any(is_entry))
}
