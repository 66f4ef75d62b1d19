//! Named ranges for Nsight Systems and other profilers of NVTX.

use std::{env, fmt::Display, sync::LazyLock};

/// Whether a profiler has put itself into this process.
pub fn is_watched() -> bool {
    static IS_WATCHED: LazyLock<bool> = LazyLock::new(|| env::var_os("NVTX_INJECTION64_PATH").is_some());
    *IS_WATCHED
}

/// Lasts until it is dropped, which must be on the same thread and after those that were opened within it.
#[must_use]
pub struct Range(());

impl Range {
    pub fn open(name: impl Display) -> Self {
        if is_watched() {
            nvtx::range_push!("{:.200}", name.to_string().replace('\0', ""));
        }
        Self(())
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        if is_watched() {
            nvtx::range_pop!();
        }
    }
}
