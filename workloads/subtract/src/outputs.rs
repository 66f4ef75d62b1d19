//! The images that are written for a pair.

use tallyho_sdk::{
    arrays::{self, Element, Header, NewArray},
    compute::{Buffer, Formula},
};

use crate::{
    frame::{Frame, presence},
    options::{Format, Options, OutputPlane},
    subtraction::{Difference, Planes},
};

pub const KERNEL: &str = "kernel.npy";
/// Cards that would be false of a residual. The last point to tables in other HDUs of the target's file.
const NOT_KEPT: [&str; 11] = [
    "DATAMIN",
    "DATAMAX",
    "NEXTEND",
    "MP_",
    "HIERARCH MP_",
    "CPDIS",
    "CPERR",
    "DP1",
    "DP2",
    "D2IM",
    "AXISCORR",
];

/// Single precision, unless the pixels' units put their variance beyond its range.
pub fn noise_element(frames: &[Frame; 2]) -> Element {
    if (1e-12..1e12).contains(&frames[1].sky.sigma) { Element::Float32 } else { Element::Float64 }
}

/// `header` is the target's.
pub fn write(
    frames: &[Frame; 2],
    difference: &Difference,
    variance: &Buffer,
    planes: &Planes,
    header: &Header,
    options: &Options,
) {
    // Whichever image it was applied to, its sum is the flux ratio.
    let ([reference, target], kernel) = (difference.factors(), difference.central_kernel());
    let scale = if reference == kernel.sum() { 1.0 } else { reference / target / kernel.sum() };
    NewArray::floats(&kernel.shape(), kernel.map(|tap| scale * tap).values).write(KERNEL);

    let is_kept = |card: &&String| !NOT_KEPT.iter().any(|start| card.starts_with(start));
    let (header, wcs) =
        (Header::from(Vec::from_iter(header.cards().iter().filter(is_kept).cloned())), header.wcs());
    for (plane, image) in planes {
        let element = if *plane == OutputPlane::FitMask { Element::Boolean } else { Element::Float64 };
        NewArray::from(image).stored_as(element).header(&wcs).write(&options.file_name(*plane));
    }
    if !options.planes.contains(&OutputPlane::Residual) {
        return;
    }
    let (mask, name) = (mask(frames, &difference.residual), options.file_name(OutputPlane::Residual));
    let bits =
        ["HIERARCH MP_REFERENCE = 0", "HIERARCH MP_TARGET = 1", "HIERARCH MP_NO_DATA = 2"].map(String::from);
    let residual = NewArray::from(&difference.residual).named("SCI").header(&header);
    let variance = NewArray::from(variance).stored_as(noise_element(frames)).named("VARIANCE").header(&wcs);
    let mask = NewArray::from(&mask).named("MASK").header(&[wcs.cards(), &bits].concat().into());
    match options.output_format {
        Format::Fits => arrays::write(&name, [residual, variance, mask]),
        Format::Npy => {
            residual.write(&name);
            variance.write("variance.npy");
            mask.write("mask.npy");
        }
    }
}

/// 1 where the reference is bad, plus 2 where the target is, plus 4 where there is no residual.
fn mask([reference, target]: &[Frame; 2], residual: &Buffer) -> Buffer<u8> {
    let mut formula = Formula::new(residual.shape());
    let (reference, target, residual) =
        (formula.read(&reference.bad), formula.read(&target.bad), formula.read(residual));
    let valid = presence(&mut formula, residual);
    let bits = formula.sum([(1.0, vec![reference]), (2.0, vec![target]), (4.0, vec![]), (-4.0, vec![valid])]);
    formula.to_buffer(bits)
}
