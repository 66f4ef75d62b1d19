//! What package authors need: `new`, `build`, `test`, `inspect` and `emulate`, and `doctor` for everyone.

mod build;
mod check;
mod doctor;
mod emulate;
mod examples;
mod inspect;
mod mutate;
mod project;
mod scaffold;
mod supply;
mod toolchain;
mod trial;
mod try_validator;
mod try_workload;
mod wants;

pub use build::build;
pub use check::Check;
pub use check::Status;
pub use doctor::doctor;
pub use emulate::Emulation;
pub use inspect::{Field, Inspection, inspect, kernel_sources};
pub use project::{Kind, Language, Project};
pub use scaffold::scaffold;

/// Builds the project if need be, and tries its examples in the real sandbox.
pub fn test(project: &Project) -> anyhow::Result<Vec<Check>> {
    let examples = examples::Examples::read(project)?;
    let built = build::refresh(project)?;
    match &built.workload {
        None => try_validator::run(project, &built.bytes, &examples.parse()?),
        Some(workload) => try_workload::run(project, &built.bytes, workload, &examples.parse()?),
    }
}
