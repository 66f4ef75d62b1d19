//! The compile cache saves time, and can never cost a run.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    process::Command,
};

use super::{checking, codes};
use crate::support::{BINARY, Finish, Finished, Running, Scratch};

/// Has `plain` judge into the folder `out`, with a cache of the test's own.
fn command(scratch: &Scratch, out: &str) -> Command {
    let mut command =
        scratch.command(&format!("exec items.json --out {out} --device cpu --validator plain.wasm -- true"));
    command.env("TALLYHO_CACHE", scratch.path("cache"));
    command
}

#[track_caller]
fn assert_judges(scratch: &Scratch, out: &str) {
    Finished::from(command(scratch, out).finish()).exits(1);
    assert_eq!(codes(&scratch.records(out)), ["validator-finding"]);
}

fn entries(scratch: &Scratch) -> Vec<PathBuf> {
    fs::read_dir(scratch.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn without_a_usable_home_a_run_is_uncached_and_warns_once() {
    let scratch = checking(&["", ""]);
    // Not even root can make a folder in a file.
    for (out, home) in [("unset", None), ("unwritable", Some(scratch.path("items.json")))] {
        let mut command =
            scratch.command(&format!("run minimal items.json --out {out} --device cpu --workers 1"));
        command.env_remove("TALLYHO_CACHE").env_remove("XDG_CACHE_HOME").env_remove("HOME");
        let finished = Finished::from(command.envs(home.map(|home| ("HOME", home))).finish()).exits(0);
        assert_eq!(finished.stderr.matches("not cached").count(), 1, "{}", finished.stderr);
    }
}

#[test]
fn an_entry_is_reused_until_it_is_cut_flipped_or_open_to_others() {
    let scratch = checking(&["error"]);
    assert_judges(&scratch, "cold");
    let [entry] = &entries(&scratch)[..] else { panic!("there is not exactly one entry") };
    let (whole, inode) = (fs::read(entry).unwrap(), || fs::metadata(entry).unwrap().ino());
    let first = inode();
    assert_judges(&scratch, "warm");
    assert_eq!(inode(), first);

    let mut flipped = whole.clone();
    flipped[whole.len() / 3] ^= 1;
    for (out, bytes, mode) in
        [("cut", &whole[..9000], 0o600), ("flipped", &flipped, 0o600), ("open", &whole, 0o666)]
    {
        fs::write(entry, bytes).unwrap();
        fs::set_permissions(entry, Permissions::from_mode(mode)).unwrap();
        let damaged = inode();
        assert_judges(&scratch, out);
        assert_ne!(inode(), damaged, "the {out} entry was not rebuilt");
    }
}

#[test]
fn sixteen_cold_starts_at_once_leave_one_entry() {
    let scratch = checking(&["error"]);
    let runs: Vec<_> = (0..16).map(|n| Running::start(&mut command(&scratch, &format!("run{n}")))).collect();
    for running in runs {
        running.wait().exits(1).says("own message");
    }
    assert_eq!(entries(&scratch).len(), 1);
}

/// A limit on address space changes the compiler's settings, which the key covers as it does a CPU's features.
#[test]
fn entries_for_unlike_machines_coexist() {
    let scratch = checking(&["error"]);
    assert_judges(&scratch, "roomy");
    let mut limited = scratch.program("bash");
    limited.args(["-c", r#"ulimit -v 3145728 && exec "$0" audit roomy"#, BINARY]);
    Finished::from(limited.env("TALLYHO_CACHE", scratch.path("cache")).finish()).exits(1);
    assert_eq!(entries(&scratch).len(), 2);
}
