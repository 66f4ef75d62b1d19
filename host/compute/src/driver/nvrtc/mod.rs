//! NVRTC, which compiles CUDA C and needs no GPU. cudarc cannot load it from a chosen path, so it is bound here.

mod confine;
mod find;
mod includes;
mod sources;
mod stock;
mod target;
mod usage;

use std::{
    ffi::{CStr, CString, c_char, c_void},
    io,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    ptr,
};

use libloading::Library;
pub use sources::{Program, Source, Sources};
use stock::Stock;
pub use target::Target;
pub use usage::KernelUse;

use super::{Unavailable, Version, text_in};
use crate::cache::Cache;

type Handle = *mut c_void;
type Strings = *const *const c_char;
type Size = unsafe extern "C" fn(Handle, *mut usize) -> u32;
type Get = unsafe extern "C" fn(Handle, *mut c_char) -> u32;
const SUCCESS: u32 = 0;

/// The functions of nvrtc.h that are used.
struct Api {
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, i32, Strings, Strings) -> u32,
    compile: unsafe extern "C" fn(Handle, i32, Strings) -> u32,
    add_name: unsafe extern "C" fn(Handle, *const c_char) -> u32,
    lowered_name: unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> u32,
    /// Only the latest releases carry NVIDIA's headers.
    unpack_headers: Option<unsafe extern "C" fn(*const c_char, u32, *mut *const c_char) -> u32>,
    destroy: unsafe extern "C" fn(*mut Handle) -> u32,
    describe: unsafe extern "C" fn(u32) -> *const c_char,
    log: (Size, Get),
    ptx: (Size, Get),
    cubin: (Size, Get),
}

pub struct Nvrtc {
    api: Api,
    pub version: Version,
    /// Where it was loaded from.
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
    /// Each kernel that was asked for by name, with its symbol.
    instances: Vec<(String, String)>,
}

impl Compiled {
    /// What the workload calls the kernel with this `symbol`. `sum<K>` and `sum<4>` may be one.
    pub fn names_of(&self, symbol: &str) -> Vec<String> {
        let asked = self.instances.iter().filter(|(_, lowered)| lowered == symbol);
        let names = Vec::from_iter(asked.map(|(name, _)| name.clone()));
        if names.is_empty() { vec![symbol.to_owned()] } else { names }
    }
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
                add_name: *library.get("nvrtcAddNameExpression")?,
                lowered_name: *library.get("nvrtcGetLoweredName")?,
                unpack_headers: library.get("nvrtcInstallBundledHeaders").ok().map(|function| *function),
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
            let path = find::file_of(api.create as *const c_void).unwrap_or(path);
            find::open_builtins(&path, version);
            let capabilities = numbers.iter().map(|number| Version(number / 10, number % 10)).collect();
            Ok(Self { api, version, path, capabilities })
        }
    }

    /// A program for each of the files that no other includes.
    pub fn programs(&self, sources: &Sources) -> Result<Vec<Program>, CompileError> {
        let unpack = || self.unpack_headers();
        sources.programs(&Stock::new(&self.path, &unpack)).map_err(CompileError::Rejected)
    }

    /// The folder in the cache that has the headers which it carries.
    fn unpack_headers(&self) -> Option<PathBuf> {
        let unpack = self.api.unpack_headers?;
        let folder = Cache::locate().ok()?.subfolder(&format!("headers-{}", self.version)).ok()?;
        let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path ends in a NUL, and the pointer for a message may be null.
        (unsafe { unpack(path.as_ptr(), 0, ptr::null_mut()) } == SUCCESS).then_some(folder)
    }

    /// The compiler can open no file, so that no `#include` can copy one into its log or its code.
    pub fn compile(&self, program: &Program, options: &[&str]) -> Result<Compiled, CompileError> {
        // From 12.9 on, NVRTC would otherwise start the driver and use its cache of files.
        let uncached = (self.version >= Version(12, 9)).then_some("--no-cache");

        let options = Vec::from_iter(options.iter().copied().chain(uncached).map(String::from));
        confine::without_files(|| self.api.run(program, &options)).map_err(CompileError::Unconfined)?
    }
}

/// Strings as C takes a list of them.
struct Terminated {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Terminated {
    fn of<'a>(texts: impl IntoIterator<Item = &'a String>) -> Self {
        let terminated = |text: &String| CString::new(text.replace('\0', "")).unwrap_or_default();
        let strings = Vec::from_iter(texts.into_iter().map(terminated));
        Self { pointers: strings.iter().map(|string| string.as_ptr()).collect(), _strings: strings }
    }
}

impl Api {
    fn run(&self, program: &Program, options: &[String]) -> Result<Compiled, CompileError> {
        let (main, options) = (Terminated::of([&program.text, &program.name]), Terminated::of(options));
        let (names, texts) =
            (Terminated::of(program.headers.keys()), Terminated::of(program.headers.values()));
        let (instances, count) = (Terminated::of(&program.instances), program.headers.len() as i32);
        let mut handle = ptr::null_mut();
        // SAFETY: the strings end in NUL and outlive the handle, which is used only until it is destroyed. So is
        // each lowered name.
        unsafe {
            let (text, name) = (main.pointers[0], main.pointers[1]);
            let status = (self.create)(
                &mut handle,
                text,
                name,
                count,
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            );
            if status != SUCCESS {
                return Err(self.failure(status, ""));
            }
            for &instance in &instances.pointers {
                (self.add_name)(handle, instance);
            }
            let status = (self.compile)(handle, options.pointers.len() as i32, options.pointers.as_ptr());
            let lower = |(name, &instance): (&String, _)| {
                let mut symbol = ptr::null();
                let is_found = (self.lowered_name)(handle, instance, &mut symbol) == SUCCESS;
                is_found.then(|| (name.clone(), CStr::from_ptr(symbol).to_string_lossy().into_owned()))
            };
            let log = text_in(&fetch(handle, self.log));
            let result = if status == SUCCESS {
                Ok(Compiled {
                    ptx: text_in(&fetch(handle, self.ptx)),
                    cubin: fetch(handle, self.cubin),
                    log,
                    instances: program.instances.iter().zip(&instances.pointers).filter_map(lower).collect(),
                })
            } else {
                Err(self.failure(status, log.trim()))
            };
            (self.destroy)(&mut handle);
            result
        }
    }

    fn failure(&self, status: u32, log: &str) -> CompileError {
        // SAFETY: the function gives a static string for any number.
        let name = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        // Only an `#include` of a macro gets so far.
        let hint = if log.contains("open source file") {
            "\nThe compiler opens no file: write the header's name in the #include itself."
        } else {
            ""
        };
        // Warnings could crowd the errors out.
        let errors =
            Vec::from_iter(log.split("\n\n").filter(|note| !note.contains("): warning #"))).join("\n\n");
        CompileError::Rejected(format!("{:.3000}{hint}", if log.is_empty() { &*name } else { &errors }))
    }
}

/// One of a program's results, or nothing if it has none.
///
/// # Safety
/// `program` is live, and the two functions are a pair.
unsafe fn fetch(program: Handle, (size, get): (Size, Get)) -> Vec<u8> {
    let mut length = 0;
    // SAFETY: the buffer has the length that the library asked for.
    unsafe {
        size(program, &mut length);
        let mut bytes = vec![0u8; length];
        if length == 0 || get(program, bytes.as_mut_ptr().cast()) != SUCCESS { Vec::new() } else { bytes }
    }
}
