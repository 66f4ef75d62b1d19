//! A workload's CUDA C, and the programs that the compiler is given for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{includes::Resolver, stock::Stock};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    pub files: Vec<Source>,
    /// Names and values, for all files.
    pub defines: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// The kernels that are launched by a C++ name, such as `sum<float>`.
    pub instances: Vec<String>,
}

/// One file with all that it may include.
#[derive(Debug)]
pub struct Program {
    pub name: String,
    pub text: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) instances: Vec<String>,
    pub(super) defines: Vec<(String, String)>,
}

impl Sources {
    pub(super) fn programs(&self, stock: &Stock) -> Result<Vec<Program>, String> {
        self.check()?;
        let resolver = Resolver { own: &self.files, stock };
        let program = |file: &Source| {
            let (text, headers) = resolver.gather(file);
            let included = self
                .files
                .iter()
                .filter(|other| other.name != file.name && headers.contains_key(&other.name));
            let instances =
                [file].into_iter().chain(included).flat_map(|file| file.instances.clone()).collect();
            Program { name: file.name.clone(), text, headers, instances, defines: self.defines.clone() }
        };
        let programs = Vec::from_iter(self.files.iter().map(program));
        let is_included = |name: &String| {
            programs.iter().any(|other| other.name != *name && other.headers.contains_key(name))
        };
        let included = Vec::from_iter(programs.iter().map(|program| is_included(&program.name)));
        Ok(programs
            .into_iter()
            .zip(included)
            .filter(|(_, is_included)| !is_included)
            .map(|(program, _)| program)
            .collect())
    }

    /// Defines and instances are code too. They are kept to words and numbers, so that the files are all that one must read
    /// before trusting them.
    fn check(&self) -> Result<(), String> {
        let has_only = |text: &str, marks: &str| {
            (1..=1000).contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        for (name, value) in &self.defines {
            if !has_only(name, "_")
                || name.starts_with(|c: char| c.is_ascii_digit())
                || !has_only(value, "_ .+-")
            {
                return Err(format!(
                    "the define {name:.100}={value:.100} is not a name with a number or a type"
                ));
            }
        }
        for Source { name, text, instances } in &self.files {
            if let Some((before, _)) = text.split_once('\0') {
                return Err(format!(
                    "{name}({}): error: there is a NUL character",
                    before.matches('\n').count() + 1
                ));
            }
            if let Some(instance) = instances.iter().find(|instance| !has_only(instance, "_ :<>,*-")) {
                return Err(format!(
                    "{name}: the instance {instance:.200} is not a name such as sum<float, 4>"
                ));
            }
        }
        Ok(())
    }
}
