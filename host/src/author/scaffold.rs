//! Makes a new project from the templates.

use std::{fs, io, path::Path};

use anyhow::{Context, ensure};
use tallyho_core::model::Refusal;

use super::{
    Kind, Language, Project, examples,
    project::{check_name, folder_name},
    supply::{bundled, supply, write},
};

/// Cargo cannot tell a project of one of these names from a crate that it depends on.
const TAKEN: [&str; 7] = ["tallyho-sdk", "tallyho_sdk", "serde", "schemars", "std", "core", "alloc"];

/// The project's name is that of `folder`, which must be new or empty.
pub fn scaffold(folder: &Path, kind: Kind, language: Language) -> anyhow::Result<Project> {
    let files = files(kind, language)?;
    let name = folder_name(folder);
    check_name(&name)?;
    ensure!(
        language == Language::Python || !TAKEN.contains(&name.as_str()),
        Refusal::new(format!("{name:?} is the name of a crate that the project needs"))
            .hint("choose another")
    );
    let is_vacant = match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().all(|entry| entry.file_name() == ".git"),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    ensure!(
        is_vacant,
        Refusal::new(format!("{} already exists, and is left as it is", folder.display()))
            .hint("choose another name, or an empty folder")
    );
    fs::create_dir_all(folder)
        .map_err(|error| Refusal::new(format!("cannot make {}: {error}", folder.display())))?;
    for (path, template) in files {
        let file = bundled(&format!("templates/{template}"))?.as_file();
        let text = file.and_then(|file| file.contents_utf8()).context("a template is not text")?;
        write(&folder.join(path), text.replace("{{name}}", &name).as_bytes())?;
    }
    let project = Project { folder: folder.to_owned(), name, language };
    supply(&project)?;
    Ok(project)
}

/// Each file of the project, and its template.
fn files(kind: Kind, language: Language) -> Result<Vec<(&'static str, &'static str)>, Refusal> {
    let cargo = ("Cargo.toml", "Cargo.toml.in");
    let judged = (examples::FILE, "validator-examples.yaml");
    let mut files = match (kind, language) {
        (Kind::Validator, Language::Rust) => vec![cargo, ("src/lib.rs", "rust-validator/lib.rs"), judged],
        (Kind::Validator, Language::Python) => vec![
            ("pyproject.toml", "python-validator/pyproject.toml.in"),
            ("validator.py", "python-validator/validator.py"),
            judged,
        ],
        (Kind::Workload, Language::Rust) => vec![
            cargo,
            (".cargo/config.toml", "cargo-config.toml"),
            ("src/lib.rs", "rust-workload/lib.rs"),
            ("src/kernels.cu", "rust-workload/kernels.cu"),
            ("src/common.cuh", "rust-workload/common.cuh"),
            ("items.yaml", "rust-workload/items.yaml"),
            (examples::FILE, "rust-workload/examples.yaml"),
        ],
        (Kind::Workload, Language::Python) => {
            return Err(Refusal::new("Python is for validators only, not for workloads")
                .hint("run Python work with `tallyho exec`, or write the workload in Rust"));
        }
    };
    files.push((".gitignore", "gitignore"));
    Ok(files)
}
