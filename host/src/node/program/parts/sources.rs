//! Reads scripts, modules and settings for what they name.

use std::{fs, path::Path};

use tallyho_core::model::Role;

use super::{Context, Search, commands::locate};
use crate::node::program::{interpreter, names, python, syntax};

/// A larger file is hashed, but not read for what it names.
const SOURCE_LIMIT: u64 = 1 << 20;
/// How deep code may stand within the strings of other code.
const NESTING_LIMIT: usize = 4;

impl Search<'_> {
    pub(super) fn read(&mut self, path: &Path) {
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
            _ => self.settings(&text, &context),
        }
    }

    /// Settings may build on others, and name the classes to load.
    fn settings(&mut self, text: &str, context: &Context) {
        self.variables(text);
        for (key, value) in text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .map(|line| line.split_once([':', '=']).unwrap_or(("", line)))
        {
            for name in value.split([' ', ',', '[', ']', '"', '\'']).filter(|name| name.contains('.')) {
                if ["_target_", "class_path"].iter().any(|it| key.contains(it)) {
                    self.module(name, context);
                } else if [".yaml", ".yml", ".toml", ".py"].iter().any(|it| name.ends_with(it)) {
                    self.file(name, key, false, context);
                }
            }
        }
    }

    pub(super) fn code(&mut self, runner: &str, text: &str, context: &Context) {
        if context.depth == NESTING_LIMIT {
            return;
        }
        let mut context = Context { is_typed: false, depth: context.depth + 1, ..context.clone() };
        self.variables(text);
        if interpreter::is_shell(runner) {
            for command in syntax::parse(text).commands {
                // In a Makefile, `@` only keeps a command from being shown.
                let words = Vec::from_iter(
                    command.words.iter().map(|word| self.expand(word.text.trim_start_matches('@'))),
                );
                let assignments =
                    words.iter().skip_while(|word| *word == "export").map_while(|word| word.split_once('='));
                self.assigned.extend(assignments.map(|(name, value)| (name.to_owned(), value.to_owned())));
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
        if code.contains("load_dotenv") {
            self.file(".env", "", false, &context);
        }
        for (at, string) in strings.iter().enumerate() {
            // As `os.path.join` and `pathlib` put them together.
            for first in (at.saturating_sub(2)..at).filter(|_| names::may_be_read(Path::new(string))) {
                self.file(&strings[first..=at].join("/"), "", false, &context);
            }
            if at > 0 && strings[at - 1] == "-m" {
                self.module(string, &context);
            } else if code.contains("config_path") && string.contains("conf") {
                self.folder(string, &context);
            }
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
}
