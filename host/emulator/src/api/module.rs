//! Loading code and launching it.

use std::{
    ffi::{CStr, c_char},
    slice,
    sync::Arc,
};

use super::{Handle, Out, export, give, give_text, in_context};
use crate::{
    context::{Context, DEFAULT_SHARED_LIMIT, Kernel, SHARED_LIMIT},
    cubin::{self, Cubin},
    fault::{Code, Result},
    machine::MACHINE,
    ptx,
    run::Launch,
    translate,
};

// Of `CUjit_option`.
const ERROR_LOG: u32 = 5;
const ERROR_LOG_SIZE: u32 = 6;
// Of `CUfunction_attribute`.
const MOST_THREADS: u32 = 0;
const STATIC_SHARED: u32 = 1;
const LOCAL: u32 = 3;
const DYNAMIC_SHARED_LIMIT: u32 = 8;

/// # Safety
/// `image` is PTX that ends in a NUL, or a whole cubin.
unsafe fn load(context: &mut Context, image: *const c_char) -> Result<Handle> {
    // SAFETY: a cubin has a NUL in its header, which tells its length.
    let text = unsafe { CStr::from_ptr(image) };
    if !text.to_bytes().starts_with(cubin::MAGIC) {
        return load_ptx(context, &text.to_string_lossy());
    }
    Code::INVALID_IMAGE.unless(image.cast::<u64>().is_aligned())?;
    // SAFETY: as above.
    let start = |length| unsafe { slice::from_raw_parts(image.cast(), length) };
    let (Cubin { ptx, functions }, first) =
        (cubin::read(start(cubin::length(start(cubin::HEADER))))?, context.kernels.len());
    let module = load_ptx(context, &ptx)?;
    let has_code = context.kernels[first..].iter().all(|kernel| functions.contains(&kernel.program.name));
    Code::INVALID_IMAGE.unless(has_code).map(|()| module)
}

fn load_ptx(context: &mut Context, text: &str) -> Result<Handle> {
    let unread = |why| Code::NOT_SUPPORTED.because(format!("the emulator cannot read this PTX: {why}"));
    let module = ptx::parse(text).map_err(unread)?;
    // PTX 8 came with CUDA 12, and PTX 9 with CUDA 13.
    Code::UNSUPPORTED_PTX_VERSION.unless(module.major_version + 4 <= MACHINE.driver_version / 1000)?;
    let first = context.kernels.len();
    for program in translate::module(&module, &mut context.heap).map_err(unread)? {
        let dynamic_shared_limit = DEFAULT_SHARED_LIMIT.checked_sub(program.static_shared_bytes());
        let dynamic_shared_limit = dynamic_shared_limit.ok_or_else(|| {
            Code::INVALID_PTX.because(format!("{} uses too much shared data", program.name))
        })?;
        context.kernels.push(Kernel { program: Arc::new(program), dynamic_shared_limit });
    }
    context.modules.push(first..context.kernels.len());
    Ok(Handle::to(context.modules.len() - 1))
}

/// The bytes of a kernel's parameters.
///
/// # Safety
/// `arguments` has a pointer to a value for each of the parameters.
unsafe fn gather(kernel: &Kernel, arguments: *const *const u8) -> Result<Vec<u8>> {
    let places = &kernel.program.parameters;
    Code::INVALID_VALUE.unless(places.is_empty() || !arguments.is_null())?;
    let mut bytes = vec![0; places.last().map_or(0, |place| place.end)];
    for (index, place) in places.iter().enumerate() {
        // SAFETY: the caller's promise.
        bytes[place.clone()]
            .copy_from_slice(unsafe { slice::from_raw_parts(*arguments.add(index), place.len()) });
    }
    Ok(bytes)
}

export! {
    fn cuModuleLoadData(out: Out<Handle>, image: *const c_char) {
        // SAFETY: the function's contract.
        in_context(|context| give(out, unsafe { load(context, image) }?))
    }

    fn cuModuleLoadDataEx(out: Out<Handle>, image: *const c_char, count: u32, options: *const u32, values: *const usize) {
        // SAFETY: as above; there are `count` options, and two of them give a buffer and its size.
        in_context(|context| unsafe {
            let value = |option| (0..count as usize).find(|&at| *options.add(at) == option).map(|at| *values.add(at));
            match (load(context, image), value(ERROR_LOG).zip(value(ERROR_LOG_SIZE))) {
                (Err(fault), Some((log, room))) => {
                    give_text(log as *mut c_char, room as u32 as usize, &fault.detail).and(Err(fault.code.into()))
                }
                (module, _) => give(out, module?),
            }
        })
    }

    fn cuModuleUnload(module: Handle) {
        in_context(|context| module.within(&mut context.modules).map(|kernels| *kernels = 0..0))
    }

    fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the name ends in a NUL.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        in_context(|context| {
            let mut kernels = module.within(&mut context.modules)?.clone();
            let index = kernels.find(|&index| context.kernels[index].program.name == name);
            give(out, Handle::to(index.ok_or(Code::NOT_FOUND)?))
        })
    }

    fn cuFuncGetAttribute(out: Out<u32>, which: u32, function: Handle) {
        in_context(|context| {
            let Kernel { program, dynamic_shared_limit } = function.within(&mut context.kernels)?;
            let value = match which {
                MOST_THREADS => program.most_threads,
                STATIC_SHARED => program.static_shared_bytes(),
                LOCAL => program.local_bytes,
                DYNAMIC_SHARED_LIMIT => *dynamic_shared_limit,
                _ => 0,
            };
            give(out, value as u32)
        })
    }

    fn cuFuncSetAttribute(function: Handle, which: u32, value: u32) {
        in_context(|context| {
            let kernel = function.within(&mut context.kernels)?;
            let total = value as usize + kernel.program.static_shared_bytes();
            Code::INVALID_VALUE.unless(which == DYNAMIC_SHARED_LIMIT && total <= SHARED_LIMIT)?;
            kernel.dynamic_shared_limit = value as usize;
            Ok(())
        })
    }

    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, _stream: Handle, arguments: *const *const u8, extra: usize,
    ) {
        in_context(|context| {
            let kernel = function.within(&mut context.kernels)?;
            let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
            let within = |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]));
            Code::INVALID_VALUE.unless(
                within(grid, [(1 << 31) - 1, 65_535, 65_535])
                    && within(block, [1024, 1024, 64])
                    && (block_x * block_y * block_z) as usize <= kernel.program.most_threads
                    && shared_bytes as usize <= kernel.dynamic_shared_limit
                    && extra == 0,
            )?;
            // SAFETY: the function's contract.
            let parameters = unsafe { gather(kernel, arguments) }?;
            let program = kernel.program.clone();
            context.launch(program, Launch { grid, block, shared_bytes: shared_bytes as usize, parameters })
        })
    }
}
