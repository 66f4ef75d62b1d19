//! Hashes the parts of a program, tells which version it is, and notices when it changes.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tallyho_core::model::{Digest, Fingerprint, Part, Past, Program, Refusal, Role, Snapshot};

use super::{
    executable, names,
    parts::{self, Source},
};

/// Larger files that were not declared, such as weights, go by their size and time.
const HASH_LIMIT: u64 = 64 << 20;

/// The program as it is now, for items to run with. One that could not be started is refused.
pub fn survey(program: &Program, mut past: Past) -> Result<Snapshot, Refusal> {
    let mut now = look(program, &mut past, false)?;
    if let Some(known) = past.versions.matching(&now.fingerprint) {
        now.fingerprint = known.clone();
    }
    now.paths.retain(|name, _| now.fingerprint.0.get(name).is_some_and(|part| part.role != Role::Data));
    Ok(now)
}

/// The latest version with the edits that its files have had since.
///
/// What is merely gone has not changed, as this may be another machine. Nor do variables or the system's own
/// programs count, and packages only for a process that `has_run` items itself.
pub fn review(program: &Program, mut past: Past, has_run: bool) -> Result<Snapshot, Refusal> {
    let mut now = look(program, &mut past, has_run)?;
    let mut edited = past.versions.latest().cloned().unwrap_or_default();
    for (name, part) in std::mem::take(&mut now.fingerprint.0) {
        match edited.0.get_mut(&name) {
            _ if now.paths.get(&name).is_some_and(|path| executable::is_of_the_system(path)) => {}
            Some(then) if part.role.is_file() || (has_run && part.role == Role::Package) => {
                (then.sha256, then.bytes) =
                    (part.sha256, if then.role == Role::Unsorted { 0 } else { part.bytes });
            }
            None if part.role == Role::Declared => drop(edited.0.insert(name, part)),
            _ => {}
        }
    }
    Ok(Snapshot { fingerprint: past.versions.matching(&edited).cloned().unwrap_or(edited), ..now })
}

/// Hashes all parts but the data that has changed while items ran, which the program is taken to write.
fn look(program: &Program, past: &mut Past, has_run: bool) -> Result<Snapshot, Refusal> {
    let mut now = Snapshot::default();
    for (name, (role, source)) in parts::find(program)? {
        let path = match source {
            Source::File(path) if !past.versions.written.contains(&name) => path,
            Source::File(_) => continue,
            Source::Value(value) => {
                // Salted, so that no table of hashes gives a value away.
                let salted = [program.cwd.as_os_str().as_bytes(), name.as_bytes(), value.as_bytes()].join(&0);
                now.fingerprint.0.insert(name, Part { role, sha256: Digest::of(&salted), bytes: 0 });
                continue;
            }
        };
        let part = match hash(&path, role) {
            Ok(part) => part,
            Err(_) if role == Role::Data => continue,
            Err(error) => {
                return Err(Refusal::new(format!(
                    "cannot read {}, a part of the program: {error}",
                    path.display()
                )));
            }
        };
        let changed_at = fs::metadata(&path).and_then(|file| file.modified()).ok();
        let is_own_doing = has_run || changed_at.zip(past.ran_until).is_some_and(|(at, until)| at <= until);
        let then = past.versions.latest().and_then(|then| then.0.get(&name)).copied();
        if role == Role::Data
            && is_own_doing
            && then.is_none_or(|then| then.role == Role::Data && then != part)
        {
            now.rewritten.extend(then.filter(|then| !has_grown(&path, then)).map(|_| name.clone()));
            past.versions.written.insert(name);
        } else {
            now.fingerprint.0.insert(name.clone(), part);
            now.paths.insert(name, path);
        }
    }
    Ok(Snapshot { written: past.versions.written.clone(), ..now })
}

fn has_grown(path: &Path, then: &Part) -> bool {
    let start = File::open(path).and_then(|file| Digest::of_reader(file.take(then.bytes.min(HASH_LIMIT))));
    then.bytes > HASH_LIMIT || start.is_ok_and(|(sha256, _)| sha256 == then.sha256)
}

fn hash(path: &Path, role: Role) -> io::Result<Part> {
    let file = File::open(path)?;
    let (metadata, is_found) = (file.metadata()?, matches!(role, Role::Configuration | Role::Data));
    let sha256 = if is_found && metadata.len() > HASH_LIMIT {
        Digest::of(format!("{} {}", metadata.len(), metadata.mtime()).as_bytes())
    } else if role == Role::Configuration {
        let bytes = fs::read(path)?;
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| !sets_secret(line));
        Digest::of(&Vec::from_iter(lines).concat())
    } else {
        Digest::of_reader(file)?.0
    };
    Ok(Part { role, sha256, bytes: metadata.len() })
}

/// As `export HF_TOKEN=…` or `api_key: …` does.
fn sets_secret(line: &[u8]) -> bool {
    let setting = str::from_utf8(line).ok().and_then(|line| line.split_once(['=', ':']));
    setting.is_some_and(|(name, value)| {
        let value = value.trim().trim_matches(['"', '\'', ',']);
        let is_variable = !name.replace("export ", "").contains(char::is_lowercase);
        let is_secret = if is_variable { names::is_rotated } else { names::is_secret };
        !value.contains([' ', ',']) && is_secret(name, value)
    })
}

/// Follows a program's files through a term, at the cost of one `stat` for each while nothing changes.
pub struct Watch {
    executable: PathBuf,
    files: Vec<Watched>,
    fingerprint: Fingerprint,
    digest: Digest,
    next_look: Instant,
}

struct Watched {
    name: String,
    path: PathBuf,
    role: Role,
    /// From just before it was last hashed.
    stamp: Option<Stamp>,
}

/// The inode, size and change time. Unlike the modification time, no tool can set that back.
type Stamp = (u64, u64, i64, i64);

impl Watch {
    pub fn new(
        program: &Program,
        Snapshot { fingerprint, mut paths, .. }: Snapshot,
    ) -> Result<Self, Refusal> {
        // This node may have another than the coordinator's.
        let name = executable::name(program);
        let executable = executable::find(&name, &program.cwd)?;
        paths.insert(name, executable.clone());
        let watched = |(name, path): (String, PathBuf)| {
            Some(Watched { role: fingerprint.0.get(&name)?.role, name, path, stamp: Some(Stamp::default()) })
        };
        let (files, digest) = (paths.into_iter().filter_map(watched).collect(), fingerprint.digest());
        let mut this = Self { executable, files, fingerprint, digest, next_look: Instant::now() };
        this.look();
        Ok(this)
    }

    /// Absolute.
    pub fn executable(&self) -> &Path {
        &self.executable
    }

    /// The digest of the program as it is now.
    ///
    /// Where looking is slow, it is done for a tenth of the time at most. An attempt that is thereby put down to the
    /// version before an edit is found stale, as those from before the edit are.
    pub fn digest(&mut self) -> Digest {
        let start = Instant::now();
        if start >= self.next_look && !self.look() && start.elapsed() > Duration::from_millis(2) {
            self.next_look = start + start.elapsed() * 10;
        }
        self.digest
    }

    /// Tells whether anything was hashed. A file that can no longer be read counts as gone.
    fn look(&mut self) -> bool {
        let mut any = false;
        for file in &mut self.files {
            let now = stamp(&file.path);
            if now != file.stamp {
                let part = now.and_then(|_| hash(&file.path, file.role).ok());
                (file.stamp, any) = (part.and(now), true);
                match part {
                    Some(part) => self.fingerprint.0.insert(file.name.clone(), part),
                    None => self.fingerprint.0.remove(&file.name),
                };
            }
        }
        if any {
            self.digest = self.fingerprint.digest();
        }
        any
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(folder: &Path, command: &str) -> Program {
        Program { command: shlex::split(command).unwrap(), cwd: folder.to_owned(), ..Program::default() }
    }

    #[test]
    fn what_a_command_runs_and_reads_is_found_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in [
            ("fit.py", "'''Like other.py.'''\nimport os, model\nprint('run other.py first')"),
            ("model/__init__.py", "from . import layers"),
            ("model/layers.py", ""),
            ("model/unused.py", ""),
            ("other.py", ""),
            ("job", "cd bin; ./tool --config ../a.yaml >> tally.txt # not other.py"),
            ("bin/tool", "#!/bin/sh\n. \"$(dirname \"$0\")/lib\""),
            ("bin/lib", ""),
            ("a.yaml", ""),
            ("tally.txt", "1"),
            ("run.log", ""),
        ] {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), content).unwrap();
        }
        for (command, expected) in [
            ("sh job run.log {scan}", "bin/../a.yaml bin/lib bin/tool job sh"),
            (
                "env python3 -m fit --with=a.yaml tally.txt",
                "a.yaml env fit.py model/__init__.py model/layers.py tally.txt",
            ),
            ("sh -ec 'python3 other.py >> tally.txt'", "other.py sh"),
        ] {
            let found =
                survey(&program(&folder.path().canonicalize().unwrap(), command), Past::default()).unwrap();
            let files = found.fingerprint.0.iter().filter(|(_, part)| part.role.is_file());
            assert_eq!(Vec::from_iter(files.map(|(name, _)| name.as_str())).join(" "), expected);
        }
    }

    #[test]
    fn the_digest_follows_content_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (script, program) = (folder.path().join("job.sh"), program(folder.path(), "sh job.sh"));
        let now = || survey(&program, Past::default()).unwrap();
        fs::write(&script, "true").unwrap();
        let (first, mut watch) = (now().fingerprint, Watch::new(&program, now()).unwrap());

        fs::write(&script, "false").unwrap();
        let second = now().fingerprint;
        assert_eq!(first.differences(&second, &Default::default()), ["job.sh has changed"]);
        assert_eq!(watch.digest(), second.digest());

        fs::remove_file(&script).unwrap();
        assert!(![first.digest(), second.digest()].contains(&watch.digest()));

        fs::write(&script, "true").unwrap();
        assert_eq!(watch.digest(), first.digest());
    }
}
