//! The exported functions. Each has the signature and the contract that `cuda.h` or `nvml.h` gives it.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

mod device;
mod memory;
mod module;
mod nvml;
mod stream;

use std::{
    cell::Cell,
    ffi::{CString, c_char},
    fs::OpenOptions,
    io::Write,
    ptr,
    sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, atomic::AtomicBool},
};

use crate::{
    context::Context,
    fault::{self, Code, Fault, Result},
    machine::Device,
};

/// The devices that this process sees, once `cuInit` has been called.
static VISIBLE: OnceLock<Result<Vec<&'static Device>>> = OnceLock::new();
static CONTEXTS: Mutex<Vec<Context>> = Mutex::new(Vec::new());
/// Whether a wait for a stream would sleep.
static BLOCKS: AtomicBool = AtomicBool::new(false);
/// The last error that had a detail. `cuGetErrorString` tells it, so that it reaches the user.
static LAST_FAULT: Mutex<Option<Fault>> = Mutex::new(None);

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(Handle::NULL) };
}

/// What stands in for each of the driver's opaque pointers: a place in some list, counted from 1.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    const NULL: Self = Self(0);

    fn to(index: usize) -> Self {
        Self(index + 1)
    }

    fn index(self) -> usize {
        self.0.wrapping_sub(1)
    }

    fn within<T>(self, list: &mut [T]) -> Result<&mut T> {
        list.get_mut(self.index()).ok_or(Code::INVALID_HANDLE.into())
    }
}

/// A pointer through which a function gives a result.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn give<T>(out: Out<T>, value: T) -> Result<()> {
    out.ok_or(Code::INVALID_VALUE)?.write(value);
    Ok(())
}

/// Exports functions whose bodies give a `Result<()>`, as functions that give a status.
macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> u32 {
            $crate::api::status(stringify!($name), || $body)
        }
    )*};
}
use export;

/// Adds a line to the file of `--calls`.
fn note(name: &str) {
    static CALL_LOG: LazyLock<Option<std::fs::File>> = LazyLock::new(|| {
        OpenOptions::new().create(true).append(true).open(std::env::var_os("EMULATED_CALLS")?).ok()
    });
    if let Some(mut log) = CALL_LOG.as_ref() {
        let _ = log.write_all(format!("{} {name}\n", std::process::id()).as_bytes());
    }
}

fn status(name: &str, body: impl FnOnce() -> Result<()>) -> u32 {
    note(name);
    let Err(fault) = body() else { return 0 };
    let code = fault.code as u32;
    *lock(&LAST_FAULT) = Some(fault).filter(|fault| !fault.detail.is_empty());
    code
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn visible() -> Result<&'static [&'static Device]> {
    VISIBLE.get().and_then(|devices| devices.as_deref().ok()).ok_or(Code::NOT_INITIALIZED.into())
}

/// Calls `action` on this thread's context, unless that has faulted.
fn in_context(action: impl FnOnce(&mut Context) -> Result<()>) -> Result<()> {
    visible()?;
    let mut contexts = lock(&CONTEXTS);
    let context = contexts.get_mut(CURRENT.get().index()).ok_or(Code::INVALID_CONTEXT)?;
    context.sticky.clone().map_or_else(|| action(context), Err)
}

/// Puts as much of `text` as fits, and a NUL, into a buffer.
///
/// # Safety
/// `buffer` is null or has room for `room` bytes.
unsafe fn give_text(buffer: *mut c_char, room: usize, text: &str) -> Result<()> {
    Code::INVALID_VALUE.unless(!buffer.is_null() && room > 0)?;
    let length = text.len().min(room - 1);
    // SAFETY: `length` is less than `room`.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(status: u32, out: Out<*const c_char>) -> u32 {
    give_words(out, fault::words(status).map(|(name, _)| name.as_ptr().cast()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(status: u32, out: Out<*const c_char>) -> u32 {
    let last = lock(&LAST_FAULT).clone().filter(|fault| fault.code as u32 == status);
    // The caller may keep the text for ever.
    let detail =
        last.and_then(|fault| CString::new(fault.detail).ok()).map(|text| text.into_raw().cast_const());
    give_words(out, detail.or(fault::words(status).map(|(_, meaning)| meaning.as_ptr().cast())))
}

fn give_words(out: Out<*const c_char>, words: Option<*const c_char>) -> u32 {
    if give(out, words.unwrap_or(ptr::null())).is_ok() && words.is_some() {
        0
    } else {
        Code::INVALID_VALUE as u32
    }
}
