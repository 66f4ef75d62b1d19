//! Finds what a program is made of, by reading its command, the sources that this names, and theirs in turn.

mod commands;
mod sources;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use tallyho_core::model::{Program, Refusal, Role};

use super::{executable, interpreter, names, python, template::Template};

const MOST_DECLARED: usize = 10_000;

pub enum Source {
    File(PathBuf),
    Value(OsString),
}

/// By the name that the user gave each, or else by its path.
pub type Parts = BTreeMap<String, (Role, Source)>;

pub fn find(program: &Program) -> Result<Parts, Refusal> {
    let name = executable::name(program);
    let path = executable::find(&name, &program.cwd)?;
    let words = Vec::from_iter(
        program.command.iter().map(|word| Template::parse(word).literal().unwrap_or(word.clone())),
    );
    refuse_missing_script(&words, &program.cwd)?;
    let mut search = Search {
        cwd: &program.cwd,
        parts: Parts::new(),
        unread: Vec::new(),
        roots: python::search_path(&program.cwd),
        written: program.outputs.iter().map(|output| program.cwd.join(output)).collect(),
        knows_path: true,
        activated: None,
        assigned: BTreeMap::new(),
    };
    let command = Context { folders: vec![program.cwd.clone()], is_typed: true, depth: 0 };
    search.add_program(&name, path);
    search.command(&words, &command);
    words.iter().for_each(|word| search.variables(word));
    for depends in &program.depends {
        search.declare(depends)?;
    }
    let mut read = BTreeSet::new();
    while let Some(path) = search.unread.pop() {
        if let Some(real) = path.canonicalize().ok().filter(|real| read.insert(real.clone())) {
            search.read(&real);
        }
    }
    let Search { mut parts, written, .. } = search;
    parts.retain(|name, (role, source)| {
        let is_named = *role == Role::Declared || (*role == Role::Code && words.contains(name));
        is_named || !matches!(source, Source::File(path) if written.contains(path))
    });
    Ok(parts)
}

fn refuse_missing_script(words: &[String], cwd: &Path) -> Result<(), Refusal> {
    match words {
        // A shell also looks for its script in `PATH`.
        [first, name, ..]
            if interpreter::is_any(first)
                && !name.starts_with('-')
                && !name.contains('{')
                && names::is_script(name.as_ref())
                && !cwd.join(name).exists()
                && which::which(name).is_err() =>
        {
            Err(Refusal::new(format!("the script {name} does not exist"))
                .hint(format!("a relative path starts from {}", cwd.display())))
        }
        _ => Ok(()),
    }
}

struct Search<'a> {
    cwd: &'a Path,
    parts: Parts,
    unread: Vec<PathBuf>,
    /// Where Python looks for modules.
    roots: Vec<PathBuf>,
    /// The files that some command writes.
    written: BTreeSet<PathBuf>,
    knows_path: bool,
    /// The `bin` of a virtual environment that a script has activated.
    activated: Option<PathBuf>,
    /// The variables that scripts have set.
    assigned: BTreeMap<String, String>,
}

/// Where a name stands.
#[derive(Clone)]
struct Context {
    /// What it may be relative to.
    folders: Vec<PathBuf>,
    /// It is one of the program's own arguments, among which any file counts.
    is_typed: bool,
    depth: usize,
}

impl Search<'_> {
    fn add(&mut self, name: String, role: Role, path: PathBuf) {
        if role <= Role::Configuration || path.extension().is_some_and(|it| it == "yaml" || it == "yml") {
            self.unread.push(path.clone());
        }
        let (known, _) = self.parts.entry(name).or_insert((role, Source::File(path)));
        *known = if role == Role::Declared { role } else { role.min(*known) };
    }

    fn add_path(&mut self, role: Role, path: PathBuf) {
        let path = PathBuf::from_iter(path.components());
        self.add(path.strip_prefix(self.cwd).unwrap_or(&path).display().to_string(), role, path);
    }

    fn add_program(&mut self, name: &str, path: PathBuf) {
        if interpreter::is_any(name) {
            // What a shim for one names is its own business.
            self.parts.insert(name.to_owned(), (Role::Code, Source::File(path)));
        } else {
            self.add(name.to_owned(), Role::Code, path);
        }
    }

    fn declare(&mut self, depends: &Path) -> Result<(), Refusal> {
        let refuse =
            |cause: &dyn std::fmt::Display| Refusal::new(format!("--depends {}: {cause}", depends.display()));
        let root = self.cwd.join(depends);
        if fs::metadata(&root).map_err(|error| refuse(&error))?.is_file() {
            self.add(depends.display().to_string(), Role::Declared, root);
            return Ok(());
        }
        let is_source = |entry: &walkdir::DirEntry| {
            let (name, path) = (entry.file_name().to_string_lossy(), entry.path());
            let is_run = entry.file_type().is_dir()
                && ["run.json", "items.jsonl"].iter().all(|name| path.join(name).exists());
            let is_litter = name.starts_with('.')
                || name.ends_with('~')
                || name == "__pycache__"
                || name.ends_with(".log");
            entry.depth() == 0 || !(is_run || is_litter)
        };
        let entries =
            walkdir::WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_source).flatten();
        let files =
            Vec::from_iter(entries.filter(|entry| entry.file_type().is_file()).take(MOST_DECLARED + 1));
        if files.len() > MOST_DECLARED {
            return Err(refuse(&format_args!("it has over {MOST_DECLARED} files"))
                .hint("name the folders that hold code"));
        }
        files.into_iter().for_each(|entry| self.add_path(Role::Declared, entry.into_path()));
        Ok(())
    }

    fn add_root(&mut self, root: PathBuf) {
        let root = root.canonicalize().unwrap_or(root);
        if !self.roots.contains(&root) {
            self.roots.push(root);
        }
    }

    fn installation(&mut self, python: &str) {
        let found = (self.knows_path || python.contains('/'))
            .then(|| which::which_in(python, env::var_os("PATH"), self.cwd).ok());
        let activated = self.activated.as_ref().map(|bin| bin.join(python)).filter(|_| !python.contains('/'));
        let (Some(path), name) = (activated.or(found.flatten()), format!("the environment of {python}"))
        else {
            return;
        };
        if self.parts.contains_key(&name) {
            return;
        }
        let python::Installation { identity, packages, editable } =
            python::Installation::of(&self.cwd.join(path));
        let packages = packages.into_iter().map(|(name, version)| (format!("the package {name}"), version));
        for (name, value) in packages.chain([(name, identity)]) {
            self.parts.entry(name).or_insert((Role::Package, Source::Value(value.into())));
        }
        editable.into_iter().for_each(|root| self.add_root(root));
    }
}
