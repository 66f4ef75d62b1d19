//! What a worker makes once, for all of its items.

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering},
};

use crate::{Result, SANDBOXED, bindings::tallyho::workload::preparation, timed};

/// A value that each worker makes when its first item needs it. Its [`Buffer`](crate::compute::Buffer)s stay on the GPU until
/// the worker ends. It is made again if a file among the options changes.
///
/// ```no_run
/// use tallyho_sdk::{File, Prepared, Result, compute::Buffer};
///
/// static WEIGHTS: Prepared<Buffer<f32>> = Prepared::new();
///
/// // `file` is one of the options.
/// fn weights(file: &File) -> Result<&'static Buffer<f32>> {
///     WEIGHTS.get_or_prepare(|| file.array()?.load_as(None))
/// }
/// ```
pub struct Prepared<T>(OnceLock<T>);

impl<T> Prepared<T> {
    /// For a `static`.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The first time, it calls `prepare` as the phase `prepare`. That may read the files among the options, but none of an
    /// item's, and may write nothing. If it fails, so does this item, and the next one tries again.
    pub fn get_or_prepare(&self, prepare: impl FnOnce() -> Result<T>) -> Result<&T> {
        static IS_PREPARING: AtomicBool = AtomicBool::new(false);
        if let Some(value) = self.0.get() {
            return Ok(value);
        }
        let is_outermost = SANDBOXED && !IS_PREPARING.swap(true, Ordering::Relaxed);
        if is_outermost {
            preparation::enter();
        }
        let value = timed("prepare", prepare);
        if is_outermost {
            preparation::leave();
            IS_PREPARING.store(false, Ordering::Relaxed);
        }
        value.map(|value| self.0.get_or_init(|| value))
    }
}

impl<T> Default for Prepared<T> {
    fn default() -> Self {
        Self::new()
    }
}
