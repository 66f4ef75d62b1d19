//! Writes the item's output files or, in a finalizer, the run's results.
//!
//! A name is a relative path such as `plots/fit.csv`. The files appear in `outputs/ID/` only if the item
//! succeeds. A bad name or a failed write ends the item as `bad-output`, so there is no error to handle.
//!
//! ```
//! use tallyho_sdk::outputs;
//!
//! fn save(fluxes: &[f64]) {
//!     outputs::write("fluxes.csv", "flux\n");
//!     outputs::append("fluxes.csv", fluxes.iter().map(|flux| format!("{flux}\n")).collect::<String>());
//! }
//! ```

use crate::{SANDBOXED, bindings::tallyho::workload::outputs};

/// Creates or replaces a file.
pub fn write(name: &str, content: impl AsRef<[u8]>) {
    require_host(name);
    outputs::write(name, content.as_ref());
}

/// Adds to the end of a file, which is created if need be. Each call opens the file, so pass large pieces.
pub fn append(name: &str, content: impl AsRef<[u8]>) {
    require_host(name);
    outputs::append(name, content.as_ref());
}

/// Text as one CSV cell, with an apostrophe before what a spreadsheet would take for a formula.
pub fn csv_cell(text: &str) -> String {
    let signed = text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = if signed && !text.parse().is_ok_and(f64::is_finite) { "'" } else { "" };
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

fn require_host(name: &str) {
    if !SANDBOXED {
        panic!("writing {name} needs the host; run this with `tallyho test`");
    }
}
