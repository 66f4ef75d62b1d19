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
}

impl Sources {
    pub(super) fn programs(&self, stock: &Stock) -> Result<Vec<Program>, String> {
        self.check()?;
        let own = self.files.iter().map(|file| (file.name.as_str(), file.text.as_str())).collect();
        let resolver = Resolver { own, stock };
        let gathered =
            Vec::from_iter(self.files.iter().map(|file| (file, resolver.gather(&file.name, &file.text))));
        let is_header = |file: &Source| {
            let is_named_so = [".h", ".cuh", ".hpp"].iter().any(|ending| file.name.ends_with(ending));
            let mut others = gathered.iter().filter(|(other, _)| other.name != file.name);
            (is_named_so && file.instances.is_empty())
                || others.any(|(_, (_, headers))| headers.contains_key(&file.name))
        };
        // As options, they would also reach the compiler's own header, which has names such as T.
        let defines =
            String::from_iter(self.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")));
        let (mut programs, mut unreached) = (Vec::new(), Vec::from_iter(&self.files));
        for (file, (text, headers)) in gathered.iter().filter(|(file, _)| !is_header(file)) {
            let reached =
                unreached.extract_if(.., |it| it.name == file.name || headers.contains_key(&it.name));
            programs.push(Program {
                name: file.name.clone(),
                text: format!("{defines}#line 1\n{text}"),
                headers: headers.clone(),
                instances: reached.flat_map(|file| file.instances.clone()).collect(),
            });
        }
        match unreached.iter().find(|file| file.text.contains("__global__")) {
            Some(file) => {
                Err(format!("{} has a kernel, but counts as a header, and no source includes it", file.name))
            }
            None => Ok(programs),
        }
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
