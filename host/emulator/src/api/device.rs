//! Starting the driver, describing devices, and making contexts.

use std::{ffi::c_char, sync::atomic::Ordering};

use super::{
    BLOCKS, CONTEXTS, CURRENT, Handle, Out, VISIBLE, export, give, give_text, in_context, lock, visible,
};
use crate::{
    context::{Context, DEFAULT_SHARED_LIMIT, SHARED_LIMIT},
    fault::{Code, Result},
    machine::{Device, MACHINE},
};

// Of `CUctx_flags`.
const SCHEDULE: u32 = 7;
const BLOCKING_SYNC: u32 = 4;

fn device(ordinal: i32) -> Result<&'static Device> {
    visible()?.get(ordinal as usize).copied().ok_or(Code::INVALID_DEVICE.into())
}

/// Each device has one context, however it is asked for.
fn context_of(ordinal: i32) -> Result<Handle> {
    let device = device(ordinal)?;
    Code::ECC_UNCORRECTABLE.unless(!device.has_fault("dead"))?;
    Code::DEVICE_UNAVAILABLE.unless(!device.has_fault("busy"))?;
    let mut contexts = lock(&CONTEXTS);
    let index = contexts.iter().position(|context| context.device.uuid == device.uuid).unwrap_or_else(|| {
        contexts.push(Context::new(device));
        contexts.len() - 1
    });
    Ok(Handle::to(index))
}

/// By the numbers of `CUdevice_attribute`. The device has the limits of compute capability 8.0.
fn attribute(which: u32) -> i32 {
    match which {
        1..=3 => 1024,
        4 => 64,
        5 => i32::MAX,
        6 | 7 => 65_535,
        8 => DEFAULT_SHARED_LIMIT as i32,
        9 | 12 => 65_536,
        10 => 32,
        16 => 4,
        39 => 2048,
        41 => 1,
        75 => 8,
        97 => SHARED_LIMIT as i32,
        _ => 0,
    }
}

export! {
    fn cuInit(flags: u32) {
        Code::INVALID_VALUE.unless(flags == 0)?;
        let variable = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let devices = VISIBLE.get_or_init(|| MACHINE.visible(variable.as_deref())).clone()?;
        if devices.iter().any(|device| device.has_fault("crash")) {
            std::process::abort();
        }
        Ok(())
    }

    // NVRTC calls this without asking whether it exists, to reach the driver's cache.
    fn cuGetExportTable(_table: usize, _id: usize) {
        Err(Code::NOT_FOUND.into())
    }

    fn cuDriverGetVersion(out: Out<i32>) {
        give(out, MACHINE.driver_version)
    }

    fn cuDeviceGetCount(out: Out<i32>) {
        give(out, visible()?.len() as i32)
    }

    fn cuDeviceGet(out: Out<i32>, ordinal: i32) {
        device(ordinal).and_then(|_| give(out, ordinal))
    }

    fn cuDeviceGetName(buffer: *mut c_char, room: u32, ordinal: i32) {
        // SAFETY: the caller gives the buffer's size.
        unsafe { give_text(buffer, room as usize, &device(ordinal)?.name) }
    }

    fn cuDeviceGetPCIBusId(buffer: *mut c_char, room: u32, ordinal: i32) {
        // No real device is in this domain.
        let address = format!("FFFF:{:02X}:00.0", device(ordinal)?.card);
        // SAFETY: the caller gives the buffer's size.
        unsafe { give_text(buffer, room as usize, &address) }
    }

    fn cuDeviceGetUuid(out: Out<[u8; 16]>, ordinal: i32) {
        give(out, MACHINE.cards[device(ordinal)?.card].whole.uuid)
    }

    fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, ordinal: i32) {
        give(out, device(ordinal)?.uuid)
    }

    fn cuDeviceTotalMem_v2(out: Out<usize>, ordinal: i32) {
        give(out, device(ordinal)?.memory)
    }

    fn cuDeviceGetAttribute(out: Out<i32>, which: u32, ordinal: i32) {
        let is_exclusive = which == 20 && device(ordinal)?.has_fault("exclusive");
        device(ordinal).and_then(|_| give(out, if is_exclusive { 3 } else { attribute(which) }))
    }

    fn cuDevicePrimaryCtxRetain(out: Out<Handle>, ordinal: i32) {
        give(out, context_of(ordinal)?)
    }

    fn cuDevicePrimaryCtxSetFlags_v2(ordinal: i32, flags: u32) {
        device(ordinal).map(|_| BLOCKS.store(flags & SCHEDULE == BLOCKING_SYNC, Ordering::Relaxed))
    }

    fn cuDevicePrimaryCtxRelease_v2(ordinal: i32) {
        device(ordinal).map(drop)
    }

    fn cuCtxCreate_v2(out: Out<Handle>, _flags: u32, ordinal: i32) {
        CURRENT.set(context_of(ordinal)?);
        give(out, CURRENT.get())
    }

    fn cuCtxDestroy_v2(context: Handle) {
        CURRENT.set(Handle::NULL);
        context.within(&mut lock(&CONTEXTS)).map(drop)
    }

    fn cuCtxSetCurrent(context: Handle) {
        visible()?;
        Code::INVALID_CONTEXT.unless(context == Handle::NULL || context.index() < lock(&CONTEXTS).len())?;
        CURRENT.set(context);
        Ok(())
    }

    fn cuCtxGetCurrent(out: Out<Handle>) {
        visible().and_then(|_| give(out, CURRENT.get()))
    }

    fn cuCtxSynchronize() {
        in_context(Context::finish)
    }
}
