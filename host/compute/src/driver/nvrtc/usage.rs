//! What kernels need of a GPU, as NVRTC's assembler reports it.

use serde::{Deserialize, Serialize};

use super::{CompileError, Nvrtc, Sources, Target, target};
use crate::driver::Version;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelUse {
    pub name: String,
    /// For each thread.
    pub registers: u64,
    /// What each thread stores in memory for want of registers.
    pub spill_bytes: u64,
    /// For each block, besides what a launch asks for.
    pub shared_bytes: u64,
}

impl Nvrtc {
    /// Compiles `sources` to machine code for a GPU of this `capability`, and tells what each kernel uses.
    pub fn measure(&self, sources: &Sources, capability: Version) -> Result<Vec<KernelUse>, CompileError> {
        let architecture =
            Target::Cubin(target::nearest(&self.capabilities, capability).unwrap_or(capability)).option();
        let mut kernels = Vec::new();
        for program in self.programs(sources)? {
            let compiled = self.compile(&program, &[&architecture, "--ptxas-options=--verbose"])?;
            let named =
                |kernel: KernelUse| KernelUse { name: compiled.names_of(&kernel.name).join(", "), ..kernel };
            kernels.extend(read_log(&compiled.log).into_iter().map(named));
        }
        Ok(kernels)
    }
}

/// The functions that a kernel calls are listed after it, and their spills count as its own.
fn read_log(log: &str) -> Vec<KernelUse> {
    let kernel = |text: &str| {
        let total = |unit: &str| {
            let numbers =
                text.match_indices(unit).filter_map(|(at, _)| text[..at].split_whitespace().next_back());
            numbers.filter_map(|number| number.parse::<u64>().ok()).sum()
        };
        Some(KernelUse {
            name: text.split_once('\'')?.0.to_owned(),
            registers: total(" registers"),
            spill_bytes: total(" bytes spill stores"),
            shared_bytes: total(" bytes smem"),
        })
    };
    log.split("Compiling entry function '").skip(1).filter_map(kernel).collect()
}

#[cfg(test)]
mod tests {
    use std::{env, fs, path::PathBuf};

    use super::*;
    use crate::driver::nvrtc::Source;

    /// The one that `tests/run` installs.
    fn nvrtc() -> Nvrtc {
        let default = || env::home_dir().unwrap().join(".cache/tallyho-tests");
        let tools = env::var_os("TALLYHO_TEST_CACHE").map_or_else(default, PathBuf::from);
        Nvrtc::load_from(Some(tools.join("venv"))).unwrap()
    }

    fn measure(text: &str, capability: Version) -> Vec<KernelUse> {
        let file = Source { name: "kernels.cu".into(), text: text.into(), instances: Vec::new() };
        let sources = Sources { files: vec![file], defines: vec![("K".into(), "1024".into())] };
        nvrtc().measure(&sources, capability).unwrap()
    }

    #[test]
    fn every_bundled_kernel_compiles_for_sm_80_and_sm_90_with_no_spills() {
        let checkout = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
        let sources = Vec::from_iter(
            glob::glob(&format!("{checkout}/../../workloads/*/src/**/*.cu")).unwrap().flatten(),
        );
        assert!(!sources.is_empty());
        for (path, capability) in
            sources.iter().flat_map(|path| [(path, Version(8, 0)), (path, Version(9, 0))])
        {
            let source = fs::read_to_string(path).unwrap();
            let kernels = measure(&source, capability);
            assert_eq!(kernels.len(), source.matches("__global__").count(), "{path:?}");
            assert!(kernels.iter().all(|kernel| kernel.spill_bytes == 0), "for {capability}: {kernels:?}");
        }
    }

    #[test]
    fn a_kernel_that_spills_is_seen_to() {
        let source = r#"extern "C" __global__ void __launch_bounds__(1024) greedy(double* values, int rounds) {
            __shared__ double tile[100];
            double held[64] = {};
            tile[threadIdx.x] = values[threadIdx.x];
            for (int round = 0; round < rounds; ++round)
                _Pragma("unroll") for (int at = 0; at < 64; ++at) held[at] += held[63 - at] * tile[round];
            _Pragma("unroll") for (int at = 0; at < 64; ++at) values[at] = held[at];
        }"#;
        let [kernel] = &measure(source, Version(8, 0))[..] else { panic!() };
        assert_eq!((&*kernel.name, kernel.shared_bytes), ("greedy", 800));
        assert!(kernel.spill_bytes > 0 && (1..=64).contains(&kernel.registers), "{kernel:?}");
    }
}
