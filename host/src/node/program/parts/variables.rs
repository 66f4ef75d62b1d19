//! Finds the variables that a source reads, and follows those that a shell script sets.

use std::env;

use tallyho_core::model::Role;

use super::{Context, Search, Source};
use crate::node::program::{conceal, names};

impl Search<'_> {
    /// Those that are set, and stand in `text` as `$NAME`, `"NAME"`, `env.NAME` or the like.
    pub(super) fn variables(&mut self, text: &str) {
        let reads_by_string = text.contains("env") || text.contains("ENV");
        for (name, value) in env::vars_os() {
            let Some(name) = name.to_str().filter(|name| !name.is_empty()) else { continue };
            let is_use = |(at, _): (usize, &str)| {
                let (before, after) = (&text[..at], &text[at + name.len()..]);
                let is_quoted =
                    reads_by_string && before.ends_with(['"', '\'']) && after.starts_with(['"', '\'']);
                let is_marked = ["$", "${", "ENV{", "env.", "env:", "printenv "]
                    .iter()
                    .any(|mark| before.ends_with(mark));
                is_quoted || (is_marked && !after.starts_with(is_in_name))
            };
            let mut value = [value.to_string_lossy().into_owned()];
            if text.match_indices(name).any(is_use)
                && !names::is_of_the_session(name)
                && !names::is_rotated(name, &value[0])
            {
                conceal(&mut value);
                let [value] = value;
                self.file(
                    &value,
                    "",
                    false,
                    &Context { folders: vec![self.cwd.to_owned()], is_typed: false, depth: 0 },
                );
                self.parts
                    .insert(format!("the variable {name}"), (Role::Variable, Source::Value(value.into())));
            }
        }
    }

    /// `word` with the values that its variables are known to have, or their defaults.
    pub(super) fn expand(&self, word: &str) -> String {
        let mut pieces = word.split('$');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |expanded, piece| {
            let braced = piece.strip_prefix('{').and_then(|piece| piece.split_once('}'));
            let (inside, rest) =
                braced.unwrap_or(piece.split_at(piece.find(|c| !is_in_name(c)).unwrap_or(piece.len())));
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
            let inherited =
                || env::vars_os().find(|(set, _)| set == name && name != "_")?.1.into_string().ok();
            match self.assigned.get(name).cloned().or_else(inherited).or(default.map(String::from)) {
                Some(value) => expanded + &value + rest,
                None => expanded + "$" + piece,
            }
        })
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
