//! The driver's errors.

use std::{
    ffi::{CStr, c_char},
    fmt, ptr,
};

use cudarc::driver::sys::CUresult;

use super::library::LIBRARY;

/// Calls a driver function, and turns its status into a `Result` that names it.
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use cudarc::driver::sys;
        let wrapper: unsafe fn($($crate::driver::call!(@type $argument)),*) -> sys::CUresult = sys::$function;
        let code = match $crate::driver::library::find(wrapper, concat!(stringify!($function), "\0")) {
            Some(function) => function($($argument),*),
            None => sys::CUresult::CUDA_ERROR_NOT_FOUND as u32,
        };
        $crate::driver::CudaError::check(stringify!($function), code)
    }};
}
pub(super) use call;

/// A driver call that failed, perhaps for something that an earlier call had queued.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct CudaError {
    call: &'static str,
    /// Not a `CUresult`, as newer drivers have codes which that enum lacks.
    code: u32,
    /// What the driver's compiler said, if anything.
    pub(super) log: String,
}

impl CudaError {
    pub(super) fn check(call: &'static str, code: u32) -> Result<(), Self> {
        if code == CUresult::CUDA_SUCCESS as u32 {
            Ok(())
        } else {
            Err(Self { call, code, log: String::new() })
        }
    }

    /// Refuses, as the driver would if it could tell, a call that would reach outside its memory.
    pub(super) fn require(holds: bool, what: &'static str) -> Result<(), Self> {
        if holds { Ok(()) } else { Self::check(what, CUresult::CUDA_ERROR_INVALID_VALUE as u32) }
    }

    pub(super) fn is(&self, status: CUresult) -> bool {
        self.code == status as u32
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY)
    }

    /// The driver would not do what was asked, which says nothing against the GPU.
    pub fn is_refusal(&self) -> bool {
        self.is(CUresult::CUDA_ERROR_INVALID_VALUE) || self.is(CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)
    }

    /// Another process holds a GPU that admits only one.
    pub fn is_busy(&self) -> bool {
        self.is(CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE)
    }

    /// Asks the function `name` of the driver for its words on this error.
    fn words(&self, name: &str) -> Option<String> {
        type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        let mut words = ptr::null();
        // SAFETY: both functions that are named here have this signature, and give either null or a static string.
        unsafe {
            LIBRARY.as_ref()?.get::<Describe>(name).ok()?(self.code, &mut words);
            (!words.is_null()).then(|| CStr::from_ptr(words).to_string_lossy().into_owned())
        }
    }
}

impl fmt::Display for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.words("cuGetErrorName").unwrap_or_else(|| format!("CUDA error {}", self.code));
        write!(f, "{name} in {}", self.call.trim_end_matches("_v2"))?;
        if let Some(meaning) = self.words("cuGetErrorString") {
            write!(f, ": {meaning}")?;
        }
        if !self.log.is_empty() {
            write!(f, "\n{}", self.log.trim_end())?;
        }
        Ok(())
    }
}
