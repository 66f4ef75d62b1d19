//! A GPU's context with its one stream, and events in that stream.

use std::{ptr, sync::Arc, time::Duration};

use cudarc::driver::sys::{self, CUctx_flags, CUdevice_attribute, CUevent_flags, CUstream_flags};

use super::{CudaError, Driver, Ordinal, call};

/// A pointer that only the driver follows.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver's functions may be called from any thread, and nothing else uses the pointer.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

/// Work is queued on one stream, so it happens in the order of the calls. The context lasts as long as
/// the process: after a fault nothing but a new process can use the GPU again.
pub struct Context {
    context: Handle<sys::CUctx_st>,
    stream: Handle<sys::CUstream_st>,
    /// The most shared memory that a block may ask for, in bytes.
    pub shared_limit: u32,
}

impl Context {
    pub fn new(driver: Driver, ordinal: Ordinal) -> Result<Arc<Self>, CudaError> {
        let device = driver.handle(ordinal)?;
        let shared = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let shared_limit = driver.attribute(device, shared)?.unsigned_abs();
        let (mut context, mut stream) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the driver is started, and the pointers are to live handles.
        unsafe {
            // By default a wait spins, on a CPU that the GPU's other workers need.
            call!(cuDevicePrimaryCtxSetFlags_v2(device, CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32))?;
            call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(cuCtxSetCurrent(context))?;
            call!(cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
        }
        Ok(Arc::new(Self { context: Handle(context), stream: Handle(stream), shared_limit }))
    }

    /// Makes the context current on this thread, as every other call needs, and gives its stream.
    pub(super) fn enter(&self) -> Result<sys::CUstream, CudaError> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.context.0)) }?;
        Ok(self.stream.0)
    }

    /// Waits for all that is queued. After a fault this fails for good.
    pub fn wait(&self) -> Result<(), CudaError> {
        // SAFETY: the stream is never destroyed.
        unsafe { call!(cuStreamSynchronize(self.enter()?)) }
    }

    /// The bytes of the GPU's memory that no process holds.
    pub fn free_memory(&self) -> Result<u64, CudaError> {
        let (mut free, mut total) = (0, 0);
        self.enter()?;
        // SAFETY: the pointers are to live integers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free as u64)
    }
}

/// A point in the stream, and the time at which the GPU passed it.
pub struct CudaEvent {
    context: Arc<Context>,
    event: Handle<sys::CUevent_st>,
}

impl CudaEvent {
    /// Marks the end of all that is queued so far.
    pub fn timed(context: &Arc<Context>) -> Result<Self, CudaError> {
        Self::record(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// A cheaper one, which can only be waited for.
    pub(super) fn untimed(context: &Arc<Context>) -> Result<Self, CudaError> {
        Self::record(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn record(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self, CudaError> {
        let stream = context.enter()?;
        let (mut handle, flags) =
            (ptr::null_mut(), flags as u32 | CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32);
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuEventCreate(&mut handle, flags)) }?;
        let event = Self { context: context.clone(), event: Handle(handle) };
        // SAFETY: the event and the stream are of the same context.
        unsafe { call!(cuEventRecord(handle, stream)) }?;
        Ok(event)
    }

    pub fn wait(&self) -> Result<(), CudaError> {
        self.context.enter()?;
        // SAFETY: the event lives until `self` is dropped.
        unsafe { call!(cuEventSynchronize(self.event.0)) }
    }

    /// The GPU's time from `earlier` to this. It fails unless the GPU has passed both.
    pub fn since(&self, earlier: &Self) -> Result<Duration, CudaError> {
        let mut milliseconds = 0.0;
        self.context.enter()?;
        // SAFETY: both events are live, and so is the float.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, earlier.event.0, self.event.0)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: nothing uses the event after this, and one that is still pending may be destroyed.
        let _ = self.context.enter().and_then(|_| unsafe { call!(cuEventDestroy_v2(self.event.0)) });
    }
}
