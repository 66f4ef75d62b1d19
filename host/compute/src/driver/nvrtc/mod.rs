//! NVRTC, which compiles CUDA C and needs no GPU. cudarc cannot load it from a chosen path, so it is bound here.

mod confine;
mod find;
mod target;
mod usage;

use std::{
    ffi::{CStr, CString, c_char, c_void},
    io,
    path::PathBuf,
    ptr,
};

use libloading::Library;
pub use target::Target;
pub use usage::KernelUse;

use super::{Unavailable, Version, text_in};

type Program = *mut c_void;
type Strings = *const *const c_char;
type Size = unsafe extern "C" fn(Program, *mut usize) -> u32;
type Get = unsafe extern "C" fn(Program, *mut c_char) -> u32;
const SUCCESS: u32 = 0;

/// The functions of nvrtc.h that are used.
struct Api {
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, i32, Strings, Strings) -> u32,
    compile: unsafe extern "C" fn(Program, i32, Strings) -> u32,
    destroy: unsafe extern "C" fn(*mut Program) -> u32,
    describe: unsafe extern "C" fn(u32) -> *const c_char,
    log: (Size, Get),
    ptx: (Size, Get),
    cubin: (Size, Get),
}

pub struct Nvrtc {
    api: Api,
    pub version: Version,
    /// Where it was loaded from, or its bare name if the system's loader found it.
    pub path: PathBuf,
    /// The compute capabilities that it can compile for, in ascending order.
    pub capabilities: Vec<Version>,
}

#[derive(Debug)]
pub struct Compiled {
    pub ptx: String,
    /// Empty unless the options named a real architecture, `sm_…`.
    pub cubin: Vec<u8>,
    pub log: String,
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// The compiler's own words, which name the line.
    #[error("{0}")]
    Rejected(String),
    #[error("the compiler was not run, as it cannot be kept from reading files here: {0}")]
    Unconfined(io::Error),
}

impl Nvrtc {
    /// Loads the first NVRTC that is found, for as long as the process lasts.
    pub fn load() -> Result<Self, Unavailable> {
        Self::load_from(find::setting())
    }

    fn load_from(place: Option<PathBuf>) -> Result<Self, Unavailable> {
        let (path, library) = find::open(place)?;
        Self::bind(path.clone(), Box::leak(Box::new(library))).map_err(|error| {
            let reason = format!("{} is not NVRTC 11.2 or later: {error}", path.display());
            Unavailable::new(reason, find::REMEDY)
        })
    }

    fn bind(path: PathBuf, library: &'static Library) -> Result<Self, libloading::Error> {
        type GetVersion = unsafe extern "C" fn(*mut i32, *mut i32) -> u32;
        type GetNumbers = unsafe extern "C" fn(*mut i32) -> u32;
        let (mut version, mut count) = (Version(0, 0), 0);
        // SAFETY: the signatures are those of nvrtc.h, and the library is never unloaded. The pointers are
        // to live integers, and the list has the length that the library asked for.
        unsafe {
            let api = Api {
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                describe: *library.get("nvrtcGetErrorString")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
            };
            library.get::<GetVersion>("nvrtcVersion")?(&mut version.0, &mut version.1);
            library.get::<GetNumbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut numbers = vec![0; count.unsigned_abs() as usize];
            library.get::<GetNumbers>("nvrtcGetSupportedArchs")?(numbers.as_mut_ptr());
            find::open_builtins(&path, version);
            let capabilities = numbers.iter().map(|number| Version(number / 10, number % 10)).collect();
            Ok(Self { api, version, path, capabilities })
        }
    }

    /// Compiles `source`, which messages call `name`. The compiler can open no file, so that an `#include`
    /// cannot copy one into its log or its code.
    pub fn compile(&self, name: &str, source: &str, options: &[&str]) -> Result<Compiled, CompileError> {
        if let Some((before, _)) = source.split_once('\0') {
            let line = before.matches('\n').count() + 1;
            return Err(CompileError::Rejected(format!("{name}({line}): error: there is a NUL character")));
        }
        // From 12.9 on, NVRTC would otherwise start the driver and use its cache of files.
        let uncached = (self.version >= Version(12, 9)).then_some("--no-cache");
        let terminated = |text: &str| CString::new(text.replace('\0', "")).unwrap_or_default();
        let options: Vec<CString> = options.iter().copied().chain(uncached).map(terminated).collect();
        confine::without_files(|| self.api.run(&terminated(name), &terminated(source), &options))
            .map_err(CompileError::Unconfined)?
    }
}

impl Api {
    fn run(&self, name: &CStr, source: &CStr, options: &[CString]) -> Result<Compiled, CompileError> {
        let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = ptr::null_mut();
        // SAFETY: the strings end in NUL and outlive the program, which is used only until it is destroyed.
        unsafe {
            let status =
                (self.create)(&mut program, source.as_ptr(), name.as_ptr(), 0, ptr::null(), ptr::null());
            if status != SUCCESS {
                return Err(self.failure(status, ""));
            }
            let status = (self.compile)(program, options.len() as i32, options.as_ptr());
            let log = text_in(&fetch(program, self.log));
            let result = if status == SUCCESS {
                Ok(Compiled {
                    ptx: text_in(&fetch(program, self.ptx)),
                    cubin: fetch(program, self.cubin),
                    log,
                })
            } else {
                Err(self.failure(status, log.trim()))
            };
            (self.destroy)(&mut program);
            result
        }
    }

    fn failure(&self, status: u32, log: &str) -> CompileError {
        // SAFETY: the function gives a static string for any number.
        let name = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        let hint =
            if log.contains("open source file") { "\nA kernel's source can include no file." } else { "" };
        CompileError::Rejected(format!(
            "{}{hint}",
            format_args!("{:.3000}", if log.is_empty() { &name } else { log })
        ))
    }
}

/// One of a program's results, or nothing if it has none.
///
/// # Safety
/// `program` is live, and the two functions are a pair.
unsafe fn fetch(program: Program, (size, get): (Size, Get)) -> Vec<u8> {
    let mut length = 0;
    // SAFETY: the buffer has the length that the library asked for.
    unsafe {
        size(program, &mut length);
        let mut bytes = vec![0u8; length];
        if length == 0 || get(program, bytes.as_mut_ptr().cast()) != SUCCESS { Vec::new() } else { bytes }
    }
}
