//! Remembers which files the checks came from, so that an audit does not quietly use a copy that is out of date.

use std::{fs, path::Path};

use tallyho_core::{
    model::{Checks, Digest, Origin, Refusal, text},
    rundir::{RunDir, files},
};

pub const SCHEMA: &str = "--record-schema";

/// A pipe is no origin, as it cannot be read again.
pub fn note(checks: &mut Checks, name: &str, path: &Path) {
    checks.origins.remove(name);
    let is_lasting = fs::canonicalize(path).is_ok_and(|real| real.is_file()) && !path.starts_with("/dev/fd");
    let path = std::path::absolute(path).ok().filter(|path| is_lasting && path.to_str().is_some());
    if let Some((sha256, path)) = path.as_deref().and_then(hash).zip(path) {
        checks.origins.insert(name.to_owned(), Origin { path, known: vec![sha256] });
    }
}

/// Asks which is meant if one of the files has changed, unless the user will `keep_stale` ones. One that is gone has not.
pub fn settle(checks: &mut Checks, dir: &RunDir, keep_stale: bool) -> Result<(), Refusal> {
    let has_rules = !checks.rules.is_empty();
    for (name, Origin { path, known }) in &mut checks.origins {
        let Some(now) = hash(path).filter(|now| !known.contains(now)) else { continue };
        if keep_stale {
            known.push(now);
            continue;
        }
        let file = path.to_string_lossy();
        let flag = match name.as_str() {
            SCHEMA => format!("{SCHEMA} {}", text::shell_word(&file)),
            Checks::RULES if has_rules => format!("--rules {}", text::shell_word(&file)),
            name => format!("--validator {}", text::shell_word(&format!("{name}={file}"))),
        };
        let audit = dir.command("audit");
        return Err(Refusal::new(format!("{file} has changed since the run stored it; which one is meant?"))
            .hint(format!("`{audit} {flag}` uses the file, and `{audit} --keep-stale` the stored copy")));
    }
    Ok(())
}

/// A term that goes on with the work keeps its checks, as a requeued job must.
pub fn warn_of_changes(checks: &Checks, dir: &RunDir) {
    for Origin { path, known } in checks.origins.values() {
        if hash(path).is_some_and(|now| !known.contains(&now)) {
            let (path, audit) = (path.display(), dir.command("audit"));
            tracing::warn!(
                "{path} has changed, and the stored copy is used; `{audit}` afterwards can take the file"
            );
        }
    }
}

fn hash(path: &Path) -> Option<Digest> {
    Some(Digest::of_reader(files::open_regular(path).ok()?).ok()?.0)
}
