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
        let mut kernels = Vec::<KernelUse>::new();
        for program in self.programs(sources)? {
            let compiled =
                self.compile(&program, &[&architecture, "--ptxas-options=--verbose"]).map_err(explain)?;
            let named =
                |kernel: KernelUse| KernelUse { name: compiled.names_of(&kernel.name).join(", "), ..kernel };
            for kernel in read_log(&compiled.log).into_iter().map(named) {
                if kernels.iter().any(|known| known.name == kernel.name) {
                    let (name, source) = (kernel.name, program.name);
                    let message = format!(
                        "the kernel {name} is in {source} and in another source, perhaps by a header"
                    );
                    return Err(CompileError::Rejected(message));
                }
                kernels.push(kernel);
            }
        }
        Ok(kernels)
    }
}

/// The assembler's log shows too much shared memory, and does not call it an error.
fn explain(error: CompileError) -> CompileError {
    const MOST_SHARED: u64 = 48 << 10;
    let CompileError::Rejected(log) = &error else { return error };
    match read_log(log).into_iter().find(|kernel| kernel.shared_bytes > MOST_SHARED) {
        Some(KernelUse { name, shared_bytes, .. }) => CompileError::Rejected(format!(
            "the kernel {name} declares {shared_bytes} bytes of shared memory, and the limit is {MOST_SHARED}; \
             a launch may ask for more as dynamic shared memory"
        )),
        None => error,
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

    /// The names of the kernels, or the error.
    fn kernels(files: &[(&str, &str)]) -> String {
        let source = |&(name, text): &(&str, &str)| Source {
            name: name.into(),
            text: text.into(),
            instances: Vec::new(),
        };
        let sources =
            Sources { files: files.iter().map(source).collect(), defines: vec![("T".into(), "2".into())] };
        match nvrtc().measure(&sources, Version(8, 0)) {
            Ok(kernels) => Vec::from_iter(kernels.into_iter().map(|kernel| kernel.name)).join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn sources_and_headers_are_told_apart_as_their_authors_mean_them() {
        let a = "/* old:\n#include \"b.cu\"\n*/ /* new */ #include <cstdio>\nextern \"C\" __global__ void a() { std::printf(\"/*%d\", T); }";
        let b = "extern \"C\" __global__ void b() {}";
        assert_eq!(kernels(&[("a.cu", a), ("b.cu", b), ("unused.cuh", "uint32_t x;")]), "a b");
        assert!(kernels(&[("b.cuh", b)]).contains("b.cuh has a kernel"));
        let including = "#include \"b.cuh\"";
        assert!(
            kernels(&[("x.cu", including), ("y.cu", including), ("b.cuh", b)])
                .contains("b is in y.cu and in another")
        );
    }

    #[test]
    fn too_much_shared_memory_is_named() {
        let text = "extern \"C\" __global__ void k(int* x) { __shared__ int s[16384]; s[*x] = 1; __syncthreads(); *x = s[x[1]]; }";
        assert!(kernels(&[("k.cu", text)]).contains("k declares 65536 bytes of shared memory"));
    }
}
