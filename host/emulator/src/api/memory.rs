//! Allocations and copies.

use std::{
    alloc::{self, Layout},
    slice,
};

use super::{Handle, Out, export, give, in_context};
use crate::{
    context::Context,
    fault::{Code, Result},
    heap::RUBBISH,
};

fn pages(bytes: usize) -> Result<Layout> {
    Layout::from_size_align(bytes, 4096).ok().filter(|_| bytes > 0).ok_or(Code::INVALID_VALUE.into())
}

/// # Safety
/// `source` has `length` bytes, and if they are page-locked it keeps them until the copy is done.
unsafe fn upload(context: &mut Context, target: u64, source: usize, length: usize) -> Result<()> {
    context.heap.range(target, length)?;
    context.enqueue(move |context| {
        // SAFETY: memory that is not page-locked is read before the call returns.
        let bytes = unsafe { slice::from_raw_parts(source as *const u8, length) };
        context.heap.range(target, length).map(|target| target.copy_from_slice(bytes))
    })?;
    if context.is_pinned(source) { Ok(()) } else { context.finish() }
}

/// # Safety
/// As for [`upload`], of `target`.
unsafe fn download(context: &mut Context, target: usize, source: u64, length: usize) -> Result<()> {
    context.heap.range(source, length)?;
    context.enqueue(move |context| {
        let bytes = context.heap.range(source, length)?;
        // SAFETY: memory that is not page-locked is written before the call returns.
        unsafe { (target as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), length) };
        Ok(())
    })?;
    if context.is_pinned(target) { Ok(()) } else { context.finish() }
}

fn copy(context: &mut Context, target: u64, source: u64, length: usize) -> Result<()> {
    context.heap.range(source, length)?;
    context.heap.range(target, length)?;
    context.enqueue(move |context| {
        let bytes = context.heap.range(source, length)?.to_vec();
        context.heap.range(target, length).map(|target| target.copy_from_slice(&bytes))
    })
}

fn fill(context: &mut Context, target: u64, byte: u8, length: usize) -> Result<()> {
    context.heap.range(target, length)?;
    context.enqueue(move |context| context.heap.range(target, length).map(|target| target.fill(byte)))
}

export! {
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        in_context(|context| give(free, context.free_memory()).and(give(total, context.device.memory)))
    }

    fn cuMemAlloc_v2(out: Out<u64>, bytes: usize) {
        in_context(|context| give(out, context.allocate(bytes)?))
    }

    fn cuMemFree_v2(address: u64) {
        in_context(|context| context.finish().and_then(|()| context.release(address)))
    }

    fn cuMemHostAlloc(out: Out<*mut u8>, bytes: usize, _flags: u32) {
        in_context(|context| {
            // SAFETY: the size is not zero.
            let start = unsafe { alloc::alloc(pages(bytes)?) };
            Code::OUT_OF_MEMORY.unless(!start.is_null())?;
            // SAFETY: these are the bytes that were just allocated.
            unsafe { start.write_bytes(RUBBISH, bytes) };
            context.pinned.push(start as usize..start as usize + bytes);
            give(out, start)
        })
    }

    fn cuMemFreeHost(start: *mut u8) {
        in_context(|context| {
            context.finish()?;
            let index = context.pinned.iter().position(|range| range.start == start as usize);
            let layout = pages(context.pinned.swap_remove(index.ok_or(Code::INVALID_VALUE)?).len())?;
            // SAFETY: it was allocated with this layout, and no copy is queued.
            unsafe { alloc::dealloc(start, layout) };
            Ok(())
        })
    }

    fn cuMemcpyHtoDAsync_v2(target: u64, source: usize, length: usize, _stream: Handle) {
        // SAFETY: the function's contract.
        in_context(|context| unsafe { upload(context, target, source, length) })
    }

    fn cuMemcpyHtoD_v2(target: u64, source: usize, length: usize) {
        // SAFETY: the function's contract.
        in_context(|context| unsafe { upload(context, target, source, length) }.and_then(|()| context.finish()))
    }

    fn cuMemcpyDtoHAsync_v2(target: usize, source: u64, length: usize, _stream: Handle) {
        // SAFETY: the function's contract.
        in_context(|context| unsafe { download(context, target, source, length) })
    }

    fn cuMemcpyDtoH_v2(target: usize, source: u64, length: usize) {
        // SAFETY: the function's contract.
        in_context(|context| unsafe { download(context, target, source, length) }.and_then(|()| context.finish()))
    }

    fn cuMemcpyDtoDAsync_v2(target: u64, source: u64, length: usize, _stream: Handle) {
        in_context(|context| copy(context, target, source, length))
    }

    fn cuMemsetD8Async(target: u64, byte: u8, length: usize, _stream: Handle) {
        in_context(|context| fill(context, target, byte, length))
    }

    fn cuMemsetD8_v2(target: u64, byte: u8, length: usize) {
        in_context(|context| fill(context, target, byte, length))
    }
}
