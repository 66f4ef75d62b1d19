//! `--glob`: one entry for each path that matches, in the order of their bytes.
//!
//! The `glob` crate matches each name. Its own walk would panic at a name that is not UTF-8, and follow a loop of links.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use super::{Entry, Fault, ITEM_LIMIT, Node, Sink, Unsure, too_many};

/// What is said of a pattern that matches nothing in `cwd`.
pub fn no_match(pattern: &str, cwd: &Path) -> Fault {
    Fault::whole("it matches no file").hint(match pattern.contains('{') {
        true => "a pattern has *, ?, [abc] and **, but no {a,b}".to_owned(),
        false => format!("the pattern is relative to {}", cwd.display()),
    })
}

/// A relative pattern starts at `cwd`, and gives paths from there.
pub fn read(pattern: &str, cwd: &Path, sink: &mut dyn Sink) -> anyhow::Result<()> {
    // The pattern is quoted to keep it from the shell, which then leaves `~` alone too.
    let (start, rest) = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => (home, rest),
        _ => (if pattern.starts_with('/') { "/" } else { "" }.into(), pattern),
    };
    let steps =
        rest.split('/').filter(|step| !step.is_empty()).map(Pattern::new).collect::<Result<Vec<_>, _>>();
    let steps = steps.map_err(|error| Fault::whole(format!("it is not a valid pattern: {}", error.msg)))?;
    let mut walk = Walk {
        closed: Vec::new(),
        found: BTreeSet::new(),
        wants_folders: pattern.ends_with('/') || pattern.ends_with("**"),
    };
    walk.visit(&cwd.join(&start), &steps);
    let Walk { found, closed, .. } = walk;
    for (folder, error) in closed {
        sink.note(format!("{} cannot be listed, and is passed over: {error}", folder.display()));
        sink.unsure(Unsure::Within(&folder))?;
    }
    if found.len() > ITEM_LIMIT as usize {
        return Err(too_many().into());
    }
    for (number, path) in (1..).zip(found) {
        let written = Path::new(&path).strip_prefix(cwd).ok().filter(|_| start.is_relative());
        match written.map_or(path.clone(), OsString::from).into_string() {
            Ok(path) => sink.entry(Entry::of_value(number, Node::Text(path)))?,
            Err(path) => {
                let fault = Fault::whole(format!("it matches {path:?}, whose name is not UTF-8"));
                sink.fault(fault.hint("rename that, or narrow the pattern"));
            }
        }
    }
    Ok(())
}

struct Walk {
    /// What could not be looked into.
    closed: Vec<(PathBuf, io::Error)>,
    found: BTreeSet<OsString>,
    wants_folders: bool,
}

impl Walk {
    fn visit(&mut self, path: &Path, steps: &[Pattern]) {
        let Some((step, rest)) = steps.split_first() else {
            match path.symlink_metadata() {
                Ok(_) if !self.wants_folders || path.is_dir() => drop(self.found.insert(path.into())),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.closed.push((path.with_file_name(""), error));
                }
                _ => {}
            }
            return;
        };
        if !step.as_str().contains(['*', '?', '[']) {
            return self.visit(&path.join(step.as_str()), rest);
        }
        let is_recursive = step.as_str() == "**";
        if is_recursive && !rest.is_empty() {
            self.visit(path, rest);
        }
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        for name in
            self.list(path).into_iter().filter(|name| step.matches_with(&name.to_string_lossy(), options))
        {
            let inner = path.join(name);
            if !is_recursive {
                self.visit(&inner, rest);
            } else if inner.is_dir() && !is_loop(&inner) {
                self.found.extend(rest.is_empty().then(|| inner.clone().into()));
                self.visit(&inner, steps);
            }
        }
    }

    fn list(&mut self, folder: &Path) -> Vec<OsString> {
        let entries = fs::read_dir(Path::new(".").join(folder));
        match entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>())
        {
            Ok(names) => return names,
            Err(error) if folder.is_dir() || error.kind() == io::ErrorKind::PermissionDenied => {
                self.closed.push((folder.to_owned(), error));
            }
            Err(_) => {}
        }
        Vec::new()
    }
}

/// Whether `folder` is a link to one that the walk has come through, or to one above that.
fn is_loop(folder: &Path) -> bool {
    let real = |path: &Path| -> Option<PathBuf> { Path::new(".").join(path).canonicalize().ok() };
    folder.is_symlink()
        && real(folder).is_some_and(|target| {
            folder.ancestors().skip(1).filter_map(real).any(|above| above.starts_with(&target))
        })
}
