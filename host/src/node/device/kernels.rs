//! Tries a workload's kernels on the compiler alone, where there may be no GPU.

use serde::{Deserialize, Serialize};
use tallyho_compute::{
    cache::{Cache, Key},
    driver::{
        Unavailable, Version,
        nvrtc::{KernelUse, Nvrtc, Sources},
    },
};
use tallyho_core::model::Refusal;

use super::probe::ask;
use crate::protocol::devices::{Inventory, Question};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum KernelFault {
    #[error(transparent)]
    NoCompiler(Unavailable),
    /// The compiler's log, which names the line.
    #[error("{0}")]
    Rejected(String),
}

/// Compiles the sources in a child. `capability` is that of the GPU to compile for.
pub async fn check_kernels(sources: Sources, capability: Version) -> Result<Vec<KernelUse>, KernelFault> {
    let answer = ask(Question::Kernels { sources, capability }, None).await;
    answer.map_err(|error| KernelFault::Rejected(format!("the compiler did not finish: {error}")))?
}

/// Refuses sources that do not compile for the first GPU of `node`, before a run is made of them.
pub async fn vet_kernels(sources: Sources, node: &Inventory) -> Result<(), Refusal> {
    let Some(found) = node.gpus.first().filter(|_| !sources.files.is_empty()) else { return Ok(()) };
    let (capability, cache) = (found.gpu.capability, Cache::locate().ok());
    let key = Key::of(&format!("kernels that compile {:?} {capability} {sources:?}", node.compiler));
    if cache.as_ref().is_some_and(|cache| cache.read(key).is_some()) {
        return Ok(());
    }
    match ask::<Result<Vec<KernelUse>, KernelFault>>(Question::Kernels { sources, capability }, None).await {
        Ok(Err(fault)) => {
            return Err(Refusal::new(format!("the workload's kernels do not compile:\n{fault}")));
        }
        Ok(Ok(_)) => drop(cache.map(|cache| cache.write(key, &[]))),
        // A compiler that is slow here, or crashes, gets its chance in the workers.
        Err(_) => {}
    }
    Ok(())
}

pub(super) fn measure(sources: &Sources, capability: Version) -> Result<Vec<KernelUse>, KernelFault> {
    let nvrtc = Nvrtc::load().map_err(KernelFault::NoCompiler)?;
    nvrtc.measure(sources, capability).map_err(|error| KernelFault::Rejected(error.to_string()))
}
