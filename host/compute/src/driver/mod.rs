//! NVIDIA's libraries, loaded at run time and narrowed to a safe interface: the driver, NVRTC, NVML and NVTX.
//!
//! Only workers and probes may call the libraries, since a driver can hang or crash its caller.
#![allow(unsafe_code)]

mod context;
mod error;
mod gpu;
mod library;
mod memory;
mod module;
pub mod nvml;
pub mod nvrtc;
pub mod nvtx;
mod staging;

use std::{ffi::CStr, fmt};

pub use context::{Context, CudaEvent};
use cudarc::driver::sys;
pub use error::CudaError;
use error::call;
pub use gpu::{Gpu, Ordinal};
pub use memory::Memory;
pub use module::{Function, Module, Shape};
use serde::{Deserialize, Serialize};
pub use staging::Staging;

/// Restricts the GPUs that a process sees. The driver reads it once, when it starts.
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// A release of CUDA, or a compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub i32, pub i32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Why a library cannot be used, and what would put that right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}; {remedy}")]
pub struct Unavailable {
    pub reason: String,
    pub remedy: String,
}

impl Unavailable {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }
}

/// Proof that the driver is loaded and started.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    /// The newest CUDA that it supports.
    pub version: Version,
}

impl Driver {
    /// The first to have every function that this module calls.
    const OLDEST: Version = Version(11, 4);

    /// Starts the driver, which creates no context and takes no memory of a GPU.
    pub fn start() -> Result<Self, Unavailable> {
        let Some(library) = &*library::LIBRARY else {
            return Err(Unavailable::new(
                "no NVIDIA driver is installed (libcuda.so.1 cannot be loaded)",
                "install the NVIDIA driver, or start a container with `--gpus all` or `--nv`",
            ));
        };
        // SAFETY: the symbols are only looked up.
        let is_driver = ["cuInit", "cuDriverGetVersion", "cuGetErrorName", "cuGetErrorString"]
            .iter()
            .all(|&name| unsafe { library.get::<*const ()>(name) }.is_ok());
        if !is_driver {
            return Err(Unavailable::new(
                "the libcuda.so that was found is not a CUDA driver",
                "take its folder out of LD_LIBRARY_PATH",
            ));
        }
        let mut number = 0;
        // SAFETY: the flags must be 0, and the pointer is to a live integer.
        unsafe { call!(cuInit(0)).and_then(|()| call!(cuDriverGetVersion(&mut number))) }.map_err(explain)?;
        let version = Version(number / 1000, number % 1000 / 10);
        if version < Self::OLDEST {
            return Err(Unavailable::new(
                format!("the NVIDIA driver supports only CUDA {version}"),
                format!("install one for CUDA {} or later", Self::OLDEST),
            ));
        }
        Ok(Self { version })
    }
}

/// Why the driver did not start.
fn explain(error: CudaError) -> Unavailable {
    use sys::CUresult::*;
    let hides = error.is(CUDA_ERROR_NO_DEVICE) || error.is(CUDA_ERROR_INVALID_DEVICE);
    match std::env::var(VISIBLE_DEVICES) {
        Ok(value) if hides && value.is_empty() => Unavailable::new(
            format!("{VISIBLE_DEVICES} is set but empty, which hides every GPU"),
            "unset it, or under Slurm ask for GPUs with --gpus-per-node",
        ),
        Ok(value) if hides => Unavailable::new(
            format!("{VISIBLE_DEVICES}={} gives no usable GPU", value.escape_debug()),
            "it must list indices or UUIDs that `nvidia-smi -L` shows, each once",
        ),
        _ if hides => Unavailable::new(
            "the NVIDIA driver finds no GPU",
            "see what `nvidia-smi` says, or under Slurm ask for GPUs with --gpus-per-node",
        ),
        _ if error.is(CUDA_ERROR_STUB_LIBRARY) => Unavailable::new(
            "the libcuda.so that was found is the CUDA toolkit's stub",
            "take the toolkit's `stubs` folder out of LD_LIBRARY_PATH",
        ),
        _ => Unavailable::new(
            format!("the NVIDIA driver did not start: {error}"),
            "see what `nvidia-smi` says",
        ),
    }
}

/// The text that a C function left in `buffer`.
fn text_in(buffer: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)).into_owned()
}
