//! From an item's fields to the arrays that are meant, and from those to buffers.

mod contents;
mod item;
mod noise;
mod region;
mod split;

use contents::{Contents, Partner, partner};
pub use contents::{Image, Kind};
pub use item::Item;
pub use noise::Noise;
pub use region::Region;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use split::split;
use tallyho_sdk::{Error, File, Result, arrays::Selector};

/// One of a pair's two images. As a number, it is an index into anything that there are two of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Reference,
    Target,
}

impl Role {
    pub fn other(self) -> Self {
        if self == Self::Target { Self::Reference } else { Self::Target }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Target { "target" } else { "reference" }
    }
}

/// One image of a pair, and the way to its other planes.
pub struct Exposure<'a> {
    pub role: Role,
    pub image: Image,
    fields: item::Fields<'a>,
    contents: Contents,
    /// The CCDs in its file, itself among them.
    siblings: Vec<Image>,
}

impl<'a> Exposure<'a> {
    /// The reference and the target.
    pub fn pair(item: &'a Item) -> Result<[Self; 2]> {
        let open = |role: Role, like: Option<&Self>| Self::open(role, item.fields(role), like);
        // The image whose HDU is given says which CCD of the other is meant.
        if item.target_hdu.is_none() && item.reference_hdu.is_some() {
            let reference = open(Role::Reference, None)?;
            let target = open(Role::Target, Some(&reference))?;
            return Ok([reference, target]);
        }
        let target = open(Role::Target, None)?;
        Ok([open(Role::Reference, Some(&target))?, target])
    }

    fn open(role: Role, fields: item::Fields<'a>, like: Option<&Self>) -> Result<Self> {
        let (file, contents) = (fields.image, Contents::of(fields.image)?);
        let mut siblings = contents.science();
        if Contents::is_ambiguous(&siblings) && (fields.variance.hdu.is_some() || fields.mask.hdu.is_some()) {
            siblings.truncate(1);
        }
        let refuse = |cause: String| {
            let role = role.name();
            Error::bad_input(format!("the {role} {file} {cause}; choose with {role}_hdu"))
        };
        let image = match (fields.hdu, &siblings[..], like) {
            (Some(hdu), ..) => chosen(file, &contents, hdu)?,
            (None, [], _) => return Err(refuse(format!("has only {}", Contents::labels(&contents.0)))),
            (None, [only], None) => only.clone(),
            (None, [only], Some(like)) if like.siblings.len() == 1 || !like.fields.is_ccd => only.clone(),
            (None, _, None) if Contents::is_ambiguous(&siblings) => {
                let labels = Contents::labels(&siblings);
                return Err(refuse(format!("has {labels}, and no EXTNAME tells a CCD from noise or a mask")));
            }
            (None, _, None) => {
                return Err(refuse(format!("has several CCDs: {}", Contents::labels(&siblings))));
            }
            (None, _, Some(like)) => match partner(&like.image, &like.siblings, &siblings) {
                Partner::Found(image) => *image,
                Partner::Absent | Partner::Ambiguous => {
                    let (wanted, found) = (like.image.label(), Contents::labels(&siblings));
                    return Err(refuse(format!(
                        "has no CCD for the {}'s {wanted}, but {found}",
                        like.role.name()
                    )));
                }
            },
        };
        if !siblings.iter().any(|sibling| sibling.array.part() == image.array.part()) {
            siblings = vec![image.clone()];
        }
        Ok(Self { role, image, fields, contents, siblings })
    }

    /// Whether the item names a file for its noise.
    pub fn has_given_noise(&self) -> bool {
        self.fields.variance.file.is_some()
    }

    /// What the name of that file suggests, as in `night1.weight.fits`.
    pub fn likely_noise(&self) -> Noise {
        let path = self.fields.variance.file.map(File::to_string).unwrap_or_default().to_uppercase();
        match contents::read_name(path.rsplit('/').next().unwrap_or_default()) {
            (Kind::Noise(noise), _) => noise,
            _ => Noise::Variance,
        }
    }

    /// The plane that states its noise: the one that the item names, or else the best in its own file.
    pub fn noise(&self) -> Result<Option<Image>> {
        let found = self.plane(&self.fields.variance, &Noise::ALL.map(Kind::Noise))?;
        match found.as_ref().filter(|image| image.kind == Kind::Mask) {
            Some(mask) => Err(Error::bad_input(format!("{} is a mask, and no variance", mask.label()))),
            None => Ok(found),
        }
    }

    /// Its bit mask: the one that the item names, or else the one in its own file.
    pub fn mask(&self) -> Result<Option<Image>> {
        self.plane(&self.fields.mask, &[Kind::Mask])
    }

    fn plane(&self, field: &item::Plane, kinds: &[Kind]) -> Result<Option<Image>> {
        let (name, file) = (field.name, field.file.unwrap_or(self.fields.image));
        let holds_science = self.fields.both_images.contains(&file);
        let other_file = (file != self.fields.image).then(|| Contents::of(file)).transpose()?;
        let contents = other_file.as_ref().unwrap_or(&self.contents);
        let refuse = |cause: String| {
            Err(Error::bad_input(format!("the {name} file {file} {cause}; choose with {name}_hdu")))
        };
        if let Some(hdu) = field.hdu {
            let image = chosen(file, contents, hdu)?;
            if other_file.is_none() && image.array.part() == self.image.array.part() {
                return refuse(format!("has the {} itself in {}", self.role.name(), image.label()));
            }
            return Ok(Some(image));
        }
        let mut groups: Vec<Vec<Image>> = kinds.iter().map(|&kind| contents.of_kind(kind)).collect();
        // A file that was given for this purpose alone needs no telling names.
        if !holds_science && groups.iter().all(Vec::is_empty) {
            groups.push(contents.science());
        }
        for candidates in groups {
            match partner(&self.image, &self.siblings, &candidates) {
                Partner::Found(image)
                    if field.file.is_some() || image.array.shape() == self.image.array.shape() =>
                {
                    return Ok(Some(*image));
                }
                // One plane in a file of its own can be meant for nothing else.
                Partner::Ambiguous
                    if candidates.len() == 1 && other_file.is_some() && !self.fields.is_ccd =>
                {
                    return Ok(candidates.into_iter().next());
                }
                Partner::Ambiguous => return refuse(format!("has {}", Contents::labels(&candidates))),
                Partner::Found(_) | Partner::Absent => {}
            }
        }
        match field.file {
            Some(_) => {
                refuse(format!("has no such plane by its name, but {}", Contents::labels(&contents.0)))
            }
            None => Ok(None),
        }
    }
}

fn chosen(file: &File, contents: &Contents, hdu: &Selector) -> Result<Image> {
    let part = file.image(Some(hdu))?.part();
    let image = contents.0.iter().find(|image| image.array.part() == part);
    image.cloned().ok_or_else(|| Error::bad_input(format!("{file} changed while it was read")))
}
