//! Loaded kernels, and the checks that a launch passes before the driver sees it.

use std::{collections::BTreeMap, ffi::CString, sync::Arc};

use anyhow::{Context as _, ensure};

use super::{compile::Unit, signature::Signature};
use crate::{
    Allocation, Argument, Element, Error, Launch,
    driver::{Context, CudaError, Function, Module, Shape},
};

/// The same for every GPU that CUDA still supports.
const LARGEST_GRID: [u32; 3] = [(1 << 31) - 1, 65_535, 65_535];
const LARGEST_BLOCK: [u32; 3] = [1024, 1024, 64];

pub struct Kernel {
    pub signature: Signature,
    function: Arc<Function>,
}

/// A launch that is known to be well formed.
pub struct Checked {
    function: Arc<Function>,
    shape: Shape,
    arguments: Vec<Vec<u8>>,
}

/// All kernels of `units`, by their [`key`]s.
pub fn load(context: &Arc<Context>, units: &[Unit]) -> anyhow::Result<BTreeMap<String, Kernel>> {
    let mut kernels = BTreeMap::new();
    for unit in units {
        let module = Module::load(context, &unit.image)
            .with_context(|| format!("the driver rejects {}", unit.name))?;
        for signature in &unit.kernels {
            let name = &signature.name;
            let sizes = signature.parameters.iter().map(|parameter| parameter.bytes()).collect();
            let function = module.function(&CString::new(&*signature.symbol)?, sizes);
            let function = Arc::new(function.with_context(|| format!("the kernel {name} cannot be loaded"))?);
            let earlier = kernels.insert(key(name), Kernel { signature: signature.clone(), function });
            ensure!(earlier.is_none(), "the kernel {name} is defined in {} and in another source", unit.name);
        }
    }
    Ok(kernels)
}

/// `sum<float, 4>` and `sum<float,4>` are one kernel.
fn key(name: &str) -> String {
    name.replace(' ', "")
}

pub fn find<'a>(name: &str, kernels: &'a BTreeMap<String, Kernel>) -> Result<&'a Kernel, Error> {
    kernels.get(&key(name)).ok_or_else(|| unknown(name, kernels))
}

fn unknown(name: &str, kernels: &BTreeMap<String, Kernel>) -> Error {
    let (mangled, plain): (Vec<_>, Vec<_>) =
        kernels.values().map(|kernel| &kernel.signature).partition(|kernel| kernel.is_mangled());
    let help = if name.contains('<') {
        "list it in the `with_instances` of its source".to_owned()
    } else if mangled.iter().any(|kernel| kernel.name.contains(&format!("{}{name}", name.len()))) {
        "declare it extern \"C\"".to_owned()
    } else if plain.is_empty() {
        "the workload has none".to_owned()
    } else {
        format!("the workload has {}", Vec::from_iter(plain.iter().map(|kernel| &*kernel.name)).join(", "))
    };
    Error::Misuse(format!("there is no kernel named {:?}; {help}", format!("{name:.200}")))
}

impl Kernel {
    pub fn check(
        &self,
        launch: &Launch,
        arguments: &[Argument<(Allocation, Element)>],
    ) -> Result<Checked, String> {
        let Launch { grid, block, shared_bytes, .. } = *launch;
        for (what, sizes, largest) in [("grid", grid, LARGEST_GRID), ("block", block, LARGEST_BLOCK)] {
            if !sizes.iter().zip(largest).all(|(size, largest)| (1..=largest).contains(size)) {
                return Err(format!("its {what} is {sizes:?}, but must be from [1, 1, 1] to {largest:?}"));
            }
        }
        let Function { thread_limit, shared_limit, .. } = *self.function;
        let threads: u32 = block.iter().product();
        if threads > thread_limit {
            return Err(format!("a block has {threads} threads, but this kernel allows only {thread_limit}"));
        }
        if shared_bytes > shared_limit {
            return Err(format!(
                "it asks for {shared_bytes} bytes of shared memory, but this GPU leaves it {shared_limit}"
            ));
        }
        let arguments = self.signature.encode(arguments)?;
        Ok(Checked { function: self.function.clone(), shape: Shape { grid, block, shared_bytes }, arguments })
    }
}

impl Checked {
    pub fn start(&self) -> Result<(), CudaError> {
        self.function.launch(self.shape, &self.arguments)
    }
}
