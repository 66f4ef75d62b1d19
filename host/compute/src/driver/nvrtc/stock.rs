//! The headers that every kernel has: a few of ours, and NVIDIA's where they are installed with NVRTC.

use std::{
    borrow::Cow,
    cell::OnceCell,
    fs,
    path::{Path, PathBuf},
};

/// NVRTC has no standard library. Each text stands for all the names before it.
const STANDARD: [(&[&str], &str); 7] = [
    (&["cstdint", "stdint.h", "cstddef", "stddef.h"], include_str!("headers/integers.h")),
    (&["climits", "limits.h", "cfloat", "float.h"], include_str!("headers/bounds.h")),
    (&["limits"], include_str!("headers/limits.h")),
    (&["cmath", "math.h"], include_str!("headers/math.h")),
    // NVIDIA's own has the host's side too, and does not compile.
    (&["cub/cub.cuh"], include_str!("headers/cub.h")),
    // What these declare is built in.
    (&["cstdio", "stdio.h"], "namespace std { using ::printf; }\n"),
    (&["cassert", "assert.h", "cuda.h", "cuda_runtime.h", "device_launch_parameters.h"], ""),
];

/// This one stands in for NVIDIA's.
const HALF: (&str, &str) = ("cuda_fp16.h", include_str!("headers/half.h"));

/// How the names of NVIDIA's headers begin. Their folder may be a general one, such as `/usr/include`.
const NVIDIAS: [&str; 20] = [
    "cub/",
    "thrust/",
    "cuda/",
    "nv/",
    "crt/",
    "cooperative_groups",
    "cuda_",
    "cuComplex.h",
    "mma.h",
    "math_constants.h",
    "builtin_types.h",
    "channel_descriptor.h",
    "device_types.h",
    "driver_types.h",
    "driver_functions.h",
    "library_types.h",
    "surface_types.h",
    "texture_types.h",
    "vector_types.h",
    "vector_functions.h",
];

/// Where toolkits, Debian and the wheels for CUDA 12 have them, seen from the library's folder.
const FOLDERS: [&str; 5] = [
    "../include",
    "../include/cccl",
    "../../include",
    "../../cuda_runtime/include",
    "../../cuda_cccl/include",
];

pub struct Stock<'a> {
    /// NVRTC's file.
    library: &'a Path,
    /// Gives a folder with the headers that it carries, if it does.
    unpack: &'a dyn Fn() -> Option<PathBuf>,
    folders: OnceCell<Vec<PathBuf>>,
}

impl<'a> Stock<'a> {
    pub fn new(library: &'a Path, unpack: &'a dyn Fn() -> Option<PathBuf>) -> Self {
        Self { library, unpack, folders: OnceCell::new() }
    }

    fn find_folders(&self) -> Vec<PathBuf> {
        let library = self.library.canonicalize().unwrap_or_default();
        let beside = Vec::from_iter(library.parent().iter().flat_map(|lib| FOLDERS.map(|it| lib.join(it))));
        let is_installed = |name: &&str| beside.iter().any(|folder| folder.join(name).is_file());
        let is_whole = [HALF.0, "cub/version.cuh"].iter().all(is_installed);
        match (!is_whole).then(self.unpack).flatten() {
            Some(own) => vec![own.join("cccl"), own],
            None => beside,
        }
    }

    /// `name` has no `..` in it.
    pub fn read(&self, name: &str) -> Option<Cow<'static, str>> {
        if let Some((_, text)) = STANDARD.iter().find(|(names, _)| names.contains(&name)) {
            return Some(Cow::Borrowed(text));
        }
        let folders = || self.folders.get_or_init(|| self.find_folders());
        let installed = || folders().iter().find_map(|folder| fs::read(folder.join(name)).ok());
        match is_nvidias(name).then(installed).flatten() {
            Some(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned().into()),
            None => (name == HALF.0).then_some(HALF.1.into()),
        }
    }

    /// Why there is no header of this name.
    pub fn lack(name: &str) -> &'static str {
        if is_nvidias(name) {
            "it is not among NVIDIA's headers beside NVRTC; load a CUDA toolkit, or pip install nvidia-cuda-runtime, \
             nvidia-cuda-crt and nvidia-cuda-cccl in the release of your NVRTC"
        } else {
            "it is neither in the workload's CUDA_SOURCES nor a header that kernels have, and the compiler reads no other file"
        }
    }
}

fn is_nvidias(name: &str) -> bool {
    NVIDIAS.iter().any(|start| name.starts_with(start))
}
