//! What the driver says about the GPUs that this process sees.

use std::{env, path::Path};

use cudarc::driver::sys::{CUcomputemode, CUdevice, CUdevice_attribute, CUuuid};
use serde::{Deserialize, Serialize};

use super::{CudaError, Driver, Version, call, text_in};

/// A GPU's place in this process's list. It means nothing to any other process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordinal(i32);

impl Ordinal {
    pub const FIRST: Self = Self(0);
}

/// A whole card, or a MIG slice of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    /// In bytes.
    pub memory: u64,
    pub capability: Version,
    /// As in `/sys/bus/pci/devices`, if the driver tells.
    pub pci_address: Option<String>,
    /// It admits one process at a time.
    #[serde(default)]
    pub is_exclusive: bool,
}

impl Gpu {
    pub fn is_slice(&self) -> bool {
        self.uuid.starts_with("MIG-")
    }
}

impl Driver {
    pub fn ordinals(self) -> Result<impl Iterator<Item = Ordinal>, CudaError> {
        let mut count = 0;
        // SAFETY: the driver is started, and the pointer is to a live integer.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        Ok((0..count).map(Ordinal))
    }

    pub fn describe(self, ordinal: Ordinal) -> Result<Gpu, CudaError> {
        use CUdevice_attribute::*;
        let device = self.handle(ordinal)?;
        let (mut name, mut address, mut memory) = ([0u8; 256], [0u8; 32], 0);
        let [mut own, mut card] = [CUuuid { bytes: [0; 16] }; 2];
        // SAFETY: each pointer is to a live value, and each length is that of its buffer.
        let located = unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), 256, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory, device))?;
            call!(cuDeviceGetUuid_v2(&mut own, device))?;
            call!(cuDeviceGetUuid(&mut card, device))?;
            call!(cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 32, device)).is_ok()
        };
        let name = text_in(&name);
        // No attribute tells a slice. It shows in the name, and in the older call giving the card's UUID.
        let kind = if own != card || name.contains(" MIG ") { "MIG" } else { "GPU" };
        Ok(Gpu {
            uuid: spell(kind, bytemuck::cast(own.bytes)),
            name,
            memory: memory as u64,
            capability: Version(
                self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            is_exclusive: self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)? == EXCLUSIVE_PROCESS
                && !has_mps(),
            pci_address: located.then(|| text_in(&address).to_lowercase()),
        })
    }

    pub(super) fn handle(self, ordinal: Ordinal) -> Result<CUdevice, CudaError> {
        let mut device = 0;
        // SAFETY: the driver is started, and the pointer is to a live handle.
        unsafe { call!(cuDeviceGet(&mut device, ordinal.0)) }?;
        Ok(device)
    }

    pub(super) fn attribute(self, device: CUdevice, which: CUdevice_attribute) -> Result<i32, CudaError> {
        let mut value = 0;
        // SAFETY: the driver is started, and the pointer is to a live integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }?;
        Ok(value)
    }
}

const EXCLUSIVE_PROCESS: i32 = CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as i32;

/// An MPS server is that one process, and serves many.
fn has_mps() -> bool {
    let pipes = env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into());
    Path::new(&pipes).join("control").exists()
}

/// A UUID as `nvidia-smi -L` prints it.
fn spell(kind: &str, bytes: [u8; 16]) -> String {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
    format!("{kind}-{}", groups.join("-"))
}
