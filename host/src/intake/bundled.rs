//! The files that come inside the binary. `host/bundled/build` makes the workloads.

use include_dir::{Dir, include_dir};

/// `guest-sdk/`, with the WIT in `wit/`. Its manifest is `Cargo.toml.in`, as cargo must not take it for a package.
pub static SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/bundled/sdk");

/// The validator behind `--rule` and `--rules`.
pub const RULES: &[u8] = include_bytes!("../../bundled/workloads/rules.wasm");

macro_rules! workloads {
    ($($name:literal,)*) => {
        &[$(($name, include_bytes!(concat!("../../bundled/workloads/", $name, ".wasm")))),*]
    };
}

#[rustfmt::skip]
const WORKLOADS: &[(&str, &[u8])] = workloads![
    "dipoles",
    "minimal",
    "neighbours",
    "subtract",
];

/// The bundled workload of this name.
pub fn get(name: &str) -> Option<&'static [u8]> {
    WORKLOADS.iter().find(|(known, _)| *known == name).map(|(_, bytes)| *bytes)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|(name, _)| *name)
}
