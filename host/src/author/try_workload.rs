//! Tries a workload: its kernels on the compiler, and its examples on the CPU and on a GPU, which may be emulated.

use std::{env, os::unix::process::CommandExt};

use tallyho_compute::driver::{VISIBLE_DEVICES, Version, nvrtc::Sources};
use tallyho_core::model::{DeviceChoice, text};

use super::{Check, Emulation, Project, Status, emulate::is_emulated, examples::Example, trial::Trial};
use crate::{
    intake,
    node::device::{self, KernelFault},
    protocol::checker::Description,
    run::{self, runtime},
};

/// What kernels are compiled for where there is no GPU: an A100.
const USUAL_GPU: Version = Version(8, 0);

pub fn run(
    project: &Project,
    bytes: &[u8],
    workload: &Description,
    examples: &[Example<Trial>],
) -> anyhow::Result<Vec<Check>> {
    let mut checks = Vec::new();
    let mut has_gpu = false;
    if !workload.kernels.is_empty() {
        let node = runtime()?.block_on(device::discover(DeviceChoice::Auto, None))?;
        let gpu = node.gpus.first().map(|found| found.gpu.capability);
        let lack = match node.missing {
            _ if gpu.is_some() => None,
            why if is_emulated() => why.map(|why| why.reason),
            _ => Some(run::describe(&start_again_emulated())),
        };
        let kernels = compile_kernels(sources(project, bytes, workload, examples), gpu.unwrap_or(USUAL_GPU))?;
        has_gpu = gpu.is_some() && kernels.status == Status::Ok;
        checks.push(kernels);
        checks.extend(
            lack.map(|why| Check::new("GPU results", Status::Absent, [format!("not compared: {why}")])),
        );
    }
    for Example { name, body: trial, .. } in examples {
        let once = trial.run(project, DeviceChoice::Cpu, false)?;
        let mut faults = trial.surprises(&once);
        if faults.is_empty() {
            faults = trial.disagreements(&once, &trial.run(project, DeviceChoice::Cpu, true)?);
        }
        checks.push(Check::unless(name, faults));
        if has_gpu {
            let twice = trial.run(project, DeviceChoice::Cuda, true)?;
            let subject = format!(
                "{name}: the GPU agrees with the CPU{}",
                if is_emulated() { " (emulated)" } else { "" }
            );
            checks.push(match twice.beyond_the_emulator().filter(|_| is_emulated()) {
                Some(why) => Check::new(subject, Status::Absent, [why]),
                None => Check::unless(subject, trial.disagreements(&once, &twice)),
            });
        }
    }
    Ok(checks)
}

/// The same command takes this process's place, since its workers get their driver from its environment.
fn start_again_emulated() -> anyhow::Error {
    match (Emulation { gpus: 1, ..Emulation::default() }).command("/proc/self/exe") {
        Ok(mut command) => {
            command.arg0("tallyho").args(env::args_os().skip(1)).env_remove(VISIBLE_DEVICES).exec().into()
        }
        Err(error) => error,
    }
}

/// With the defines of the first example whose options the workload takes.
fn sources(project: &Project, bytes: &[u8], workload: &Description, examples: &[Example<Trial>]) -> Sources {
    let configure = |example: &Example<Trial>| {
        intake::kernels_for(&project.name, bytes.to_vec(), &example.body.options(project)).ok()
    };
    examples
        .iter()
        .find_map(configure)
        .unwrap_or_else(|| Sources { files: workload.kernels.clone(), defines: Vec::new() })
}

fn compile_kernels(sources: Sources, capability: Version) -> anyhow::Result<Check> {
    let subject = format!("kernels compile for compute capability {capability}");
    Ok(match runtime()?.block_on(device::check_kernels(sources, capability)) {
        Ok(kernels) => {
            let lines = kernels.iter().map(|kernel| {
                let (name, registers) = (&kernel.name, text::count(kernel.registers, "register"));
                let (spilled, shared) = (kernel.spill_bytes, kernel.shared_bytes);
                format!("{name}: {registers}, {spilled} bytes spilled, {shared} bytes of shared memory")
            });
            Check::new(subject, Status::Ok, lines)
        }
        Err(KernelFault::Rejected(log)) => Check::unless(subject, vec![log]),
        Err(KernelFault::NoCompiler(why)) => {
            Check::new("kernels", Status::Absent, [format!("not compiled: {why}")])
        }
    })
}
