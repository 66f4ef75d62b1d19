//! Builds the emulator as a shared library, which the binary carries. Stable Cargo cannot depend on one.

use std::{env, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=emulator/src");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "emulator/src/lib.rs",
        "--edition=2024",
        "--crate-name=cuda",
        "--crate-type=cdylib",
        "--cap-lints=allow",
    ]);
    rustc.args(["--target", &variable("TARGET"), "--out-dir", &variable("OUT_DIR")]);
    rustc.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg("-Clink-arg=-Wl,-soname,libcuda.so.1");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        // Without it, each fused multiply-add of each thread would be a call.
        rustc.arg("-Ctarget-feature=+avx2,+fma");
    }
    assert!(rustc.status().is_ok_and(|status| status.success()), "the emulator does not build");
}
