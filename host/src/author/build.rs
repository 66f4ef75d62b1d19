//! Turns a project into one `.wasm` file, and makes sure that the sandbox takes it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::SystemTime,
};

use anyhow::{Context, bail};
use serde::Deserialize;
use tallyho_core::model::{Checks, Problem, Refusal};

use super::{
    Language, Project,
    supply::{PYTHON_MODULES, PYTHON_WIT, supply},
    toolchain::{Python, Rust, TARGET},
    wants,
};
use crate::{node::checker::Inspector, protocol::checker::Description};

pub struct Built {
    pub bytes: Vec<u8>,
    /// None for a validator.
    pub workload: Option<Description>,
}

/// Writes the project's component. One that does not build or load leaves the earlier file as it was.
pub fn build(project: &Project) -> anyhow::Result<Built> {
    let bytes = match project.language {
        Language::Rust => compile_rust(project, &Rust::find()?)?,
        Language::Python => compile_python(project, &Python::find()?)?,
    };
    let built = load(project, bytes)?;
    let (path, unfinished) = (project.component(), project.path(".tallyho/unfinished.wasm"));
    let written = fs::write(&unfinished, &built.bytes).and_then(|()| fs::rename(&unfinished, &path));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(built)
}

/// As [`build`], but keeps a Python component that is newer than its sources. Cargo sees to that by itself.
pub fn refresh(project: &Project) -> anyhow::Result<Built> {
    if project.language == Language::Python {
        supply(project)?;
        let built_at = File::open(project.component()).and_then(|file| file.metadata()?.modified());
        if built_at.is_ok_and(|built_at| newest_source(&project.folder).is_ok_and(|edited| edited < built_at))
        {
            return load(project, fs::read(project.component())?);
        }
    }
    build(project)
}

/// A module may read any file of the project as it is imported, so all count but tallyho's own.
fn newest_source(folder: &Path) -> io::Result<SystemTime> {
    let mut newest = SystemTime::UNIX_EPOCH;
    for entry in fs::read_dir(folder)? {
        let (entry, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let name = entry.to_string_lossy();
        let is_hidden = name.starts_with('.') && name != ".tallyho";
        if is_hidden
            || name.ends_with(".wasm")
            || ["__pycache__", "runs", super::examples::FILE].contains(&&*name)
        {
            continue;
        }
        let is_folder = fs::symlink_metadata(&path)?.is_dir();
        newest =
            newest.max(if is_folder { newest_source(&path)? } else { fs::metadata(&path)?.modified()? });
    }
    Ok(newest)
}

/// Also leaves the compiled code in the cache, so that the first run starts at once.
fn load(project: &Project, bytes: Vec<u8>) -> anyhow::Result<Built> {
    let mut inspector = Inspector::new()?;
    let vetted = inspector.vet_validator(&project.name, &bytes, &Checks::default());
    let vetted = vetted.map_err(|Problem { message, .. }| Refusal::new(message))?;
    let workload = vetted.is_workload.then(|| inspector.open_workload(&project.name, &bytes)).transpose()?;
    Ok(Built { bytes, workload })
}

/// The part of cargo's `compiler-artifact` message that is needed.
#[derive(Deserialize)]
struct CargoArtifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
    target: CargoTarget,
}

#[derive(Deserialize)]
struct CargoTarget {
    name: String,
}

impl CargoArtifact {
    fn is_for_guests(&self) -> bool {
        self.filenames.iter().any(|file| file.iter().any(|folder| folder == TARGET))
    }
}

/// The crates that go into the component, each after its depth.
fn dependencies(project: &Project, rust: &Rust) -> anyhow::Result<String> {
    let mut cargo = rust.cargo()?;
    cargo.args(["tree", "--target", TARGET, "--edges", "normal,no-proc-macro", "--prefix", "depth"]);
    Ok(String::from_utf8(run(cargo.current_dir(&project.folder))?.stdout)?)
}

fn compile_rust(project: &Project, rust: &Rust) -> anyhow::Result<Vec<u8>> {
    supply(project)?;
    let mut cargo = rust.cargo()?;
    cargo.args([
        "build",
        "--release",
        "--lib",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    let output = run(cargo.current_dir(&project.folder).stderr(Stdio::inherit()))?;
    let artifacts = output.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice);
    let artifacts = Vec::from_iter(artifacts.filter(CargoArtifact::is_for_guests));
    if !output.status.success() {
        let is_at_fault = !artifacts.iter().any(|it| it.target.name == "getrandom");
        let explained =
            is_at_fault.then(|| dependencies(project, rust).ok().and_then(|tree| wants::randomness(&tree)));
        bail!(
            explained
                .flatten()
                .unwrap_or_else(|| Refusal::new(format!("{} does not compile: see above", project.name)))
        );
    }

    let manifest = fs::canonicalize(project.path("Cargo.toml"))?;
    let ours =
        artifacts.iter().filter(|it| fs::canonicalize(&it.manifest_path).is_ok_and(|path| path == manifest));
    let Some(module) =
        ours.flat_map(|it| &it.filenames).find(|file| file.extension() == Some("wasm".as_ref()))
    else {
        bail!(
            Refusal::new(format!("cargo made no .wasm file of {}", project.name))
                .hint("put crate-type = [\"cdylib\"] under [lib] in Cargo.toml")
        );
    };
    let module = fs::read(module).with_context(|| format!("cannot read {}", module.display()))?;
    check_imports(&module)?;
    let crates = artifacts.iter().filter_map(|it| Some((&*it.target.name, it.manifest_path.parent()?)));
    wants::clocks(&module)?
        .into_iter()
        .chain(wants::files(&module, crates))
        .for_each(|warning| tracing::warn!("{warning}"));
    let encoder = wit_component::ComponentEncoder::default().validate(true).module(&module);
    // What cannot be wrapped cannot be loaded either, and the sandbox says why.
    Ok(encoder.and_then(|mut encoder| encoder.encode()).unwrap_or(module))
}

/// Names a function that the linker found nowhere, and so left for the host to supply.
fn check_imports(module: &[u8]) -> anyhow::Result<()> {
    for payload in wasmparser::Parser::new(0).parse_all(module) {
        let wasmparser::Payload::ImportSection(section) = payload? else { continue };
        for import in section.into_imports() {
            let wasmparser::Import { module, name, .. } = import?;
            let hint = match module {
                // The sandbox itself knows which interfaces it has.
                _ if module.contains(':') || module == "$root" => continue,
                _ if module.contains("wbindgen") => {
                    "that is JavaScript: turn off the `js` or `wasmbind` feature of the crate that \
                     `cargo tree --target wasm32-unknown-unknown -i wasm-bindgen` shows"
                }
                _ if module.starts_with("wasi") => {
                    "that is WASI 0.1; read and write through tallyho_sdk instead"
                }
                _ => {
                    "an `extern` block, here or in a crate that wraps a C library, names it; use pure Rust instead"
                }
            };
            let cause = format!("the code imports {name} from {module:?}, which the sandbox lacks");
            bail!(Refusal::new(cause).hint(hint));
        }
    }
    Ok(())
}

fn compile_python(project: &Project, python: &Python) -> anyhow::Result<Vec<u8>> {
    supply(project)?;
    let component = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    tracing::info!("building {}, which takes some tens of seconds", project.name);
    // The world is chosen before the module is run. That refuses one which has the function without naming it.
    let judges_runs = String::from_utf8_lossy(&fs::read(project.path("validator.py"))?).contains("check_run");
    let mut command = Command::new(&python.componentize);
    command.current_dir(&project.folder).args([
        "--quiet",
        "--wit-path",
        PYTHON_WIT,
        "--world",
        if judges_runs { "whole-validator" } else { "careful-validator" },
    ]);
    command
        .args(["componentize", "-p", ".", "-p", PYTHON_MODULES, "tallyho_component", "-o"])
        .arg(component.path());
    let output = run(&mut command)?;
    if !output.status.success() {
        bail!(python_refusal(&project.name, &String::from_utf8_lossy(&output.stderr)));
    }
    io::stderr().write_all(&output.stderr)?;
    Ok(fs::read(component.path())?)
}

/// Keeps the author's part of what componentize-py said. To it, the project is the folder `/0`.
fn python_refusal(name: &str, said: &str) -> Refusal {
    let start = said.rfind("\n  File \"/0/validator.py\"").map_or(0, |at| at + 1);
    let said = said[start..].split("\n\nCaused by:").next().unwrap_or_default().replace("\"/0/", "\"");
    let lines: Vec<&str> = said.trim_end().lines().take(20).collect();
    let refusal = Refusal::new(format!("{name} does not build:\n{}", lines.join("\n")));
    if said.contains("ImportError") || said.contains("ModuleNotFoundError") {
        return refusal.hint(
            "only pure Python loads in the sandbox, so NumPy and other compiled packages do not; \
             for arrays, use outcome.output(NAME).array().statistics()",
        );
    }
    refusal
}

fn run(command: &mut Command) -> Result<std::process::Output, Refusal> {
    let output = command.stdin(Stdio::null()).output();
    output.map_err(|error| Refusal::new(format!("cannot run {}: {error}", command.get_program().display())))
}
