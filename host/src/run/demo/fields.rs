//! Makes star fields for the demo: pairs of images, with transients planted in the later of each.

use std::{
    f64::consts::TAU,
    fmt::Write,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use tallyho_compute::arrays::{Element, Format, NewArray, Values, Writer};

use super::sky::{Light, Night, SIDE, Spread, between};

const PAIRS: usize = 4;
const TRANSIENTS_PER_PAIR: usize = 5;

pub struct Demo {
    /// For the `subtract` workload.
    pub manifest: PathBuf,
    pub pairs: usize,
    pub transients: usize,
}

/// Writes the same images every time into `dir`, which is made if need be.
///
/// `transients.csv` there lists what was planted: `id`, `x`, `y` (pixels from 0) and `flux`.
pub fn write_star_fields(dir: &Path) -> Result<Demo> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let (mut pairs, mut planted) = (String::from("pairs:\n"), String::from("id,x,y,flux\n"));
    for number in 1..=PAIRS {
        let id = format!("field-{number}");
        let (reference, target) = (format!("{id}-reference.fits"), format!("{id}-target.fits"));
        let mut rng = Rng::with_seed(number as u64);
        for Light { x, y, flux, .. } in write_pair(&dir.join(&reference), &dir.join(&target), &mut rng)? {
            writeln!(planted, "{id},{x:.2},{y:.2},{flux:.0}")?;
        }
        writeln!(
            pairs,
            "  - id: {id}\n    reference: {reference}\n    target: {target}\n    variance: {target}"
        )?;
    }
    let (manifest, truth) = (dir.join("pairs.yaml"), dir.join("transients.csv"));
    for (path, text) in [(&manifest, pairs), (&truth, planted)] {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Demo { manifest, pairs: PAIRS, transients: PAIRS * TRANSIENTS_PER_PAIR })
}

/// A deep, sharp reference and a single exposure on a worse night. Returns the transients as that shows them.
fn write_pair(reference: &Path, target: &Path, rng: &mut Rng) -> Result<Vec<Light>> {
    let galaxies: Vec<_> = (0..10).map(|_| Light::galaxy(rng)).collect();
    let mut lights: Vec<_> = (0..rng.usize(200..500)).map(|_| Light::star(rng)).collect();
    lights.extend(&galaxies);
    let transients = transients(&galaxies, rng);

    let best =
        Night { seeing: Spread::default(), transparency: 1.0, sky: 100.0, offset: (0.0, 0.0), depth: 16.0 };
    let blur = between(rng, 1.4..1.9);
    let tonight = Night {
        seeing: Spread::ellipse(blur, blur * between(rng, 0.9..1.0), between(rng, 0.0..TAU)),
        transparency: between(rng, 0.7..1.0),
        sky: between(rng, 120.0..300.0),
        offset: (between(rng, -0.2..0.2), between(rng, -0.2..0.2)),
        depth: 1.0,
    };
    let header = header(between(rng, 0.0..360.0), between(rng, -60.0..20.0));
    write_fits(reference, &header, &[("IMAGE", &best.expose(&lights, rng).image)])?;
    let exposure = tonight.expose(lights.iter().chain(&transients), rng);
    write_fits(target, &header, &[("IMAGE", &exposure.image), ("VARIANCE", &exposure.variance)])?;

    let Night { offset: (dx, dy), transparency, .. } = tonight;
    let seen =
        |light: Light| Light { x: light.x + dx, y: light.y + dy, flux: light.flux * transparency, ..light };
    Ok(transients.into_iter().map(seen).collect())
}

/// Every other one lies in a galaxy, where only a subtraction shows it. No two are close enough to blend.
fn transients(galaxies: &[Light], rng: &mut Rng) -> Vec<Light> {
    let mut planted: Vec<Light> = Vec::new();
    while planted.len() < TRANSIENTS_PER_PAIR {
        let flux = between(rng, 3000.0..7000.0);
        let mut light = Light::point(rng, 24.0, flux);
        if planted.len().is_multiple_of(2) {
            let galaxy = galaxies[rng.usize(..galaxies.len())];
            (light.x, light.y) = (galaxy.x + between(rng, -3.0..3.0), galaxy.y + between(rng, -3.0..3.0));
        }
        if planted.iter().all(|other| (other.x - light.x).hypot(other.y - light.y) > 30.0) {
            planted.push(light);
        }
    }
    planted
}

/// A tangent-plane WCS with north up, east left and pixels of 0.26″, centred on this place in degrees.
fn header(right_ascension: f64, declination: f64) -> Vec<String> {
    let (centre, scale) = ((SIDE as f64 + 1.0) / 2.0, 0.26 / 3600.0);
    let texts = [("CTYPE1", "RA---TAN"), ("CTYPE2", "DEC--TAN"), ("RADESYS", "ICRS"), ("BUNIT", "electron")];
    let numbers = [
        ("CRVAL1", right_ascension),
        ("CRVAL2", declination),
        ("CRPIX1", centre),
        ("CRPIX2", centre),
        ("CD1_1", -scale),
        ("CD2_2", scale),
    ];
    let texts = texts.map(|(key, value)| format!("{key:8}= '{value:8}'"));
    let numbers = numbers.map(|(key, value)| format!("{key:8}= {value:20.12}"));
    [&texts[..], &numbers, &["COMMENT Simulated by tallyho demo".to_owned()]].concat()
}

fn write_fits(path: &Path, header: &[String], planes: &[(&str, &[f64])]) -> Result<()> {
    let write = || {
        let mut writer = Writer::new(File::create(path)?, Format::Fits);
        for &(name, values) in planes {
            let shape = &[SIDE as u64; 2];
            writer.push(NewArray {
                name,
                shape,
                element: Element::F32,
                values: Values::F64(values),
                header,
            })?;
        }
        writer.finish()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
