//! What is written can be read back, whole or in part. `tests/e2e/arrays` compares with NumPy and astropy.

use std::{fs, io, path::PathBuf};

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

fn numbers<'a>(shape: &'a [u64], element: Element, values: &'a [f64]) -> NewArray<'a> {
    NewArray { name: "data", shape, element, values: Values::F64(values), header: &[] }
}

fn encode(format: Format, arrays: &[NewArray]) -> Result<Vec<u8>, WriteError> {
    let mut bytes = io::Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut bytes, format);
    arrays.iter().try_for_each(|array| writer.push(*array))?;
    writer.finish()?;
    Ok(bytes.into_inner())
}

fn saved(bytes: &[u8]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

fn opened(bytes: &[u8]) -> Result<ArrayFile, ReadError> {
    let (_folder, path) = saved(bytes);
    ArrayFile::open(&path)
}

fn first_values(bytes: &[u8]) -> Result<Vec<f64>, ReadError> {
    let file = opened(bytes)?;
    let (_, array) = file.array(Selector::First)?;
    array.read(array.all())
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    io::copy(&mut flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()), &mut packed).unwrap();
    packed
}

fn formats() -> impl Strategy<Value = Format> {
    prop::sample::select(&[Format::Fits, Format::Npy, Format::Npz][..])
}

fn ramp(length: u64) -> Vec<f64> {
    (0..length).map(|index| (index % 101) as f64).collect()
}

proptest! {
    #![proptest_config(crate::seeded_cases(128))]

    #[test]
    fn any_range_reads_back_as_written(
        format in formats(),
        element in {
            use Element::*;
            prop::sample::select(&[I8, I16, I32, I64, U8, U16, U32, U64, F32, F64][..])
        },
        shape in prop::collection::vec(1_u64..7, 1..4),
        ends: [prop::sample::Index; 2],
        gzip: bool,
    ) {
        let values = ramp(shape.iter().product());
        let bytes = encode(format, &[numbers(&shape, element, &values)]).unwrap();
        let (_folder, path) = saved(&if gzip && format != Format::Npz { gzipped(&bytes) } else { bytes });
        let file = ArrayFile::open(&path).unwrap();
        let (_, array) = file.array(Selector::First).unwrap();
        prop_assert_eq!((array.shape(), array.element()), (&shape[..], element));
        let [a, b] = ends.map(|end| end.index(values.len() + 1));
        let read: Vec<f64> = array.read(a.min(b) as u64..a.max(b) as u64).unwrap();
        prop_assert_eq!(&read[..], &values[a.min(b)..a.max(b)]);
    }

    #[test]
    fn a_cut_file_is_refused_or_still_whole(format in formats(), gzip: bool, cut: prop::sample::Index) {
        let values = ramp(600);
        let mut bytes = encode(format, &[numbers(&[20, 30], Element::F64, &values)]).unwrap();
        if gzip && format != Format::Npz {
            bytes = gzipped(&bytes);
        }
        // A FITS file that lacks only padding has all of its values.
        if let Ok(read) = first_values(&bytes[..cut.index(bytes.len())]) {
            prop_assert_eq!((format, read), (Format::Fits, values));
        }
    }

    #[test]
    fn a_changed_header_never_panics(format in formats(), at in 0_usize..480, byte in 32_u8..127) {
        let mut bytes = encode(format, &[numbers(&[20, 30], Element::I16, &ramp(600))]).unwrap();
        bytes[at] = byte;
        prop_assert!(first_values(&bytes).map_or(true, |values| values.len() <= bytes.len()));
    }
}

#[test]
fn a_window_is_cut_from_the_right_place() {
    let (_folder, path) = saved(&encode(Format::Fits, &[numbers(&[4, 5], Element::F32, &ramp(20))]).unwrap());
    let file = ArrayFile::open(&path).unwrap();
    let (_, image) = file.image(Selector::First).unwrap();
    let window = Window { width: 5, rows: 1..3, columns: 2..5 };
    assert_eq!(image.check_window(&window).unwrap(), [2, 3]);
    let mut out = [0_i64; 6];
    image.read_window(&window, &mut out).unwrap();
    assert_eq!(out, [7, 8, 9, 12, 13, 14]);
    let outside = image.check_window(&Window { rows: 3..5, ..window }).unwrap_err();
    assert!(outside.to_string().contains("not inside its 4 × 5"), "{outside}");
}

#[test]
fn statistics_keep_their_precision_on_a_high_level() {
    let mut values: Vec<f64> =
        (0..40_000).map(|index| 1e12 + if index < 20_000 { -2.0 } else { 2.0 }).collect();
    values.extend([f64::NAN, f64::INFINITY, f64::NAN]);
    let file = opened(&encode(Format::Npy, &[numbers(&[40_003], Element::F64, &values)]).unwrap()).unwrap();
    let (_, array) = file.array(Selector::First).unwrap();
    let found = array.statistics().unwrap();
    assert_eq!((found.finite, found.nan, found.infinite), (40_000, 2, 1));
    assert_eq!((found.min, found.max), (1e12 - 2.0, 1e12 + 2.0));
    assert!((found.mean - 1e12).abs() < 1e-3 && (found.std - 2.0).abs() < 1e-3, "{found:?}");
    assert_eq!(array.quantiles(&[0.0, 0.5]).unwrap(), [1e12 - 2.0, 1e12]);
}

#[test]
fn a_full_disk_stays_an_io_error() {
    for format in [Format::Fits, Format::Npy, Format::Npz] {
        let mut writer = Writer::new(fs::File::create("/dev/full").unwrap(), format);
        let written = writer.push(numbers(&[3], Element::F32, &ramp(3))).and_then(|()| writer.finish());
        let full =
            matches!(&written, Err(WriteError::Io(error)) if error.kind() == io::ErrorKind::StorageFull);
        assert!(full, "{format:?}: {written:?}");
    }
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let (values, texts) = (ramp(6), ["a".to_owned()]);
    let good = numbers(&[2, 3], Element::F64, &values);
    let text = NewArray { shape: &[1], element: Element::Text, values: Values::Texts(&texts), ..good };
    for (format, arrays, why) in [
        (Format::Npy, &[good, good][..], "holds one array"),
        (Format::Npz, &[NewArray { name: "", ..good }], "needs a name"),
        (Format::Fits, &[NewArray { shape: &[2, 2], ..good }], "6 values do not make 2 × 2"),
        (Format::Fits, &[text], "cannot hold str"),
        (Format::Fits, &[], "at least one array"),
    ] {
        let refused = encode(format, arrays);
        assert!(
            matches!(&refused, Err(WriteError::Invalid(message)) if message.contains(why)),
            "{refused:?}"
        );
    }
}

#[test]
fn a_file_that_changed_is_opened_afresh() {
    let (_folder, path) = saved(&encode(Format::Npy, &[numbers(&[2], Element::F64, &ramp(2))]).unwrap());
    let mut recent = RecentFiles::default();
    let before = recent.open(&path).unwrap();
    assert!(std::sync::Arc::ptr_eq(&before, &recent.open(&path).unwrap()));
    fs::write(&path, encode(Format::Npy, &[numbers(&[3], Element::F64, &ramp(3))]).unwrap()).unwrap();
    assert_eq!(recent.open(&path).unwrap().array(Selector::First).unwrap().1.shape(), [3]);
}
