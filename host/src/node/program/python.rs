//! Finds the modules that Python code imports, and the environment of an interpreter, without running either.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::node::site;

/// The text of a source less its comments and docstrings, and its one-line strings.
///
/// It serves for R, Julia, Perl and Ruby too, which write these much as Python does.
pub fn split_strings(mut rest: &str) -> (String, Vec<&str>) {
    let (mut code, mut strings) = (String::new(), Vec::new());
    while let Some(start) = rest.find(['#', '"', '\'']) {
        let (before, from) = rest.split_at(start);
        code.push_str(before);
        let opener =
            ["\"\"\"", "'''"].into_iter().find(|triple| from.starts_with(triple)).unwrap_or(&from[..1]);
        let inside = &from[opener.len()..];
        let line = inside.find('\n').unwrap_or(inside.len());
        let unescaped = |&(at, _): &(usize, &str)| {
            inside[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0
        };
        let end = inside.match_indices(opener).find(unescaped).map(|(at, _)| at);
        rest = match end.filter(|&end| opener != "#" && (opener.len() == 3 || end < line)) {
            Some(end) => {
                strings.extend((opener.len() == 1).then_some(&inside[..end]));
                &inside[end + opener.len()..]
            }
            None => &inside[line..],
        };
    }
    (code + rest, strings)
}

/// The dotted names that `code` may be importing as modules. Relative ones start with dots.
pub fn imports(code: &str) -> Vec<String> {
    let (code, mut found) = (code.replace("\\\n", " "), Vec::new());
    let first_word = |part: &str| part.split_whitespace().next().map(str::to_owned);
    for (at, keyword) in code.match_indices("import") {
        let (before, after) = (&code[..at], &code[at + keyword.len()..]);
        if !after.starts_with([' ', '\t', '(']) {
            continue;
        }
        let names = match after.trim_start().strip_prefix('(') {
            Some(list) => list.split(')').next(),
            None => after.split(['\n', ';']).next(),
        };
        let names = names.unwrap_or_default().split(',').filter_map(first_word);
        match Vec::from_iter(before.rsplit(['\n', ';', ':']).next().unwrap_or_default().split_whitespace())[..]
        {
            [] => found.extend(names),
            ["from", module] => {
                let dot = if module.ends_with('.') { "" } else { "." };
                found.extend(names.map(|name| format!("{module}{dot}{name}")));
            }
            _ => {}
        }
    }
    found
}

/// The files that importing `name` runs, from the first of `roots` that has any. `folder` is the importer's.
pub fn resolve(name: &str, folder: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
    let within = |root: &Path| {
        let (mut files, mut package) = (Vec::new(), root.to_owned());
        for step in name.split('.').filter(|step| !step.is_empty()) {
            let (module, init) = (package.join(format!("{step}.py")), package.join(step).join("__init__.py"));
            if !init.is_file() && module.is_file() {
                files.push(module);
                break;
            }
            files.extend(init.is_file().then_some(init));
            package.push(step);
        }
        files
    };
    match name.len() - name.trim_start_matches('.').len() {
        0 => roots.iter().map(|root| within(root)).find(|files| !files.is_empty()).unwrap_or_default(),
        dots => folder.ancestors().nth(dots - 1).map(within).unwrap_or_default(),
    }
}

/// Where the user has Python look for modules of their own.
pub fn search_path(cwd: &Path) -> Vec<PathBuf> {
    let listed = env::var_os("PYTHONPATH").unwrap_or_default();
    let folders = env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    folders
        .filter(|folder| !folder.ends_with("site-packages") && !folder.ends_with("dist-packages"))
        .map(|folder| cwd.join(folder))
        .collect()
}

pub struct Installation {
    /// Tells one virtual environment from another.
    pub identity: String,
    /// Names and versions.
    pub packages: Vec<(String, String)>,
    /// The source folders of those that were installed to be edited.
    pub editable: Vec<PathBuf>,
}

impl Installation {
    pub fn of(interpreter: &Path) -> Self {
        let prefix =
            interpreter.ancestors().nth(2).and_then(|prefix| prefix.canonicalize().ok()).unwrap_or_default();
        let is_virtual = prefix.join("pyvenv.cfg").exists() || prefix.join("conda-meta").exists();
        // Some clusters have each job make its own, on the node's disk.
        let is_of_job = site::get().job_folder.as_ref().is_some_and(|folder| prefix.starts_with(folder));
        let identity = if is_virtual && !is_of_job { prefix.display().to_string() } else { String::new() };
        let mut this = Self { identity, packages: Vec::new(), editable: Vec::new() };
        let entries =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in entries(prefix.join("lib")).flat_map(|release| entries(release.join("site-packages"))) {
            this.add(&path);
        }
        this.packages.sort();
        this.editable.sort();
        this
    }

    fn add(&mut self, path: &Path) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(".pth") {
            let lines = fs::read_to_string(path).unwrap_or_default();
            self.editable.extend(
                lines
                    .lines()
                    .map(PathBuf::from)
                    .filter(|folder| folder.is_absolute() && !folder.ends_with("site-packages")),
            );
        }
        let Some((package, version)) = name.strip_suffix(".dist-info").and_then(|name| name.split_once('-'))
        else {
            return;
        };
        if package != "pip" {
            self.packages.push((package.to_lowercase(), version.to_owned()));
        }
        let origin = fs::read(path.join("direct_url.json")).ok();
        let origin: serde_json::Value =
            origin.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let folder = origin["url"].as_str().and_then(|url| url.strip_prefix("file://"));
        self.editable.extend(folder.filter(|_| origin["dir_info"]["editable"] == true).map(PathBuf::from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_found_in_code_alone() {
        let source = "'''import doc'''\nimport a.b as c, d  # import e\ntry: from .f import (g,\n h)\nx = 'import i'; from . import j";
        let (code, strings) = split_strings(source);
        assert_eq!(
            (imports(&code), strings),
            (["a.b", "d", ".f.g", ".f.h", ".j"].map(String::from).to_vec(), vec!["import i"])
        );
    }
}
