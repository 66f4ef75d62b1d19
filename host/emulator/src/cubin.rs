//! Checks a cubin as a driver would, and takes the PTX that NVRTC leaves in it beside the line numbers.
//!
//! That is what runs: the machine code itself is not emulated.

use crate::fault::{Code, Result};

pub const MAGIC: &[u8] = b"\x7fELF";
/// The bytes of the file's header, and of each section's.
pub const HEADER: usize = 64;
const EM_CUDA: usize = 190;

pub struct Cubin {
    pub ptx: String,
    /// Those that have machine code.
    pub functions: Vec<String>,
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at + width)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// How far the file with this `header` reaches, as far as its sections go.
pub fn length(header: &[u8]) -> usize {
    number(header, 40, 8).unwrap_or(0) + HEADER * number(header, 60, 2).unwrap_or(0)
}

pub fn read(image: &[u8]) -> Result<Cubin> {
    let sections = sections(image).filter(|_| number(image, 18, 2) == Some(EM_CUDA));
    let sections = sections.ok_or_else(|| Code::INVALID_IMAGE.because("this is no whole cubin"))?;
    // Its place in the flags moved with version 8 of the format.
    let architecture = image[if image[8] < 8 { 48 } else { 49 }];
    if architecture != 80 {
        return Err(Code::NO_BINARY_FOR_GPU.because(format!("the cubin is for sm_{architecture}, not sm_80")));
    }
    let Some((_, ptx)) = sections.iter().find(|(name, _)| name.starts_with(".nv_debug_ptx_txt")) else {
        return Err(
            Code::NOT_SUPPORTED.because("only a cubin that was compiled with line numbers is emulated")
        );
    };
    let functions =
        sections.iter().filter_map(|(name, _)| name.strip_prefix(".text.")).map(String::from).collect();
    Ok(Cubin { ptx: String::from_utf8_lossy(ptx).replace('\0', "\n"), functions })
}

/// Each with its name. Those that take no room in the file are empty.
fn sections(image: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let headers = image.get(number(image, 40, 8)?..)?.as_chunks::<HEADER>().0;
    let content = |header: &[u8]| image.get(number(header, 24, 8)?..)?.get(..number(header, 32, 8)?);
    let names = content(headers.get(number(image, 62, 2)?)?)?;
    let section = |header: &[u8; HEADER]| {
        let name = std::ffi::CStr::from_bytes_until_nul(names.get(number(header, 0, 4)?..)?).ok()?;
        Some((name.to_str().ok()?, content(header).unwrap_or_default()))
    };
    headers.iter().map(section).collect()
}
