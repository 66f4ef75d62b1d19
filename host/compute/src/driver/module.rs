//! Compiled code on the GPU, and launches of it.

use std::{
    ffi::{CStr, c_void},
    ptr,
    sync::Arc,
};

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option};

use super::{Context, CudaError, call, context::Handle, text_in};

/// Code that stays loaded as long as the process lasts.
pub struct Module {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
}

impl Module {
    /// `image` is PTX or a whole cubin.
    pub fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self, CudaError> {
        // The driver finds the end of PTX by its NUL, and reads a cubin's headers in place.
        let mut aligned = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
        let mut log = [0u8; 4096];
        let mut options =
            [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        let mut module = ptr::null_mut();
        context.enter()?;
        // SAFETY: the image ends in a NUL, and the two options give the log's place and size.
        unsafe {
            call!(cuModuleLoadDataEx(
                &mut module,
                aligned.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        }
        .map_err(|mut error| {
            error.log = text_in(&log);
            error
        })?;
        Ok(Self { context: context.clone(), module: Handle(module) })
    }

    /// The kernel `name`, whose code declares parameters of these sizes in bytes.
    pub fn function(&self, name: &CStr, parameter_sizes: Vec<usize>) -> Result<Function, CudaError> {
        use CUfunction_attribute::*;
        let (mut function, mut threads, mut fixed) = (ptr::null_mut(), 0, 0);
        self.context.enter()?;
        // SAFETY: the module is never unloaded, and the pointers are to live values.
        unsafe {
            call!(cuModuleGetFunction(&mut function, self.module.0, name.as_ptr()))?;
            call!(cuFuncGetAttribute(&mut threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function))?;
            call!(cuFuncGetAttribute(&mut fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
        }
        let shared_limit = self.context.shared_limit.saturating_sub(fixed.unsigned_abs());
        // A kernel gets more than 48 KiB only by asking. The limit does not change what a launch takes.
        let dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is of a module that is never unloaded.
        unsafe { call!(cuFuncSetAttribute(function, dynamic, shared_limit.cast_signed())) }?;
        Ok(Function {
            context: self.context.clone(),
            function: Handle(function),
            parameter_sizes,
            thread_limit: threads.unsigned_abs(),
            shared_limit,
        })
    }
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

pub struct Function {
    context: Arc<Context>,
    function: Handle<sys::CUfunc_st>,
    parameter_sizes: Vec<usize>,
    /// The most threads in a block, given the registers that it needs.
    pub thread_limit: u32,
    /// The most dynamic shared memory for a block, in bytes.
    pub shared_limit: u32,
}

impl Function {
    /// Queues a launch. Each argument is the bytes of its value.
    pub fn launch(&self, shape: Shape, arguments: &[impl AsRef<[u8]>]) -> Result<(), CudaError> {
        let arguments = arguments.iter().map(AsRef::as_ref);
        let fit = arguments.clone().map(<[u8]>::len).eq(self.parameter_sizes.iter().copied());
        CudaError::require(fit, "the arguments of a launch")?;
        let mut pointers: Vec<*mut c_void> =
            arguments.map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = shape;
        let (function, stream) = (self.function.0, self.context.enter()?);
        let (parameters, extra) = (pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: there is a pointer to enough bytes for each parameter, and the driver copies them before it
        // returns. What the kernel then does is beyond any check, which is why kernels must be trusted.
        unsafe {
            call!(cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra))
        }
    }
}
