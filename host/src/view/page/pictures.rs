//! The pictures among a run's outputs, as many as the page has room for.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use tallyho_core::{
    model::{Artifact, Digest, ItemId, ItemIndex, event::Ended},
    rundir::RunDir,
};

use crate::view::words;

pub const MOST: usize = 24;
/// Some may turn out to be too large or changed.
const SPARE: usize = 4 * MOST;
/// The most bytes that the page takes to frame and caption one.
const FRAME: u64 = 2000;

/// Those of items with problems come first, and then the rest in item order.
#[derive(Default)]
pub struct Candidates {
    first: BTreeMap<(bool, ItemIndex, PathBuf), (ItemId, Artifact)>,
    pub count: u64,
}

#[derive(Serialize)]
pub struct Picture {
    id: String,
    name: String,
    has_problems: bool,
    /// A `data:` address, in characters that need no escaping.
    source: String,
}

impl Candidates {
    pub fn offer(&mut self, ended: &Ended, has_problems: bool) {
        for artifact in ended.result.artifacts.iter().filter(|artifact| media_type(&artifact.path).is_some())
        {
            self.count += 1;
            self.first.insert(
                (!has_problems, ended.item, artifact.path.clone()),
                (ended.id.clone(), artifact.clone()),
            );
            if self.first.len() > SPARE {
                self.first.pop_last();
            }
        }
    }

    /// As many as take no more than `room` bytes of the page.
    pub fn load(&self, dir: &RunDir, mut room: u64) -> Vec<Picture> {
        let load = |((is_clean, ..), (id, artifact)): (&(bool, _, _), &(ItemId, Artifact))| {
            let left =
                room.checked_sub(artifact.bytes.div_ceil(3).saturating_mul(4).saturating_add(FRAME))?;
            let source = format!(
                "data:{};base64,{}",
                media_type(&artifact.path)?,
                BASE64_STANDARD.encode(read(dir, artifact)?)
            );
            let name = words::line(&artifact.path.file_name()?.to_string_lossy(), 60);
            room = left;
            Some(Picture { id: words::line(id.as_str(), 60), name, has_problems: !is_clean, source })
        };
        self.first.iter().filter_map(load).take(MOST).collect()
    }
}

/// A browser runs no script in an SVG file that it is given as an image.
fn media_type(path: &Path) -> Option<&'static str> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "gif" => Some("image/gif"),
        "webp" => Some("image/webp"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}

/// Only the very bytes that the item wrote, whatever has been put in their place.
fn read(dir: &RunDir, artifact: &Artifact) -> Option<Vec<u8>> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(dir.join(&artifact.path)).ok()?;
    let mut bytes = Vec::new();
    file.take(artifact.bytes).read_to_end(&mut bytes).ok()?;
    (Digest::of(&bytes) == artifact.sha256).then_some(bytes)
}
