//! Turns a program's templates into the arguments and output paths of one item.

use std::{
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use tallyho_core::model::{Item, Program, Refusal, text};

use super::{
    interpreter, shell,
    template::{Attempt, Source, Template},
};

/// A file or folder that an item must write.
pub struct Output {
    pub path: PathBuf,
    pub is_in_out: bool,
    /// For messages.
    pub shown: String,
}

/// A program's command and `--output` paths, parsed once for all items.
#[derive(Debug)]
pub struct Templates {
    command: Vec<Template>,
    /// The arguments that are code, each with its interpreter.
    code: Vec<(usize, String)>,
    is_shell: bool,
    outputs: Vec<Template>,
    cwd: PathBuf,
}

impl Templates {
    pub fn new(program: &Program) -> Self {
        let parse = |texts: &[String]| texts.iter().map(|text| Template::parse(text)).collect();
        let code = interpreter::code_in(&program.command).into_iter();
        Self {
            command: parse(&program.command),
            code: code.map(|code| (code.at, interpreter::base_name(code.interpreter).to_owned())).collect(),
            is_shell: program.shell.is_some(),
            outputs: parse(&program.outputs),
            cwd: program.cwd.clone(),
        }
    }

    /// The fields that every item must have, each once.
    pub fn fields(&self) -> Vec<&str> {
        let mut fields = Vec::new();
        for source in self.command.iter().chain(&self.outputs).flat_map(Template::sources) {
            match source {
                Source::Field(name) if !fields.contains(&name.as_str()) => fields.push(name.as_str()),
                _ => {}
            }
        }
        fields
    }

    pub fn uses_state(&self) -> bool {
        self.command
            .iter()
            .chain(&self.outputs)
            .flat_map(Template::sources)
            .any(|source| *source == Source::State)
    }

    pub fn outputs_use_state(&self) -> bool {
        self.outputs.iter().flat_map(Template::sources).any(|source| *source == Source::State)
    }

    /// Whether one of the arguments is just this field, which the program may well take for a path.
    pub fn is_argument(&self, field: &str) -> bool {
        self.command.iter().any(|template| template.starts_a_path_with(field))
    }

    /// The program as it was typed, and its arguments.
    pub fn command(&self, attempt: &Attempt) -> Result<Vec<OsString>, String> {
        self.check_code(attempt)
            .map_err(|Refusal { message, hint }| format!("{message}\nhint: {}", hint.unwrap_or_default()))?;
        self.command.iter().map(|template| template.expand(attempt)).collect()
    }

    /// Refuses a value that an interpreter would not take as it is.
    pub fn check_code(&self, attempt: &Attempt) -> Result<(), Refusal> {
        for (at, runner) in &self.code {
            for (name, value) in self.command[*at].values(attempt) {
                let value = value.to_string_lossy();
                if !interpreter::is_inert(&value) {
                    return Err(self.not_inert(&name, &value, runner));
                }
            }
        }
        Ok(())
    }

    fn not_inert(&self, name: &str, value: &str, runner: &str) -> Refusal {
        let hint = match runner {
            _ if self.is_shell => format!(
                "it is in arithmetic, a ${{…}}, a quoted here-document or an interpreter's code; \
                 give it as a word of its own, as in: x={{{name}}}; awk -v x=\"$x\" '… x …'"
            ),
            _ if interpreter::is_shell(runner) => format!(
                "write --shell '… {{{name}}} …', which keeps each value one word, or: {runner} -c '… \"$1\" …' {runner} {{{name}}}"
            ),
            _ if interpreter::is_python(runner) => {
                format!("pass it as an argument: python -c 'import sys; … sys.argv[1] …' {{{name}}}")
            }
            _ => format!("pass it in a variable, and read that in the code: env VALUE={{{name}}} {runner} …"),
        };
        let value = text::clip(value, 200);
        Refusal::new(format!(
            "{{{name}}} stands in the code of {runner}, which would not take {value:?} as text"
        ))
        .hint(hint)
    }

    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The command of a resident program, which has no placeholders.
    pub fn literal_command(&self) -> Vec<OsString> {
        self.command.iter().filter_map(Template::literal).map(OsString::from).collect()
    }

    pub fn outputs(&self, attempt: &Attempt) -> Result<Vec<Output>, String> {
        let mut outputs = Vec::<Output>::new();
        for template in &self.outputs {
            let is_in_out = template.sources().any(|source| *source == Source::Out);
            let path: PathBuf = self.cwd.join(template.expand(attempt)?).components().collect();
            let shown = if is_in_out {
                template.expand(&Attempt::planned(attempt.item))?.into()
            } else {
                path.clone()
            };
            if outputs.iter().all(|known| known.path != path) {
                outputs.push(Output { path, is_in_out, shown: shown.display().to_string() });
            }
        }
        Ok(outputs)
    }
}

/// Refuses a run folder whose path would be read as code, or as several words.
pub fn check_run_folder(program: &Program, folder: &Path) -> Result<(), Refusal> {
    let (templates, folder) = (Templates::new(program), folder.to_string_lossy());
    for (at, runner) in templates.code.iter().filter(|_| !interpreter::is_inert(&folder)) {
        for source in templates.command[*at].sources() {
            let name = match source {
                Source::Out => "out",
                Source::State => "state",
                Source::Record => "record",
                Source::Id | Source::Field(_) => continue,
            };
            return Err(templates.not_inert(name, &folder, runner));
        }
    }
    Ok(())
}

/// The command for `item` as one would type it in a shell, with the placeholders of folders left in place.
pub fn preview(program: &Program, item: &Item) -> String {
    let line = Templates::new(program).command(&Attempt::planned(item)).map(|words| {
        let words = Vec::from_iter(words.iter().map(|word| word.to_string_lossy()));
        match program.shell {
            Some(_) => shell::spell_out(&words),
            None => Vec::from_iter(words.iter().map(|word| text::shell_word(word))).join(" "),
        }
    });
    text::printable(&line.unwrap_or_else(|cause| format!("# {cause}"))).into_owned()
}

pub(super) const SEPARATE_WORDS: &str =
    "no shell is involved; give the program and its arguments as separate words, without quotes";

/// Refuses placeholders and flags that cannot work, whatever the items are.
pub fn check(program: &Program) -> Result<(), Refusal> {
    let with_placeholder = |text: &&String| Template::parse(text).sources().next().is_some();
    if let Some(name) = program.command.first().filter(with_placeholder) {
        return Err(if name.contains(' ') {
            Refusal::new(format!("the whole command is one word: {name}")).hint(SEPARATE_WORDS)
        } else {
            Refusal::new(format!("the program itself cannot come from the manifest: {name}"))
                .hint(format!("name what runs it, as in: -- env {}", text::shell_word(name)))
        });
    }
    if let Some(argument) =
        program.shell.iter().chain(&program.command).find(with_placeholder).filter(|_| program.resident)
    {
        return Err(Refusal::new(format!(
            "a resident program starts once for many items, so its arguments cannot hold a placeholder: {argument}"
        ))
        .hint("it is sent each item's fields, id and output folder; write {{name}} for literal braces"));
    }
    program.outputs.iter().try_for_each(|output| check_output(output))?;
    program.stdout.as_deref().map_or(Ok(()), check_stdout)
}

fn check_output(output: &str) -> Result<(), Refusal> {
    if Template::parse(output).sources().any(|source| *source == Source::Record) {
        return Err(Refusal::new(format!("--output {output} cannot use {{record}}, which is not kept")));
    }
    if Path::new(output).file_name().is_none() {
        return Err(Refusal::new(format!("--output {output:?} does not name a file or folder")));
    }
    Ok(())
}

fn check_stdout(name: &str) -> Result<(), Refusal> {
    let is_file_name =
        matches!(Path::new(name).components().next(), Some(Component::Normal(first)) if first == name);
    if is_file_name && name.len() <= 255 && Template::parse(name).sources().next().is_none() {
        return Ok(());
    }
    Err(Refusal::new(format!("--stdout needs a plain file name, not {name:?}"))
        .hint("each item has a folder of its own: --stdout result.txt gives outputs/ID/result.txt"))
}
