//! Binds a worker to its devices, and tells it which it really got.

use tallyho_compute::driver::{Driver, Gpu, VISIBLE_DEVICES};
use tallyho_core::{
    model::{Device, DeviceKind, DeviceUuid},
    rundir::host_name,
};

use crate::protocol::devices::SlotPlan;

/// What to set in the environment of a slot's worker. A slot on the CPU sees no GPU at all.
pub fn worker_environment(slot: &SlotPlan) -> Vec<(String, String)> {
    let uuids: Vec<&str> = slot.devices.iter().filter_map(|device| Some(&*device.uuid.as_ref()?.0)).collect();
    vec![(VISIBLE_DEVICES.to_owned(), uuids.join(","))]
}

/// In a worker: the devices that it has, of the kind that was `planned`. No CUDA context is created.
pub fn bound_devices(planned: &[Device]) -> anyhow::Result<Vec<Device>> {
    let host = host_name();
    if planned.iter().all(|device| device.kind == DeviceKind::Cpu) {
        return Ok(planned.iter().map(|device| Device { host: host.clone(), ..device.clone() }).collect());
    }
    let driver = Driver::start()?;
    driver.ordinals()?.map(|ordinal| Ok(as_device(&host, &driver.describe(ordinal)?))).collect()
}

pub fn as_device(host: &str, gpu: &Gpu) -> Device {
    Device {
        host: host.to_owned(),
        kind: DeviceKind::Cuda,
        uuid: Some(DeviceUuid(gpu.uuid.clone())),
        name: gpu.name.clone(),
    }
}
