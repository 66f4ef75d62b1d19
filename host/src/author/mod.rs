//! What package authors need: `new`, `build`, `test` and `inspect`, and `doctor` for everyone.

mod build;
mod check;
mod doctor;
mod examples;
mod inspect;
mod mutate;
mod project;
mod scaffold;
mod supply;
mod toolchain;
mod try_validator;
mod try_workload;

pub use build::build;
pub use check::Check;
pub use check::Status;
pub use doctor::doctor;
pub use inspect::{Field, Inspection, inspect};
pub use project::{Kind, Language, Project};
pub use scaffold::scaffold;

/// Builds the project if need be, and tries its examples in the real sandbox.
pub fn test(project: &Project) -> anyhow::Result<Vec<Check>> {
    let examples = examples::Examples::read(project)?;
    let built = build::refresh(project)?;
    match &built.workload {
        None => try_validator::run(project, &built.bytes, &examples.parse()?),
        Some(workload) => try_workload::run(project, workload, &examples.parse()?),
    }
}
