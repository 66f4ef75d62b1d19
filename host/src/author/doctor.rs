//! Looks at what this machine offers, and pairs each lack with its remedy.

use bytesize::ByteSize;
use tallyho_compute::{cache::Cache, driver::Unavailable};
use tallyho_core::model::{Refusal, text};

use super::{
    Check, Status,
    toolchain::{Python, Rust, TARGET},
};
use crate::{
    launch::slurm::{self, Lack},
    node::device,
    protocol::devices::{Inventory, NodeGpu},
    run::runtime,
};

pub fn doctor() -> anyhow::Result<Vec<Check>> {
    let mut checks = runtime()?.block_on(async {
        let node = device::diagnose().await?;
        anyhow::Ok(vec![driver(&node), compiler(&node), devices(&node).await, slurm().await])
    })?;
    let rust = Rust::find()
        .and_then(|rust| Ok(format!("{} with {TARGET}, {}", rust.version()?, rust.cargo.display())));
    checks.push(toolchain("Rust guests", rust));
    checks.push(toolchain("Python guests", Python::find().and_then(|python| python.version())));
    checks.push(cache());
    Ok(checks)
}

fn found(subject: &str, what: String) -> Check {
    Check::new(subject, Status::Ok, [what])
}

fn lacking(subject: &str, status: Status, reason: &str, remedy: &str) -> Check {
    Check::new(subject, status, [reason.to_owned(), format!("remedy: {remedy}")])
}

fn driver(node: &Inventory) -> Check {
    match (node.driver, &node.missing) {
        (None, Some(Unavailable { reason, remedy })) => lacking("driver", Status::Absent, reason, remedy),
        (version, _) => {
            Check::new("driver", Status::Ok, version.map(|version| format!("supports CUDA {version}")))
        }
    }
}

fn compiler(node: &Inventory) -> Check {
    if let Some(Unavailable { reason, remedy }) = node.kernel_fault() {
        return lacking("NVRTC", Status::Failed, &reason, &remedy);
    }
    match &node.compiler {
        Some(Ok(compiler)) => found("NVRTC", format!("{}, {}", compiler.version, compiler.path.display())),
        Some(Err(Unavailable { reason, remedy })) => lacking("NVRTC", Status::Absent, reason, remedy),
        None => Check::new("NVRTC", Status::Absent, []),
    }
}

/// Each GPU runs a small kernel.
async fn devices(node: &Inventory) -> Check {
    let mut check = found("devices", format!("{} of {}", text::count(node.cores, "core"), node.cpu_name));
    for NodeGpu { gpu, .. } in &node.gpus {
        let described = format!("{}, {}, {}", gpu.name, ByteSize(gpu.memory), gpu.uuid);
        match device::probe(&device::as_device(&node.host, gpu)).await {
            Ok(()) => check.details.push(described),
            Err(cause) => {
                check.status = Status::Failed;
                check.details.push(format!("{described} fails a test kernel: {cause}"));
                check
                    .details
                    .push("remedy: see `nvidia-smi`, or leave it out of CUDA_VISIBLE_DEVICES".to_owned());
            }
        }
    }
    if let Some(Unavailable { reason, remedy }) = node.missing.as_ref().filter(|_| node.driver.is_some()) {
        check.details.extend([reason.clone(), format!("remedy: {remedy}")]);
    } else if node.gpus.is_empty() {
        check.details.push("no GPU, so runs use the CPU".to_owned());
    }
    check
}

async fn slurm() -> Check {
    match slurm::diagnose().await {
        Ok(description) => found("Slurm", description),
        Err(Lack { is_fault, cause, remedy }) => {
            lacking("Slurm", if is_fault { Status::Failed } else { Status::Absent }, &cause, remedy)
        }
    }
}

fn toolchain(subject: &str, version: Result<String, Refusal>) -> Check {
    match version {
        Ok(version) => found(subject, version),
        Err(Refusal { message, hint }) => {
            lacking(subject, Status::Absent, &message, &hint.unwrap_or_default())
        }
    }
}

fn cache() -> Check {
    match Cache::locate().and_then(|cache| cache.probe().map(|()| cache)) {
        Ok(cache) => found("cache", cache.folder().display().to_string()),
        Err(cause) => {
            let remedy = "set TALLYHO_CACHE to a writable folder, or every run compiles its components again";
            lacking("cache", Status::Failed, &cause, remedy)
        }
    }
}
