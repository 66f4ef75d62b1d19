//! Loads the driver and finds its functions.
//!
//! cudarc would try `libcuda.so` first, which is a toolkit's stub wherever `module load cuda` has put that on the
//! search path. So it supplies only the types.

use std::sync::LazyLock;

use cudarc::driver::sys::CUresult;
use libloading::Library;

pub(super) static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: this loads the library that the system offers as its CUDA driver.
    ["libcuda.so.1", "libcuda.so"].into_iter().find_map(|name| unsafe { Library::new(name) }.ok())
});

/// The type of one of cudarc's wrappers.
pub(super) trait Wrapper {
    /// That of the function which it wraps. Newer drivers have codes which `CUresult` lacks.
    type Foreign: Copy;
}

macro_rules! wrappers {
    () => {
        impl Wrapper for unsafe fn() -> CUresult {
            type Foreign = unsafe extern "C" fn() -> u32;
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Wrapper for unsafe fn($first, $($rest),*) -> CUresult {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> u32;
        }
        wrappers!($($rest)*);
    };
}
wrappers!(A B C D E F G H I J K);

/// # Safety
///
/// `name` must be that of the function which `_wrapper` wraps.
pub(super) unsafe fn find<W: Wrapper>(_wrapper: W, name: &str) -> Option<W::Foreign> {
    // SAFETY: the type is the function's own, and the library is never unloaded.
    unsafe { LIBRARY.as_ref()?.get::<W::Foreign>(name) }.ok().map(|function| *function)
}
