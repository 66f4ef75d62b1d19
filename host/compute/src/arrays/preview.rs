//! Pictures for people to look at.

use std::io::Write;

use png::ColorType;

use super::WriteError;

/// Writes a PNG, top row first. A pixel has 1 (grey), 3 (RGB) or 4 (RGBA) bytes.
pub fn write_png(mut out: impl Write, rows: u32, columns: u32, pixels: &[u8]) -> Result<(), WriteError> {
    let area = u64::from(rows) * u64::from(columns);
    let fits = |colour: &ColorType| area.checked_mul(colour.samples() as u64) == Some(pixels.len() as u64);
    let Some(colour) = [ColorType::Grayscale, ColorType::Rgb, ColorType::Rgba].into_iter().find(fits) else {
        let given = pixels.len();
        return Err(WriteError::Invalid(format!("{given} bytes do not make {rows} × {columns} pixels")));
    };
    // Encoded in memory, so that an error from the encoder is never one from the disk.
    let mut png = Vec::new();
    let mut encoder = png::Encoder::new(&mut png, columns, rows);
    encoder.set_color(colour);
    encoder.set_compression(png::Compression::Balanced);
    // Filters predict a pixel from its neighbours, which only makes noise harder to compress.
    encoder.set_filter(png::Filter::NoFilter);
    let encoded = encoder.write_header().and_then(|mut writer| writer.write_image_data(pixels));
    encoded.map_err(|error| WriteError::Invalid(error.to_string()))?;
    Ok(out.write_all(&png)?)
}
