//! Looks through a program's small text outputs for what should not be in them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use memchr::memmem;
use tallyho_core::{
    model::{Artifact, AttemptId, Code, Problem, Secrets},
    rundir::RunDir,
};

const MOST_BYTES: u64 = 1 << 20;
const MOST_FILES: usize = 1000;

/// Warns of the path that `{out}` had, and makes a file with a secret private.
///
/// The `artifacts` that will be in `place` are still in `staging`.
pub fn check(
    artifacts: &[Artifact],
    staging: &Path,
    place: &Path,
    attempt: AttemptId,
    secrets: &Secrets,
) -> Vec<Problem> {
    let (work, mut warnings) = (RunDir::work(attempt), Vec::<Problem>::new());
    let small = artifacts.iter().filter(|file| file.link.is_none() && (1..=MOST_BYTES).contains(&file.bytes));
    for Artifact { path: name, .. } in small.take(MOST_FILES) {
        let path = name.strip_prefix(place).map_or(name.clone(), |within| staging.join(within));
        let Ok(bytes) = fs::read(&path) else { continue };
        let mut warn = |code, what: &str| {
            if warnings.iter().all(|known| known.code != code) {
                warnings.push(Problem::warning(code, format!("{} {what}", name.display())));
            }
        };
        if !bytes.contains(&0) && memmem::find(&bytes, work.as_os_str().as_encoded_bytes()).is_some() {
            warn(
                Code::TemporaryPath,
                "holds the path that {out} had during the attempt, which now leads nowhere",
            );
        }
        if secrets.is_in(&bytes) && fs::set_permissions(&path, Permissions::from_mode(0o600)).is_ok() {
            warn(Code::SecretInOutput, "holds a secret of the command, so only you may read it");
        }
    }
    warnings
}
