//! Turns a workload's CUDA C into code that this driver loads for this GPU, and keeps it in the cache.

use anyhow::anyhow;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::signature::{self, Signature};
use crate::{
    cache::{Cache, Key},
    driver::{
        Version,
        nvrtc::{Nvrtc, Target},
    },
};

/// Lets compute-sanitizer and Nsight name source lines. It does not change the code.
const LINE_NUMBERS: &str = "--generate-line-info";

/// One source, compiled.
pub struct Unit {
    pub name: String,
    /// PTX or a cubin.
    pub image: Vec<u8>,
    pub kernels: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    /// In base 64.
    image: String,
    kernels: Vec<Signature>,
}

/// Compiles each source, given by its name and text. NVRTC is needed only if there are any.
pub fn compile_all(sources: &[(&str, &str)], driver: Version, gpu: Version) -> anyhow::Result<Vec<Unit>> {
    if sources.is_empty() {
        return Ok(Vec::new());
    }
    let nvrtc = Nvrtc::load()?;
    let target = Target::choose(nvrtc.version, &nvrtc.capabilities, driver, gpu)?;
    let cache = Cache::locate().ok();
    let unit = |&(name, source): &(&str, &str)| {
        let key = Key::of(&format!("kernels {} {target:?} {name:?} {source}", nvrtc.version));
        if let Some(unit) = cache.as_ref().and_then(|cache| recall(name, &cache.read(key)?)) {
            return Ok(unit);
        }
        let unit = compile(&nvrtc, target, name, source)?;
        let entry = CacheEntry { image: STANDARD.encode(&unit.image), kernels: unit.kernels.clone() };
        if let Some(cache) = &cache {
            // The component's own entry has brought the warning about a cache that cannot be written.
            let _ = cache.write(key, &serde_json::to_vec(&entry)?);
        }
        Ok(unit)
    };
    sources.iter().map(unit).collect()
}

fn recall(name: &str, entry: &[u8]) -> Option<Unit> {
    let CacheEntry { image, kernels } = serde_json::from_slice(entry).ok()?;
    Some(Unit { name: name.to_owned(), image: STANDARD.decode(image).ok()?, kernels })
}

fn compile(nvrtc: &Nvrtc, target: Target, name: &str, source: &str) -> anyhow::Result<Unit> {
    let compiled = nvrtc
        .compile(name, source, &[&target.option(), LINE_NUMBERS])
        .map_err(|error| anyhow!("the workload's kernels do not compile:\n{error}"))?;
    if !compiled.log.trim().is_empty() {
        eprintln!("{:.16000}", compiled.log.trim());
    }
    let mut kernels = signature::read_all(&compiled.ptx);
    let (Target::Ptx(capability) | Target::Cubin(capability)) = target;
    // This fails for a kernel inside a namespace, which is then checked by what its PTX says alone.
    let question = format!("{source}\n\n{}", signature::question(&kernels));
    if let Ok(answer) = nvrtc.compile(name, &question, &[&Target::Ptx(capability).option()]) {
        signature::learn_types(&mut kernels, &answer.ptx);
    }
    let image = if matches!(target, Target::Cubin(_)) { compiled.cubin } else { compiled.ptx.into_bytes() };
    Ok(Unit { name: name.to_owned(), image, kernels })
}
