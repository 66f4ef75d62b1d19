//! As much of NVML as lists cards, their slices and their use. It ignores `CUDA_VISIBLE_DEVICES`, as the real one does.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char},
    sync::Mutex,
};

use super::{Out, give, give_text, lock};
use crate::{
    fault::Result,
    machine::{Device, MACHINE},
    usage,
};

const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const VERSION_MISMATCH: u32 = 25;

/// What an emulated card draws, in watts: always, and more while a kernel runs.
const IDLE_POWER: u64 = 50;
const KERNEL_POWER: u64 = 200;

/// `nvmlMemory_v2_t`.
#[repr(C)]
pub struct MemoryInfo {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// `nvmlProcessInfo_t`.
#[repr(C)]
pub struct ProcessInfo {
    id: u32,
    memory: u64,
    instances: [u32; 2],
}

fn status(result: Option<Result<()>>, absent: u32) -> u32 {
    result.map_or(absent, |given| given.map_or(INVALID_ARGUMENT, |()| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> u32 {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> u32 {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(out: Out<u32>) -> u32 {
    status(Some(give(out, MACHINE.cards.len() as u32)), 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: Out<&'static Device>) -> u32 {
    status(MACHINE.cards.get(index as usize).map(|card| give(out, &card.whole)), INVALID_ARGUMENT)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMaxMigDeviceCount(card: &Device, out: Out<u32>) -> u32 {
    let slices = MACHINE.cards[card.card].slices.len() as u32;
    status(Some(give(out, if slices == 0 { 0 } else { slices.max(7) })), 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(
    card: &Device,
    index: u32,
    out: Out<&'static Device>,
) -> u32 {
    status(MACHINE.cards[card.card].slices.get(index as usize).map(|slice| give(out, slice)), NOT_FOUND)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(device: &Device, buffer: *mut c_char, room: u32) -> u32 {
    // SAFETY: the caller gives the buffer's size.
    status(Some(unsafe { give_text(buffer, room as usize, &device.label) }), 0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, out: Out<&'static Device>) -> u32 {
    // SAFETY: the caller gives a terminated string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let mut devices = MACHINE.cards.iter().flat_map(|card| card.slices.iter().chain([&card.whole]));
    status(devices.find(|device| device.label == uuid).map(|device| give(out, device)), NOT_FOUND)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: &Device, info: &mut MemoryInfo) -> u32 {
    if info.version != size_of::<MemoryInfo>() as u32 | 2 << 24 {
        return VERSION_MISMATCH;
    }
    let (total, used) = (device.memory as u64, usage::processes(device).map(|(_, used)| used.bytes).sum());
    *info = MemoryInfo { version: info.version, total, reserved: 0, free: total.saturating_sub(used), used };
    0
}

fn is_whole(device: &Device) -> bool {
    MACHINE.cards[device.card].slices.is_empty()
}

/// Its period is the time since this process last asked.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetUtilizationRates(device: &Device, out: Out<[u32; 2]>) -> u32 {
    static LAST: Mutex<BTreeMap<usize, (u64, u64)>> = Mutex::new(BTreeMap::new());
    let (now, busy) = (usage::now(), usage::busy_time(device));
    let (then, before) = lock(&LAST).insert(device.card, (now, busy)).unwrap_or((now, busy));
    let percent = (100 * busy.saturating_sub(before)).checked_div(now.saturating_sub(then)).unwrap_or(0);
    status(is_whole(device).then(|| give(out, [percent.min(100) as u32, 0])), NOT_SUPPORTED)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTotalEnergyConsumption(device: &Device, out: Out<u64>) -> u32 {
    let millijoules =
        usage::now() / 1_000_000 * IDLE_POWER + usage::busy_time(device) / 1_000_000 * KERNEL_POWER;
    status(is_whole(device).then(|| give(out, millijoules)), NOT_SUPPORTED)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: &Device,
    count: &mut u32,
    list: *mut ProcessInfo,
) -> u32 {
    let processes = Vec::from_iter(usage::processes(device).filter(|_| !device.has_fault("contained")));
    if std::mem::replace(count, processes.len() as u32) < *count {
        return INSUFFICIENT_SIZE;
    }
    for (at, (id, used)) in processes.into_iter().enumerate() {
        // SAFETY: the caller has room for as many as it said.
        unsafe { list.add(at).write(ProcessInfo { id, memory: used.bytes, instances: [u32::MAX; 2] }) };
    }
    0
}
