//! Tells what each word of a command is to the program.

use std::{
    env,
    path::{Path, PathBuf},
};

use tallyho_core::model::Role;

use super::{Context, Search};
use crate::node::program::{
    executable::{self, first_bytes},
    interpreter, names, python,
};

/// A folder of settings or weights with more files than this is taken for data.
const MOST_IN_A_FOLDER: usize = 200;

/// These choose their own `PATH`, so ours does not tell which program a later word means.
const CHOOSERS: [&str; 12] = [
    "activate",
    "conda",
    "mamba",
    "micromamba",
    "uv",
    "poetry",
    "pixi",
    "module",
    "apptainer",
    "singularity",
    "docker",
    "podman",
];

impl Search<'_> {
    /// One command, as its words.
    pub(super) fn command(&mut self, words: &[String], context: &Context) {
        let code = interpreter::code_in(words);
        let is_prefix = |word: &str| {
            word.contains('=')
                || ["exec", "env", "time", "nice", "if", "then", "else", "do", "!", "{"].contains(&word)
        };
        let start = words.iter().take_while(|word| is_prefix(word)).count();
        for (at, word) in words.iter().enumerate() {
            let before = at.checked_sub(1).map_or("", |before| &words[before]);
            if CHOOSERS.contains(&interpreter::base_name(word)) || word.starts_with("PATH=") {
                self.knows_path = false;
                ["uv.lock", "poetry.lock", "pixi.lock"]
                    .iter()
                    .filter(|lock| lock.starts_with(&format!("{word}.")))
                    .for_each(|lock| self.file(lock, "", false, context));
            }
            if word.ends_with("bin/activate") {
                self.activated =
                    locate(word, context, Path::is_file).and_then(|file| Some(file.parent()?.to_owned()));
            }
            for folder in word.strip_prefix("PYTHONPATH=").into_iter().flat_map(|list| list.split(':')) {
                let folder = if folder == "$_" { "." } else { folder };
                locate(folder, context, Path::is_dir).into_iter().for_each(|root| self.add_root(root));
            }
            let is_for_python = words[..at]
                .iter()
                .rfind(|word| !word.starts_with('-'))
                .is_some_and(|it| interpreter::is_python(it));
            if let Some(code) = code.iter().find(|code| code.at == at) {
                self.code(code.interpreter, word, context);
            } else if interpreter::is_python(word) {
                self.installation(word);
            } else if before == "-m"
                || (is_for_python
                    && !before.starts_with("--")
                    && before.starts_with('-')
                    && before.ends_with('m'))
            {
                self.module(word, context);
            } else if let Some(name) =
                word.strip_prefix("-m").filter(|name| is_for_python && !name.is_empty())
            {
                self.module(name, context);
            } else if word == "make" && at == start && !words.iter().any(|word| word == "-f") {
                self.file("Makefile", "", true, context);
            } else {
                let (flag, name) =
                    word.split_once('=').filter(|_| !self.cwd.join(word).exists()).unwrap_or((before, word));
                let flag = if flag.starts_with('-') || name != word { flag } else { "" };
                let is_run = interpreter::is_any(before) || before == "." || before == "source";
                let name = name.strip_prefix('@').unwrap_or(name);
                if context.is_typed && names::is_configuration(Path::new(""), flag) {
                    self.folder(name, context);
                }
                self.file(name, flag, is_run || (at == start && name.contains('/')), context);
                if at == start || (is_run && names::is_script(name.as_ref())) {
                    self.program_on_path(name);
                }
            }
        }
    }

    pub(super) fn module(&mut self, name: &str, context: &Context) {
        context.folders.iter().for_each(|folder| self.add_root(folder.clone()));
        let files = python::resolve(&format!("{name}.__main__"), self.cwd, &self.roots);
        files.into_iter().for_each(|file| self.add_path(Role::Code, file));
    }

    /// One of settings or weights. The program may turn out to write there.
    pub(super) fn folder(&mut self, name: &str, context: &Context) {
        let Some(folder) = locate(name, context, Path::is_dir).filter(|it| !self.cwd.starts_with(it)) else {
            return;
        };
        let is_shown = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter().filter_entry(is_shown).flatten();
        let paths = Vec::from_iter(entries.take(MOST_IN_A_FOLDER + 1).map(walkdir::DirEntry::into_path));
        if paths.len() <= MOST_IN_A_FOLDER {
            let files = paths.into_iter().filter(|path| path.is_file() && !names::is_log(path));
            files.for_each(|file| self.add_path(Role::Data, file));
        }
    }

    /// The system's own tools change with every update, and do not count.
    fn program_on_path(&mut self, name: &str) {
        let found = (self.knows_path && !name.contains('/')).then(|| which::which(name).ok()).flatten();
        if let Some(path) =
            found.filter(|path| !executable::is_of_the_system(path) && !self.parts.contains_key(name))
        {
            self.add_program(name, path);
        }
    }

    pub(super) fn file(&mut self, name: &str, flag: &str, is_run: bool, context: &Context) {
        let Some(path) = locate(name, context, Path::is_file) else { return };
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let role = if names::is_variable_list(&path) {
            Role::Configuration
        } else if !context.is_typed && names::is_output_flag(flag) {
            self.written.insert(path);
            return;
        } else if is_run || is_code(&path) {
            Role::Code
        } else if names::is_log(&path)
            || names::is_output_flag(flag)
            || names::holds_secret(flag)
            || names::holds_secret(&file_name)
        {
            return;
        } else if names::is_configuration(&path, flag) && (context.is_typed || !flag.is_empty()) {
            Role::Configuration
        } else if context.is_typed || names::may_be_read(&path) {
            Role::Data
        } else {
            return;
        };
        match path == self.cwd.join(name) {
            true => self.add(name.to_owned(), role, path),
            false => self.add_path(role, path),
        }
    }
}

/// What `name` means. Where it starts with a variable that is not set, as in `$HERE/fit.py`, the rest is looked for.
pub(super) fn locate(name: &str, context: &Context, is_wanted: fn(&Path) -> bool) -> Option<PathBuf> {
    let mut spellings = vec![PathBuf::from(name)];
    if let Some(at) = name.rfind(['$', '~']).filter(|_| !context.is_typed) {
        let after = name[at..].split_once('}').map_or(&name[at..], |(_, after)| after);
        let rest = after.split_once('/').map(|(_, rest)| rest)?;
        let variable = name.split('/').next()?.trim_matches(['$', '{', '}']);
        let value = env::var_os(if variable == "~" { "HOME" } else { variable }.replace(['=', '\0'], ""));
        spellings.extend(value.map(|value| Path::new(&value).join(rest)).into_iter().chain([rest.into()]));
    }
    let mut paths =
        spellings.iter().flat_map(|name| context.folders.iter().map(move |folder| folder.join(name)));
    paths.find(|path| {
        is_wanted(path)
            && !["/proc", "/sys", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"]
                .iter()
                .any(|root| path.starts_with(root))
    })
}

fn is_code(path: &Path) -> bool {
    // Tables of some simulation codes begin with "#! FIELDS", which is no interpreter.
    let marks = [b"#!/".as_slice(), b"#! /", b"\x7fELF"];
    let is_marked = |start: Vec<u8>| marks.iter().any(|mark| start.starts_with(mark));
    names::is_script(path) || path.ends_with("Makefile") || is_marked(first_bytes(path))
}
