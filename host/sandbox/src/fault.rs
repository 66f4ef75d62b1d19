//! Says why a guest gave no answer, and whether the guest or the host is to blame.

use bytesize::ByteSize;
use tallyho_core::model::{ItemError, text};
use wasmtime::{Trap, WasmBacktrace};

use crate::console::Console;

/// Each reads as the end of a sentence that begins with the guest's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be loaded: {0}")]
    Unloadable(String),
    #[error("{0}")]
    Trap(String),
    #[error("ran out of memory: it asked for {}, over the limit of {}", ByteSize(*wanted), ByteSize(*limit))]
    Memory { wanted: u64, limit: u64 },
    #[error("gave a reply that is {0}")]
    Reply(String),
    /// A host function ended the call, as after a failed write or a device fault.
    #[error("was stopped: {0}")]
    Stopped(ItemError),
    #[error("could not be run, through no fault of its own: {0}")]
    Host(String),
}

impl Fault {
    /// The fault if the system refused the host something, such as address space under `ulimit -v`.
    pub(super) fn from_system(error: &wasmtime::Error) -> Option<Self> {
        let refused = error.is::<wasmtime::OutOfMemory>()
            || error.chain().any(|cause| cause.is::<std::io::Error>() || cause.is::<rustix::io::Errno>());
        refused.then(|| {
            Self::Host(format!("{}; is the machine short of memory, or is `ulimit -v` low?", brief(error)))
        })
    }

    /// Interprets the error of a call into a guest. `otherwise` is for one that no running code raised.
    pub(super) fn of(
        error: &wasmtime::Error,
        (console, transfer_limit): (&Console, usize),
        otherwise: fn(String) -> Self,
    ) -> Self {
        if let Some(fault) = error.downcast_ref::<Self>() {
            return fault.clone();
        }
        if let Some(error) = error.downcast_ref::<ItemError>() {
            return Self::Stopped(error.clone());
        }
        let cause = error.root_cause().to_string();
        // wasmtime has no public type for this error.
        if cause.contains("fuel allocated for hostcalls") {
            return Self::Reply(format!("too large: the limit is {}", ByteSize(transfer_limit as u64)));
        }
        let backtrace = error.downcast_ref::<WasmBacktrace>();
        let what = match (error.downcast_ref::<Trap>(), error.downcast_ref::<wasmtime_wasi::I32Exit>()) {
            (Some(trap), _) => describe(*trap, backtrace),
            (_, Some(exit)) => format!("exited with status {} instead of answering", exit.0),
            _ => match (Self::from_system(error), backtrace) {
                (Some(fault), _) => return fault,
                (None, Some(_)) => format!("trapped in a host call: {}", text::clip(&cause, 500)),
                (None, None) => return otherwise(text::clip(&cause, 500).into_owned()),
            },
        };
        Self::Trap(match console.tail() {
            tail if tail.is_empty() => what + &backtrace.map(calls).unwrap_or_default(),
            tail => format!("{what}; its log ends:\n{tail}"),
        })
    }
}

fn describe(trap: Trap, backtrace: Option<&WasmBacktrace>) -> String {
    let frames = backtrace.map_or(&[][..], WasmBacktrace::frames);
    let calls_of = |function| frames.iter().filter(|frame| frame.func_index() == function).count();
    let recursed = frames.iter().any(|frame| calls_of(frame.func_index()) > 2);
    match trap {
        Trap::StackOverflow => "trapped: stack overflow".into(),
        // Compiled languages keep a second stack at the start of memory, and overflow it by running off that end.
        Trap::MemoryOutOfBounds if recursed => "trapped: stack overflow".into(),
        Trap::MemoryOutOfBounds => {
            "trapped: out of bounds memory access, by a bad pointer or a full stack".into()
        }
        Trap::UnreachableCodeReached => "panicked or aborted (wasm `unreachable`)".into(),
        other => format!("trapped: {}", other.to_string().trim_start_matches("wasm trap: ")),
    }
}

/// The innermost functions that have names, less those of Rust's panic machinery.
fn calls(backtrace: &WasmBacktrace) -> String {
    let machinery = ["panicking", "rust_panic", "__rust", "rust_begin_unwind", "abort", "<wasm function"];
    // Only the printed form has demangled names. A frame reads `0: 0x1a2 - module!function`.
    let printed = backtrace.to_string();
    let mut names: Vec<&str> = printed.lines().filter_map(|line| Some(line.split_once('!')?.1)).collect();
    names.retain(|name| !machinery.iter().any(|part| name.contains(part)));
    names.dedup();
    let unhashed = names.iter().map(|name| {
        name.rsplit_once("::h").filter(|(_, hash)| hash.len() == 16).map_or(*name, |(path, _)| path)
    });
    unhashed.take(5).map(|name| format!("\n  in {}", text::clip(name, 200))).collect()
}

/// An error and its causes on one short line.
pub fn brief(error: &dyn std::fmt::Display) -> String {
    let line = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
    text::clip(&line, 400).into_owned()
}
