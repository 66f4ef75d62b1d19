//! The few calls into cfitsio.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_int, c_long, c_void},
    ops::Range,
    ptr,
};

use fitsio_sys as cfitsio;

use crate::arrays::Cause;

/// cfitsio's handle on a file in memory, at its first extension.
pub struct Decoder {
    handle: *mut cfitsio::fitsfile,
    /// cfitsio keeps pointers to this address and length, so they must not move.
    place: Box<(*mut c_void, usize)>,
    _file: Vec<u8>,
}

impl Decoder {
    pub fn open(mut file: Vec<u8>) -> Result<Self, Cause> {
        let place = Box::new((file.as_mut_ptr().cast(), file.len()));
        let mut this = Self { handle: ptr::null_mut(), place, _file: file };
        let (name, mode, mut status) = (c"tiles".as_ptr(), cfitsio::READONLY as c_int, 0);
        let (address, length) = (&raw mut this.place.0, &raw mut this.place.1);
        // SAFETY: the memory, and the two values that describe it, live on the heap until the handle is closed.
        check(unsafe {
            cfitsio::ffomem(&mut this.handle, name, mode, address, length, 0, None, &mut status)
        })?;
        // SAFETY: the handle is open, and the HDU's type may be null.
        check(unsafe { cfitsio::ffmahd(this.handle, 2, ptr::null_mut(), &mut status) })?;
        Ok(this)
    }

    /// Replaces `values` with a section of the image, given slowest axis first.
    ///
    /// Blank pixels become `blank`. If that is 0, cfitsio does not look for them.
    pub fn read(
        &mut self,
        section: &[Range<u64>],
        mut blank: f64,
        values: &mut Vec<f64>,
    ) -> Result<(), Cause> {
        let mut axes = 0;
        // SAFETY: the handle is open.
        check(unsafe { cfitsio::ffgidm(self.handle, &mut axes, &mut 0) })?;
        if usize::try_from(axes) != Ok(section.len()) {
            return Err(Cause::Content("its header gives conflicting numbers of axes".to_owned()));
        }
        let length = section.iter().map(|range| (range.end - range.start) as usize).product();
        values.clear();
        values.try_reserve(length).map_err(|_| no_memory())?;
        values.resize(length, 0.0);

        let mut first: Vec<_> = section.iter().rev().map(|range| range.start as c_long + 1).collect();
        let mut last: Vec<_> = section.iter().rev().map(|range| range.end as c_long).collect();
        let mut stride: Vec<c_long> = vec![1; section.len()];
        // SAFETY: the three lists have one entry for each axis, and `values` holds the section as doubles.
        check(unsafe {
            cfitsio::ffgsv(
                self.handle,
                cfitsio::TDOUBLE as c_int,
                first.as_mut_ptr(),
                last.as_mut_ptr(),
                stride.as_mut_ptr(),
                (&raw mut blank).cast(),
                values.as_mut_ptr().cast(),
                &mut 0,
                &mut 0,
            )
        })
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the handle is open, and is not used again.
            unsafe { cfitsio::ffclos(self.handle, &mut 0) };
        }
    }
}

fn check(status: c_int) -> Result<(), Cause> {
    match status {
        0 => return Ok(()),
        // The Rice decoder's own code, for which cfitsio has no text.
        1 => return Err(Cause::Content("its compressed tiles are damaged".to_owned())),
        _ => {}
    }
    let mut text = [0_u8; cfitsio::FLEN_ERRMSG as usize];
    // SAFETY: cfitsio writes at most FLEN_STATUS bytes, which is less.
    unsafe { cfitsio::ffgerr(status, text.as_mut_ptr().cast()) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Err(Cause::Content(format!("its compressed tiles cannot be decoded: {text}")))
}

pub fn no_memory() -> Cause {
    Cause::Content("it is too large to decode in this machine's memory".to_owned())
}
