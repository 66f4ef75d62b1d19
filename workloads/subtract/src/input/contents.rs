//! What each image in a file is, by its name, and which images belong together.

use tallyho_sdk::{
    File, Result,
    arrays::{Array, Header},
};

use super::Noise;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Science,
    Noise(Noise),
    Mask,
    /// Something known that is none of these, such as an exposure map.
    Auxiliary,
    Unknown,
}

/// The first kind with a word of the name wins, so `VAR_POISSON`, a part of a variance, is not taken for all of it.
const WORDS: [(Kind, &str); 7] = [
    (
        Kind::Auxiliary,
        "POISSON RNOISE FLAT BKG BACKGROUND SKY PSF CON CTX CONTEXT AREA SAMP TIME EXPTIME EXPMAP EXPOSURE COV \
         COVERAGE NUSED SEG SEGMENTATION WCSDVARR ARR",
    ),
    (Kind::Mask, "MASK MSK DQ DQMASK BPM BADPIX FLAG FLAGS QUALITY"),
    (Kind::Noise(Noise::InverseVariance), "IVAR INVVAR IVARIANCE INVERSEVARIANCE INV INVERSE IVM"),
    (Kind::Noise(Noise::Variance), "VAR VARIANCE VARIANCEUNCERTAINTY STAT"),
    (Kind::Noise(Noise::Weight), "WHT WEIGHT WEIGHTS WGT WT WTMAP"),
    (
        Kind::Noise(Noise::Error),
        "ERR ERRS ERROR ERRORS SIGMA RMS UNC UNCERT UNCERTAINTY STD STDDEV STDDEVUNCERTAINTY NOISE",
    ),
    (Kind::Science, "SCI SCIENCE IMAGE IMG DATA FLUX"),
];

#[derive(Clone)]
pub struct Image {
    pub array: Array,
    pub header: Header,
    pub name: String,
    pub kind: Kind,
    /// What is left of the name without the word for its kind, and its `EXTVER`: the same for all planes of a CCD.
    ccd: (String, i64),
}

impl Image {
    fn new(array: Array, name: &str) -> Result<Self> {
        let (header, name) = (array.header()?, name.trim().to_uppercase());
        let (named, rest) = read_name(&name);
        // These cards are more exact than a name: astropy calls every kind of noise UNCERT.
        let cards = ["UTYPE", "EXTTYPE", "PRODTYPE"].into_iter().filter_map(|key| header.text(key));
        let mut stated = cards.map(|value| read_name(&value.to_uppercase()).0);
        let kind = stated.find(|kind| matches!(kind, Kind::Noise(_) | Kind::Mask)).unwrap_or(named);
        let version = header.number("EXTVER").map_or(1, |version| version as i64);
        Ok(Self { array, header, name, kind, ccd: (rest, version) })
    }

    /// "HDU 2 (VAR)".
    pub fn label(&self) -> String {
        match (self.array.part(), self.name.as_str()) {
            (part, "") => format!("HDU {part}"),
            (part, name) => format!("HDU {part} ({name})"),
        }
    }

    /// A short name that none of its `siblings` has.
    pub fn suffix(&self, siblings: &[Self]) -> String {
        let versioned = |image: &Self| format!("{}{}", image.name, image.ccd.1);
        let all_differ = |name: &dyn Fn(&Self) -> String| {
            siblings
                .iter()
                .all(|a| !a.name.is_empty() && siblings.iter().filter(|b| name(a) == name(b)).count() == 1)
        };
        if all_differ(&|image| image.name.clone()) {
            self.name.clone()
        } else if all_differ(&versioned) {
            versioned(self)
        } else {
            format!("hdu{}", self.array.part())
        }
    }
}

/// The kind that a name in capitals stands for, and its other words.
pub(super) fn read_name(name: &str) -> (Kind, String) {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_alphabetic() == b.is_ascii_alphabetic());
    let words: Vec<&[u8]> = runs.collect();
    let listed = |list: &str, word: &[u8]| list.split(' ').any(|known| known.as_bytes() == word);
    let kind = WORDS.iter().find(|(_, list)| words.iter().any(|word| listed(list, word)));
    let rest = words.iter().filter(|word| !WORDS.iter().any(|(_, list)| listed(list, word)));
    let rest = rest.flat_map(|word| word.iter()).filter(|byte| byte.is_ascii_alphanumeric());
    (kind.map_or(Kind::Unknown, |(kind, _)| *kind), rest.map(|&byte| char::from(byte)).collect())
}

/// The 2-D images of a file, of which there is at least one.
pub struct Contents(pub Vec<Image>);

impl Contents {
    pub fn of(file: &File) -> Result<Self> {
        let mut images = Vec::new();
        for (index, part) in (0..).zip(file.parts()?) {
            if part.array.is_some()
                && let Ok(array) = file.image(Some(&index.into()))
            {
                images.push(Image::new(array, &part.name)?);
            }
        }
        if images.is_empty() {
            // The host's error says what the file does hold.
            images.push(Image::new(file.image(None)?, "")?);
        }
        Ok(Self(images))
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<Image> {
        self.0.iter().filter(|image| image.kind == kind).cloned().collect()
    }

    /// The images of the sky: one for each CCD.
    pub fn science(&self) -> Vec<Image> {
        let named = self.of_kind(Kind::Science);
        if !named.is_empty() {
            return named;
        }
        let mut others = self.of_kind(Kind::Unknown);
        if others.is_empty() {
            others = self.of_kind(Kind::Auxiliary);
        }
        // Thumbnails are no CCDs. Nor is what stands behind a primary image, unless it is numbered or has no name.
        let largest = others.iter().map(|image| image.array.count()).max().unwrap_or(0);
        let has_primary = others.iter().any(|image| image.name == "PRIMARY");
        let like_a_ccd =
            |name: &str| matches!(name, "" | "PRIMARY") || name.contains(|c: char| c.is_ascii_digit());
        others
            .retain(|image| 4 * image.array.count() >= largest && (!has_primary || like_a_ccd(&image.name)));
        others
    }

    /// Whether images without a name follow a primary one. They may be further CCDs as well as its noise or mask.
    pub fn is_ambiguous(images: &[Image]) -> bool {
        matches!(images, [first, second, ..] if first.name == "PRIMARY" && second.name.is_empty())
    }

    pub fn labels(images: &[Image]) -> String {
        let shown = images.iter().take(6).map(Image::label).collect::<Vec<_>>().join(", ");
        if images.len() > 6 { format!("{shown} and {} more", images.len() - 6) } else { shown }
    }
}

pub enum Partner {
    Found(Box<Image>),
    Absent,
    Ambiguous,
}

/// Which of `candidates` belongs to `own`, one of the CCDs `siblings`: by name and `EXTVER`, or else by order.
pub fn partner(own: &Image, siblings: &[Image], candidates: &[Image]) -> Partner {
    let by_name = |image: &Image| {
        let unique = siblings.iter().filter(|sibling| sibling.ccd == image.ccd).count() <= 1;
        match candidates.iter().filter(|candidate| candidate.ccd == image.ccd).collect::<Vec<_>>()[..] {
            [only] if unique => Some(only),
            _ => None,
        }
    };
    let place = siblings.iter().position(|sibling| sibling.array.part() == own.array.part());
    match (by_name(own), place) {
        (Some(found), _) => Partner::Found(found.clone().into()),
        _ if candidates.is_empty() || siblings.iter().any(|sibling| by_name(sibling).is_some()) => {
            Partner::Absent
        }
        (_, Some(place)) if candidates.len() == siblings.len() => {
            Partner::Found(candidates[place].clone().into())
        }
        _ => Partner::Ambiguous,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_kind_and_the_ccd() {
        for (name, kind, ccd) in [
            ("SCI", Kind::Science, ""),
            ("N12", Kind::Unknown, "N12"),
            ("N12_WHT", Kind::Noise(Noise::Weight), "N12"),
            ("CHIP1.INT1.VAR", Kind::Noise(Noise::Variance), "CHIP1INT1"),
            ("INVERSE_VARIANCE", Kind::Noise(Noise::InverseVariance), ""),
            ("ERR2", Kind::Noise(Noise::Error), "2"),
            ("VAR_POISSON", Kind::Auxiliary, ""),
            ("SCI-MASK", Kind::Mask, ""),
            ("VARIOUS", Kind::Unknown, "VARIOUS"),
        ] {
            assert_eq!(read_name(name), (kind, ccd.to_owned()), "{name}");
        }
    }
}
