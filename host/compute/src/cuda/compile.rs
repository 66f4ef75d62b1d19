//! Turns a workload's CUDA C into code that this driver loads for this GPU, and keeps it in the cache.

use std::env;

use anyhow::anyhow;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::signature::{self, Signature};
use crate::{
    cache::{Cache, Key},
    driver::{
        Version,
        nvrtc::{CompileError, Nvrtc, Program, Sources, Target},
    },
};

/// Lets compute-sanitizer and Nsight name source lines. It does not change the code.
const LINE_NUMBERS: &str = "--generate-line-info";

/// Gives the driver machine code even where it would take PTX, so that either way can be checked on any machine.
const FORCE_CUBIN: &str = "TALLYHO_CUBIN";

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

/// NVRTC is needed only if there are any sources.
pub fn compile_all(sources: &Sources, driver: Version, gpu: Version) -> anyhow::Result<Vec<Unit>> {
    if sources.files.is_empty() {
        return Ok(Vec::new());
    }
    let nvrtc = Nvrtc::load()?;
    let mut target = Target::choose(nvrtc.version, &nvrtc.capabilities, driver, gpu)?;
    if env::var_os(FORCE_CUBIN).is_some_and(|value| value == "1") {
        target = Target::Cubin(target.capability());
    }
    let cache = Cache::locate().ok();
    let unit = |program: Program| {
        let key = Key::of(&format!("kernels with their types {} {target:?} {program:?}", nvrtc.version));
        if let Some(unit) = cache.as_ref().and_then(|cache| recall(&program.name, &cache.read(key)?)) {
            return Ok(unit);
        }
        let unit = compile(&nvrtc, target, program)?;
        let entry = CacheEntry { image: STANDARD.encode(&unit.image), kernels: unit.kernels.clone() };
        if let Some(cache) = &cache {
            // The component's own entry has brought the warning about a cache that cannot be written.
            let _ = cache.write(key, &serde_json::to_vec(&entry)?);
        }
        Ok(unit)
    };
    nvrtc.programs(sources).map_err(rejected)?.into_iter().map(unit).collect()
}

fn rejected(error: CompileError) -> anyhow::Error {
    anyhow!("the workload's kernels do not compile:\n{error}")
}

fn recall(name: &str, entry: &[u8]) -> Option<Unit> {
    let CacheEntry { image, kernels } = serde_json::from_slice(entry).ok()?;
    Some(Unit { name: name.to_owned(), image: STANDARD.decode(image).ok()?, kernels })
}

fn compile(nvrtc: &Nvrtc, target: Target, mut program: Program) -> anyhow::Result<Unit> {
    let compiled = nvrtc.compile(&program, &[&target.option(), LINE_NUMBERS]).map_err(rejected)?;
    if !compiled.log.trim().is_empty() {
        eprintln!("{:.16000}", compiled.log.trim());
    }
    let named = |kernel: Signature| {
        let names = compiled.names_of(&kernel.symbol);
        names.into_iter().map(move |name| Signature { name, ..kernel.clone() })
    };
    let mut kernels = Vec::from_iter(signature::read_all(&compiled.ptx).into_iter().flat_map(named));
    // This fails for an `extern "C"` kernel inside a namespace, which is then checked by what its PTX says alone.
    program.text += &format!("\n\n{}", signature::question(&kernels));
    if let Ok(answer) = nvrtc.compile(&program, &[&Target::Ptx(target.capability()).option()]) {
        signature::learn_types(&mut kernels, &answer.ptx);
    }
    let image = if matches!(target, Target::Cubin(_)) { compiled.cubin } else { compiled.ptx.into_bytes() };
    Ok(Unit { name: program.name, image, kernels })
}
