//! Finds what a program is made of, by reading its command, the sources that this names, and theirs in turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::{
    executable::{self, first_bytes},
    interpreter, names, python, syntax,
    template::Template,
};
use crate::model::{Program, Refusal, Role};

/// A larger file is hashed, but not read for what it names.
const SOURCE_LIMIT: u64 = 1 << 20;
const MOST_DECLARED: usize = 10_000;
/// How deep code may stand within the strings of other code.
const NESTING_LIMIT: usize = 4;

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
        if role <= Role::Configuration {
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

    fn read(&mut self, path: &Path) {
        let is_small = fs::metadata(path).is_ok_and(|file| file.len() <= SOURCE_LIMIT);
        let Some(bytes) = is_small.then(|| fs::read(path).ok()).flatten().filter(|bytes| !bytes.contains(&0))
        else {
            return;
        };
        let (text, folder) = (String::from_utf8_lossy(&bytes), path.parent().unwrap_or(path));
        let context =
            Context { folders: vec![self.cwd.to_owned(), folder.to_owned()], is_typed: false, depth: 0 };
        let runner = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
        let runner = runner.split_whitespace().find(|word| interpreter::is_any(word));
        runner
            .filter(|runner| interpreter::is_python(runner))
            .into_iter()
            .for_each(|python| self.installation(python));
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        match (runner, &*extension) {
            (Some(runner), _) => self.code(runner, &text, &context),
            (_, "py") => self.code("python", &text, &context),
            (_, "" | "sh" | "bash" | "zsh") => self.code("sh", &text, &context),
            _ if names::is_script(path) => self.code("", &text, &context),
            _ => self.variables(&text),
        }
    }

    fn code(&mut self, runner: &str, text: &str, context: &Context) {
        if context.depth == NESTING_LIMIT {
            return;
        }
        let mut context = Context { is_typed: false, depth: context.depth + 1, ..context.clone() };
        self.variables(text);
        if interpreter::is_shell(runner) {
            for command in syntax::parse(text).commands {
                let words = Vec::from_iter(command.words.into_iter().map(|word| word.text));
                if let [cd, folder] = &words[..]
                    && cd == "cd"
                {
                    context.folders.extend(locate(folder, &context, Path::is_dir));
                }
                self.written
                    .extend(command.writes.iter().filter_map(|file| locate(file, &context, Path::is_file)));
                command.reads.iter().for_each(|file| self.file(file, "", false, &context));
                self.command(&words, &context);
                if let Some(runner) = words.iter().find(|word| interpreter::is_any(word)) {
                    command
                        .documents
                        .into_iter()
                        .filter_map(|span| text.get(span))
                        .for_each(|code| self.code(runner, code, &context));
                }
            }
            return;
        }
        let (code, strings) = python::split_strings(text);
        if interpreter::is_python(runner) {
            self.imports(&code, &strings, &context);
        }
        for string in strings {
            let words = Vec::from_iter(string.split_whitespace().map(String::from));
            match &words[..] {
                [name] => self.file(name, "", false, &context),
                [first, ..] if interpreter::is_any(first) || first.starts_with("./") => {
                    self.command(&words, &context)
                }
                _ => {}
            }
        }
    }

    fn imports(&mut self, code: &str, strings: &[&str], context: &Context) {
        let Some(folder) = context.folders.last() else { return };
        // A module's own folder is a root only if it was started as a script, which is then no package.
        if !folder.join("__init__.py").exists()
            || context.folders.len() == 1
            || !self.roots.iter().any(|root| folder.starts_with(root))
        {
            self.add_root(folder.clone());
        }
        if code.contains("sys.path") {
            let above =
                Vec::from_iter(folder.ancestors().take(3).map(Path::to_owned).chain([self.cwd.to_owned()]));
            let named = above
                .iter()
                .flat_map(|base| strings.iter().filter(|name| !name.is_empty()).map(|name| base.join(name)));
            let roots = Vec::from_iter(named.filter(|root| root.is_dir()).chain(above.iter().cloned()));
            roots.into_iter().for_each(|root| self.add_root(root));
        }
        let mut modules = python::imports(code);
        if code.contains("import_module") || code.contains("__import__") {
            let is_module = |name: &&&str| name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
            modules.extend(strings.iter().filter(is_module).map(|&name| name.to_owned()));
        }
        for name in modules {
            python::resolve(&name, folder, &self.roots)
                .into_iter()
                .for_each(|file| self.add_path(Role::Code, file));
        }
    }

    fn add_root(&mut self, root: PathBuf) {
        let root = root.canonicalize().unwrap_or(root);
        if !self.roots.contains(&root) {
            self.roots.push(root);
        }
    }

    /// One command, as its words.
    fn command(&mut self, words: &[String], context: &Context) {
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
            if let Some(code) = code.iter().find(|code| code.at == at) {
                self.code(code.interpreter, word, context);
            } else if interpreter::is_python(word) {
                self.installation(word);
            } else if before == "-m" {
                self.module(word, context);
            } else {
                let (flag, name) =
                    word.split_once('=').filter(|_| !self.cwd.join(word).exists()).unwrap_or((before, word));
                let flag = if flag.starts_with('-') || name != word { flag } else { "" };
                let is_run = interpreter::is_any(before) || before == "." || before == "source";
                self.file(name, flag, is_run || (at == start && name.contains('/')), context);
                if at == start || (is_run && names::is_script(name.as_ref())) {
                    self.program_on_path(name);
                }
            }
        }
    }

    fn module(&mut self, name: &str, context: &Context) {
        context.folders.iter().for_each(|folder| self.add_root(folder.clone()));
        let files = python::resolve(&format!("{name}.__main__"), self.cwd, &self.roots);
        files.into_iter().for_each(|file| self.add_path(Role::Code, file));
    }

    /// The system's own tools change with every update, and do not count.
    fn program_on_path(&mut self, name: &str) {
        let found = (self.knows_path && !name.contains('/')).then(|| which::which(name).ok()).flatten();
        let is_system = |path: &PathBuf| {
            ["/bin", "/sbin", "/usr/bin", "/usr/sbin"].iter().any(|folder| path.starts_with(folder))
        };
        if let Some(path) = found.filter(|path| !is_system(path) && !self.parts.contains_key(name)) {
            self.add_program(name, path);
        }
    }

    fn file(&mut self, name: &str, flag: &str, is_run: bool, context: &Context) {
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
        } else if context.is_typed || names::may_be_configuration(&path) {
            Role::Data
        } else {
            return;
        };
        match path == self.cwd.join(name) {
            true => self.add(name.to_owned(), role, path),
            false => self.add_path(role, path),
        }
    }

    fn installation(&mut self, python: &str) {
        let found = (self.knows_path || python.contains('/'))
            .then(|| which::which_in(python, env::var_os("PATH"), self.cwd).ok());
        let (Some(path), name) = (found.flatten(), format!("the environment of {python}")) else { return };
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

    /// Those that are set, and stand in `text` as `$NAME`, `"NAME"`, `env.NAME` or the like.
    fn variables(&mut self, text: &str) {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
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
            if text.match_indices(name).any(is_use)
                && !names::is_of_the_session(name)
                && !names::holds_secret(name)
            {
                self.parts.insert(format!("the variable {name}"), (Role::Variable, Source::Value(value)));
            }
        }
    }
}

/// What `name` means. Where it starts with a variable that is not set, as in `$HERE/fit.py`, the rest is looked for.
fn locate(name: &str, context: &Context, is_wanted: fn(&Path) -> bool) -> Option<PathBuf> {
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
    names::is_script(path) || marks.iter().any(|mark| first_bytes(path).starts_with(mark))
}
