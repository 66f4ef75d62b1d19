//! Follows `#include` lines on the compiler's behalf, as that opens no file.
//!
//! NVRTC finds a header that it was handed only by its exact name. So each line is rewritten to name the header in full,
//! or else to an `#error` that says why there is none. Conditions are left to the compiler.

use std::{borrow::Cow, collections::BTreeMap};

use super::stock::Stock;

/// The only lines that CUB reaches which name their header by a macro.
const BY_MACRO: [(&str, &str); 2] = [
    ("__THRUST_HOST_SYSTEM_TAG_HEADER", "thrust/system/cpp/detail/execution_policy.h"),
    ("__THRUST_DEVICE_SYSTEM_TAG_HEADER", "thrust/system/cuda/detail/execution_policy.h"),
];

pub struct Resolver<'a> {
    /// The workload's texts by their names.
    pub own: BTreeMap<&'a str, &'a str>,
    pub stock: &'a Stock<'a>,
}

/// A header that is to be gone through.
struct Found<'a> {
    name: String,
    text: Cow<'a, str>,
}

impl<'a> Resolver<'a> {
    /// The `text` of the file `name`, and that of every header that it may reach.
    pub fn gather(&self, name: &str, text: &str) -> (String, BTreeMap<String, String>) {
        let (mut headers, mut pending) = (BTreeMap::new(), Vec::new());
        let text = self.rewrite(name, text, &mut headers, &mut pending);
        while let Some(Found { name, text }) = pending.pop() {
            let text = self.rewrite(&name, &text, &mut headers, &mut pending);
            headers.insert(name, text);
        }
        (text, headers)
    }

    /// Headers that are not `known` yet get a place there, and join those that are `pending`.
    fn rewrite(
        &self,
        name: &str,
        text: &str,
        known: &mut BTreeMap<String, String>,
        pending: &mut Vec<Found<'a>>,
    ) -> String {
        let (mut rewritten, mut is_in_comment) = (String::with_capacity(text.len()), false);
        for line in text.trim_start_matches('\u{feff}').split_inclusive('\n') {
            let (comment, code) = line.split_at(line.len() - after_comments(line, is_in_comment).len());
            is_in_comment = ends_in_comment(line, is_in_comment);
            rewritten += comment;
            let Some((wanted, is_quoted, rest)) = parse(code) else {
                rewritten += code;
                continue;
            };
            let nearby =
                is_quoted.then(|| within(name.rsplit_once('/').map_or("", |(folder, _)| folder), wanted));
            let mut candidates = nearby.into_iter().chain([within("", wanted)]).flatten();
            let is_there = |candidate: &String| {
                if !known.contains_key(candidate)
                    && let Some(text) = self.read(candidate)
                {
                    known.insert(candidate.clone(), String::new());
                    pending.push(Found { name: candidate.clone(), text });
                }
                known.contains_key(candidate)
            };
            rewritten += &match candidates.find(is_there) {
                Some(found) => format!("#include \"{found}\"{rest}"),
                None => {
                    format!("#error {:?}{rest}", format!("cannot include {wanted}: {}", Stock::lack(wanted)))
                }
            };
        }
        rewritten
    }

    fn read(&self, name: &str) -> Option<Cow<'a, str>> {
        match self.own.get(name) {
            Some(&text) => Some(text.into()),
            None => self.stock.read(name),
        }
    }
}

/// What follows the block comments with which a line starts.
fn after_comments(line: &str, is_in_comment: bool) -> &str {
    match if is_in_comment { Some(line) } else { line.trim_start().strip_prefix("/*") } {
        Some(comment) => comment.split_once("*/").map_or("", |(_, rest)| after_comments(rest, false)),
        None => line,
    }
}

fn ends_in_comment(mut line: &str, mut is_in_comment: bool) -> bool {
    while let Some((before, rest)) = line.split_once(if is_in_comment { "*/" } else { "/*" }) {
        if !is_in_comment && (before.contains("//") || before.matches('"').count() % 2 == 1) {
            break;
        }
        (line, is_in_comment) = (rest, !is_in_comment);
    }
    is_in_comment
}

/// What an `#include` line names, whether that is in quotes, and what follows.
fn parse(line: &str) -> Option<(&str, bool, &str)> {
    let named = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start();
    match named.split_at_checked(1)? {
        ("\"", rest) => rest.split_once('"').map(|(name, rest)| (name, true, rest)),
        ("<", rest) => rest.split_once('>').map(|(name, rest)| (name, false, rest)),
        _ => BY_MACRO.iter().find_map(|(name, header)| Some((*header, false, named.strip_prefix(name)?))),
    }
}

/// The plain name of `path` as seen from `folder`, unless it is absolute or leads above the top.
fn within(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    (!path.starts_with('/')).then(|| parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_outside() {
        assert_eq!(within("a/b", "./../c.h").as_deref(), Some("a/c.h"));
        assert_eq!([within("cub", "../../secret"), within("", "/etc/passwd")], [None, None]);
    }

    #[test]
    fn includes_are_found_as_people_write_them() {
        assert_eq!(parse(" #  include<a/b.h> // why\r\n"), Some(("a/b.h", false, " // why\r\n")));
        assert_eq!(parse("#include \"a.h\""), Some(("a.h", true, "")));
        assert_eq!([parse("// #include <a>"), parse("#include NAME"), parse("#include <a")], [None; 3]);
    }
}
