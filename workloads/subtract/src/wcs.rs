//! From pixels to the sky.

use fitsy::wcs::{CelestialFrame, Wcs};
use tallyho_sdk::arrays::Header;

use crate::math::Point;

/// The rotation from galactic coordinates to ICRS.
const FROM_GALACTIC: [[f64; 3]; 3] = [
    [-0.054_875_657_7, 0.494_109_437_2, -0.867_666_137_6],
    [-0.873_437_052_0, -0.444_829_721_2, -0.198_076_337_3],
    [-0.483_835_073_6, 0.746_982_184_0, 0.455_983_813_7],
];

pub struct Coordinates(Wcs);

impl Coordinates {
    /// None for a header that does not place its pixels on the sky. The error says why one that tries to is of no use.
    pub fn of(header: &Header) -> Result<Option<Self>, String> {
        let is_celestial = |kind: String| {
            ["RA-", "DEC-"].iter().any(|start| kind.starts_with(start))
                || kind.contains("LON-")
                || kind.contains("LAT-")
        };
        if !header.text("CTYPE1").is_some_and(is_celestial) && header.text("AMDX1").is_none() {
            return Ok(None);
        }
        let mut cards = vec!["SIMPLE  = T".to_owned(), "BITPIX  = 8".into(), "NAXIS   = 2".into()];
        cards.extend(["NAXIS1  = 1".into(), "NAXIS2  = 1".into()]);
        cards.extend(spelled_out(header));
        let wcs = header.wcs();
        cards.extend(
            wcs.cards()
                .iter()
                .filter(|card| !card.starts_with("CTYPE1 ") && !card.starts_with("CTYPE2 "))
                .cloned(),
        );
        cards.push("END".into());
        let mut bytes: Vec<u8> = cards.iter().flat_map(|card| format!("{card:80}").into_bytes()).collect();
        bytes.resize(bytes.len().next_multiple_of(2880), b' ');
        let parsed =
            fitsy::Header::parse_with(&bytes, 0, true).and_then(|(header, _)| Wcs::from_header(&header, ' '));
        let wcs = parsed.map_err(|error| error.to_string())?.ok_or("it has no axes")?;
        match wcs.celestial.as_ref().map(|block| block.pair.frame) {
            Some(CelestialFrame::Equatorial | CelestialFrame::Galactic) => Ok(Some(Self(wcs))),
            _ => Err("it is neither equatorial nor galactic".into()),
        }
    }

    /// Right ascension and declination, in degrees.
    pub fn at(&self, place: Point) -> Option<[f64; 2]> {
        let (pair, mut pixel) = (&self.0.celestial.as_ref()?.pair, vec![place.x, place.y]);
        pixel.resize(self.0.naxis(), 0.0);
        let world = self.0.pixel_to_world(&pixel).ok()?;
        let mut angles = [world[pair.lon], world[pair.lat]];
        if pair.frame == CelestialFrame::Galactic {
            let galactic = direction(angles);
            let [x, y, z] =
                FROM_GALACTIC.map(|row| row.iter().zip(galactic).map(|(a, b)| a * b).sum::<f64>());
            angles = [y.atan2(x).to_degrees(), z.atan2(x.hypot(y)).to_degrees()];
        }
        Some([angles[0].rem_euclid(360.0), angles[1]])
            .filter(|angles| angles.iter().all(|angle| angle.is_finite()))
    }

    /// How far from here `other` puts the same pixel, in degrees and in pixels.
    pub fn offset(&self, other: &Self, place: Point) -> Option<(f64, f64)> {
        let (here, next) = (self.at(place)?, self.at(place + Point { x: 1.0, y: 0.0 })?);
        let degrees = separation(here, other.at(place)?);
        Some((degrees, degrees / separation(here, next))).filter(|(_, pixels)| pixels.is_finite())
    }
}

/// The two `CTYPE` cards. Common tools write a distortion's coefficients and leave its name out of these.
fn spelled_out(header: &Header) -> Vec<String> {
    let has_polynomial = (5..40).any(|term| header.number(&format!("PV1_{term}")).is_some());
    let card = |key: &str| {
        let kind = header.text(key)?;
        let kind = match kind.strip_suffix("TAN") {
            Some(axis) if has_polynomial => format!("{axis}TPV"),
            _ if kind.len() == 8 && !kind.ends_with("TPV") && header.number("A_ORDER").is_some() => {
                kind + "-SIP"
            }
            _ => kind,
        };
        Some(format!("{key:8}= '{kind}'"))
    };
    ["CTYPE1", "CTYPE2"].into_iter().filter_map(card).collect()
}

fn direction(angles: [f64; 2]) -> [f64; 3] {
    let [longitude, latitude] = angles.map(f64::to_radians);
    [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()]
}

/// In degrees.
fn separation(a: [f64; 2], b: [f64; 2]) -> f64 {
    let chord = direction(a).iter().zip(direction(b)).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt();
    2.0 * (chord / 2.0).min(1.0).asin().to_degrees()
}
