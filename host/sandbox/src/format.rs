//! Tells what a file is and which interfaces it was built for, so that a refusal can name the fix.

use std::borrow::Cow;

use tallyho_core::model::{VERSION, text};
use wasmparser::{Parser, Payload};

use crate::{Fault, fault::brief};

pub const VALIDATOR: &str = "tallyho:checks/validator@1.1.0";
pub const WORKLOAD: &str = "tallyho:workload/workload@0.1.1";

/// False only for a guest that has no `run-validator`, so that it need not be loaded to find that out.
pub fn may_judge_runs(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, b"tallyho:checks/run-validator@").is_some()
}

/// The packages that the host links, each with how its compatible versions begin and the version that it has.
const PACKAGES: [(&str, &str, &str); 8] = [
    ("tallyho:checks", "1.", "1.1.0"),
    ("tallyho:workload", "0.1.", "0.1.1"),
    ("wasi:cli", "0.2.", "0.2"),
    ("wasi:clocks", "0.2.", "0.2"),
    ("wasi:filesystem", "0.2.", "0.2"),
    ("wasi:io", "0.2.", "0.2"),
    ("wasi:random", "0.2.", "0.2"),
    ("wasi:sockets", "0.2.", "0.2"),
];

const REBUILD: &str = "rebuild it against this release's WIT or SDK (`tallyho build` does)";

/// The component in `bytes`. A core module that carries its component type is wrapped as one.
pub fn component(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Fault> {
    if !bytes.starts_with(b"\0asm") {
        let found = match String::from_utf8_lossy(&bytes[..bytes.len().min(24)]) {
            start if start.is_empty() => "it is empty".into(),
            start => format!("it begins with {start:?}"),
        };
        return Err(Fault::Unloadable(format!(
            "it is not a WebAssembly binary: {found}; give the built .wasm file"
        )));
    }
    let mut has_type = false;
    for payload in Parser::new(0).parse_all(bytes) {
        match payload {
            Ok(Payload::CustomSection(section)) => has_type |= section.name().starts_with("component-type"),
            Ok(_) => {}
            Err(error) => {
                let (cause, size) = (brief(&error), bytes.len());
                return Err(Fault::Unloadable(format!(
                    "the file of {size} bytes is truncated or damaged: {cause}; copy or build it again"
                )));
            }
        }
    }
    if Parser::is_component(bytes) {
        return Ok(bytes.into());
    }
    if !has_type {
        return Err(Fault::Unloadable(format!(
            "it is a core module that carries no component type, so it does not export {VALIDATOR}; \
             build it with the SDK or with wit-bindgen, and do not strip its custom sections"
        )));
    }
    let encoder = wit_component::ComponentEncoder::default().validate(true).module(bytes);
    encoder
        .and_then(|mut encoder| encoder.encode())
        .map(Cow::from)
        .map_err(|error| unwrappable(&brief(&error)))
}

fn unwrappable(cause: &str) -> Fault {
    Fault::Unloadable(if cause.contains("wasi_snapshot_preview1") {
        "it imports WASI 0.1 (wasi_snapshot_preview1), and the sandbox has WASI 0.2; \
         build it for wasm32-unknown-unknown or wasm32-wasip2"
            .into()
    } else if cause.contains("__wbindgen") {
        "it imports JavaScript through wasm-bindgen, which the sandbox lacks; \
         turn off the `js` or `wasmbind` feature of the dependency that asks for it"
            .into()
    } else {
        format!("it is damaged, or imports what its component type does not name: {cause}")
    })
}

/// Refuses a component that names an interface which the host does not have, or not in that version.
pub fn check_interfaces(imports: &[String], exports: &[String]) -> Result<(), Fault> {
    let ours = exports.iter().filter(|name| name.starts_with("tallyho:"));
    for name in ours.chain(imports) {
        let (interface, found) = name.split_once('@').unwrap_or((name, ""));
        let package = interface.split('/').next().unwrap_or(interface);
        let name = text::clip(name, 200);
        match PACKAGES.iter().find(|(known, ..)| *known == package) {
            Some((_, compatible, _)) if found.starts_with(compatible) => {}
            Some((.., supported)) => {
                return Err(Fault::Unloadable(format!(
                    "it was built for {name}, and tallyho {VERSION} supports {package}@{supported}; \
                     {REBUILD}, or use the release of tallyho that it was built for"
                )));
            }
            None if imports.iter().any(|import| import.starts_with(interface)) => {
                return Err(Fault::Unloadable(format!(
                    "it imports {name}, which the sandbox lacks; a guest may import only tallyho's interfaces \
                     and WASI 0.2 without HTTP, so remove what needs it"
                )));
            }
            None => {}
        }
    }
    Ok(())
}

pub fn missing_export(wanted: &str, exports: &[String]) -> Fault {
    let found = if exports.is_empty() { "nothing".into() } else { exports.join(", ") };
    let advice = match wanted {
        WORKLOAD if found.contains("tallyho:checks/validator@") => {
            "it is a validator, so give it to --validator"
        }
        VALIDATOR if found.contains("tallyho:workload/workload@") => {
            "it is a workload, so give it to `tallyho run`"
        }
        _ if exports.is_empty() => {
            "end src/lib.rs in tallyho_sdk::export_validator!(…) or export_workload!(…)"
        }
        _ => REBUILD,
    };
    Fault::Unloadable(format!("it must export {wanted}, and exports {}; {advice}", text::clip(&found, 300)))
}

/// For an interface of the right name and version whose functions are not the host's.
pub fn mismatch(cause: &dyn std::fmt::Display) -> Fault {
    Fault::Unloadable(format!(
        "its interfaces differ from those of tallyho {VERSION} ({}); {REBUILD}",
        brief(cause)
    ))
}
