//! Finds NVRTC where its installers put it.

use std::{
    env,
    ffi::{CStr, OsStr, c_void},
    mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use libloading::Library;

use crate::driver::{Unavailable, Version};

/// Names the library, or a folder that holds it. No other place is then tried.
const SETTING: &str = "TALLYHO_NVRTC";

pub const REMEDY: &str = "install it with `pip install nvidia-cuda-nvrtc` (for CUDA 12, `nvidia-cuda-nvrtc-cu12`), \
                          load a CUDA toolkit's module, or set TALLYHO_NVRTC to the path of libnvrtc.so";

/// Newest first.
const NAMES: [&str; 4] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so"];

/// Where a toolkit, a conda environment or NVIDIA's wheels keep it, below their prefix.
const FOLDERS: [&str; 6] = [
    "lib64",
    "lib",
    "lib/python3*/site-packages/nvidia/cu1?/lib",
    "lib/python3*/site-packages/nvidia/cuda_nvrtc/lib",
    "lib/python3*/dist-packages/nvidia/cu1?/lib",
    "lib/python3*/dist-packages/nvidia/cuda_nvrtc/lib",
];

pub fn setting() -> Option<PathBuf> {
    env::var_os(SETTING).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn open(setting: Option<PathBuf>) -> Result<(PathBuf, Library), Unavailable> {
    let Some(setting) = setting else {
        let mut candidates = prefixes().flat_map(|prefix| libraries_below(&prefix));
        let opened = |path: PathBuf| load(&path).ok().map(|library| (path, library));
        // What the system's loader offers comes first: a module or LD_LIBRARY_PATH is the user's choice.
        let found = NAMES.iter().map(PathBuf::from).find_map(opened).or_else(|| candidates.find_map(opened));
        return found
            .ok_or_else(|| Unavailable::new("NVRTC, which compiles CUDA kernels, was not found", REMEDY));
    };
    let path = library_in(&setting).or_else(|| libraries_below(&setting).next()).unwrap_or(setting);
    let path = std::path::absolute(&path).unwrap_or(path);
    match load(&path) {
        Ok(library) => Ok((path, library)),
        Err(error) => {
            let reason =
                format!("NVRTC cannot be loaded from where {SETTING} says: {:#}", anyhow::Error::from(error));
            Err(Unavailable::new(reason, REMEDY))
        }
    }
}

/// Loads the library that NVRTC would ask for by name at its first compile, when it can open no file.
pub fn open_builtins(nvrtc: &Path, version: Version) {
    let name = format!("libnvrtc-builtins.so.{version}");
    // If it is in neither place, the first compile says so.
    if let Ok(library) = load(&nvrtc.with_file_name(&name)).or_else(|_| load(Path::new(&name))) {
        mem::forget(library);
    }
}

/// The loaded library that holds `function`.
pub fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: the structure is only pointers, which `dladdr` sets when it succeeds. The name lasts as the library does.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(function, &mut found) != 0;
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

fn load(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: the path is in an installation that the user's own environment names.
    unsafe { Library::new(path) }
}

/// The installations that the environment names or has on its path, and then the usual ones.
fn prefixes() -> impl Iterator<Item = PathBuf> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let programs = ["nvcc", "python3"].into_iter().filter_map(|program| which::which(program).ok());
    // A wheel's extras lie beside its binary, whether or not their environment is active.
    let on_path = env::current_exe()
        .into_iter()
        .chain(programs)
        .filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    let usual = ["/usr/local/cuda", "/opt/cuda", "/usr/local"].map(PathBuf::from);
    let own = env::home_dir().map(|home| home.join(".local"));
    named.map(PathBuf::from).chain(on_path).chain(own).chain(usual).filter(|prefix| prefix.is_absolute())
}

fn libraries_below(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let prefix = glob::Pattern::escape(&prefix.to_string_lossy());
    let folders = FOLDERS.iter().filter_map(move |folder| glob::glob(&format!("{prefix}/{folder}")).ok());
    folders.flatten().flatten().filter_map(|folder| library_in(&folder))
}

fn library_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}
