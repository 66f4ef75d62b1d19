//! Items for a native program.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tallyho_core::{
    ledger::Run,
    model::{Job, Object, Program, Refusal},
};

use super::{
    Intake, Request, Shape,
    collector::{Draft, Notes, Target, collect},
    faults::Faults,
    outputs::OutputClaims,
};
use crate::{
    intake::manifest::{Fault, Fields, Node, Source},
    node::program::{Attempt, STATE, Templates},
};

pub fn for_program(program: Program, request: &Request) -> anyhow::Result<Intake> {
    read(program, request, None)
}

/// The program, with the input that `source` implies.
pub fn with_input_of(source: &Source, mut program: Program) -> Program {
    let implied = source.input_field().filter(|implied| !program.inputs.iter().any(|field| field == implied));
    program.inputs.extend(implied.map(String::from));
    program
}

pub(super) fn read(program: Program, request: &Request, run: Option<&Run>) -> anyhow::Result<Intake> {
    let (program, source) = (with_input_of(&request.source, program), request.stored());
    let templates = Templates::new(&program);
    let mut shape = Shape::default();
    let arguments = program.command.iter().chain(&program.outputs);
    for field in templates.fields().into_iter().chain(arguments.flat_map(|argument| braced(argument))) {
        shape.field_mut(field);
    }
    if templates.uses_state() {
        shape.field_mut(STATE);
    }
    for field in &request.need_fields {
        shape.field_mut(field);
    }
    for field in &program.inputs {
        let input = shape.field_mut(field);
        input.input = true;
        input.element.get_or_insert_default().input = true;
    }
    let (folder, cwd) = (
        request.source.folder(&request.cwd)?,
        program.cwd.canonicalize().unwrap_or_else(|_| program.cwd.clone()),
    );
    let mut target = ProgramTarget {
        have_state: None,
        templates,
        shape,
        outputs: OutputClaims::default(),
        unit: request.source.unit(),
        folders: (folder != cwd).then_some((folder, cwd)),
    };
    let (items, notes) = collect(request, run, &mut target, Faults::new(request.every_fault))?;
    let origin = request.source.to_string();
    Ok(Intake {
        job: Job::Program(program),
        options: Object::new(),
        component: None,
        kernels: Default::default(),
        items,
        origin,
        source,
        notes,
    })
}

struct ProgramTarget {
    templates: Templates,
    shape: Shape,
    /// Whether the items have a field `state`, once one has been seen.
    have_state: Option<bool>,
    outputs: OutputClaims,
    unit: &'static str,
    /// The manifest's folder and the program's, if they differ.
    folders: Option<(PathBuf, PathBuf)>,
}

impl Target for ProgramTarget {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn accepts_folders(&self) -> bool {
        true
    }

    /// An input is a path, even one that is spelled like a number.
    fn adapt(&self, fields: &mut Fields) {
        for (_, node) in fields.iter_mut().filter(|(name, _)| self.shape.field(name).input) {
            if let Node::Plain(text) | Node::Number(text) = node {
                *node = Node::Text(std::mem::take(text));
            }
        }
    }

    fn check(&mut self, mut drafts: Vec<Draft>, notes: &mut Notes) -> anyhow::Result<Vec<Draft>> {
        for draft in &mut drafts {
            draft.faults.extend(self.check_state(draft, notes).err());
            match self
                .check_command(draft)
                .and_then(|()| self.check_paths(draft))
                .and_then(|()| self.claim_outputs(draft))
            {
                Ok(()) => self.check_inputs(draft),
                Err(fault) => draft.faults.push(fault),
            }
        }
        Ok(drafts)
    }
}

impl ProgramTarget {
    fn check_command(&self, draft: &Draft) -> Result<(), Fault> {
        let hint = || format!("{}; write {{{{name}}}} for braces that are no placeholder", draft.offered());
        let attempt = Attempt::planned(&draft.item);
        self.templates.check_code(&attempt).map_err(|Refusal { message, hint }| Fault {
            line: None,
            message,
            hint,
        })?;
        self.templates.command(&attempt).map(drop).map_err(|cause| Fault::whole(cause).hint(hint()))
    }

    /// `{state}` must mean the same for all items.
    fn check_state(&mut self, draft: &Draft, notes: &mut Notes) -> Result<(), Fault> {
        if !self.templates.uses_state() {
            return Ok(());
        }
        let has_field = draft.item.fields.contains_key(STATE);
        if *self.have_state.get_or_insert(has_field) != has_field {
            return Err(Fault::whole(
                "only some items have a field \"state\"; for the others {state} would be a folder",
            ));
        }
        if has_field {
            notes.add(format!(
                "{{state}} is the {} of that name; the folder for checkpoints is $TALLYHO_STATE",
                draft.noun()
            ));
        } else if self.templates.outputs_use_state() {
            return Err(Fault::whole("--output cannot use {state}, which is not kept"));
        }
        Ok(())
    }

    /// Refuses a path that its author may have meant from the manifest's folder, where the program would not look.
    fn check_paths(&self, draft: &Draft) -> Result<(), Fault> {
        let Some((folder, cwd)) = &self.folders else { return Ok(()) };
        for (name, value) in draft.item.fields.iter().filter(|(name, _)| *name != "id") {
            let Some(path) = value.as_str().map(Path::new).filter(|path| path.is_relative()) else {
                continue;
            };
            let Some(there) = path.file_name().and_then(|_| folder.join(path).canonicalize().ok()) else {
                continue;
            };
            let is_argument = self.templates.is_argument(name);
            let is_misread = match cwd.join(path).canonicalize() {
                // A program with no placeholder reads the fields by itself.
                Ok(here) => here != there && (is_argument || self.templates.fields().is_empty()),
                Err(_) => is_argument && there.is_file(),
            };
            if is_misread {
                let cause = format!(
                    "{} in {} {name:?} is {} from the manifest's folder, but the program would look in {}",
                    path.display(),
                    draft.noun(),
                    there.display(),
                    cwd.display()
                );
                return Err(Fault::whole(cause)
                    .hint(format!("add --input {name} for the former, or write the path in full")));
            }
        }
        Ok(())
    }

    fn check_inputs(&self, draft: &mut Draft) {
        for (name, _) in self.shape.fields().filter(|(_, shape)| shape.input) {
            let flaw = match draft.item.fields.get(name) {
                Some(Value::String(_) | Value::Null) => continue,
                Some(Value::Array(list)) if list.iter().all(Value::is_string) => continue,
                Some(other) => {
                    Fault::whole(format!("the field {name:?} is {other}, not the path of an input"))
                }
                None => {
                    let cause = format!("there is no {} {name:?} for --input {name}", draft.noun());
                    Fault::whole(cause).hint(draft.offered())
                }
            };
            draft.flaws.push(flaw);
        }
    }

    fn claim_outputs(&mut self, draft: &Draft) -> Result<(), Fault> {
        let outputs = self.templates.outputs(&Attempt::planned(&draft.item)).map_err(Fault::whole)?;
        for output in outputs.iter().filter(|output| !output.is_in_out) {
            if self.templates.cwd().starts_with(&output.path) {
                let cause =
                    format!("its --output is {}, which holds all of the working folder", output.shown);
                return Err(Fault::whole(cause).hint("is a cell empty? Give each item a path of its own"));
            }
            if let Some(line) = self.outputs.claim(&output.path, draft.line) {
                let cause = format!(
                    "its --output {} is that of {} {line} too, or shares files with it",
                    output.shown, self.unit
                );
                return Err(
                    Fault::whole(cause).hint("give each item a path of its own, with {id} for example")
                );
            }
        }
        Ok(())
    }
}

/// What stands between braces. `{Exposure (s)}` is a placeholder only if a column keeps just that name.
fn braced(argument: &str) -> impl Iterator<Item = &str> {
    let insides = argument.split('{').skip(1).filter_map(|rest| rest.split_once('}')?.0.split(':').next());
    insides.filter(|inside| inside.contains(char::is_alphabetic) && !inside.chars().all(is_word))
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}
