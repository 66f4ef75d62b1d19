//! Sets a command up to find the emulator, which the binary carries, in the place of NVIDIA's driver.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{self, Write},
    iter,
    os::unix::fs::symlink,
    path::{self, Path, PathBuf},
    process::Command,
    time::Duration,
};

use tallyho_compute::{cache::Cache, driver::Version};
use tallyho_core::model::{Digest, Refusal};

use crate::{
    node::device::{self, neighbours::VARIABLE as NEIGHBOURS},
    run::runtime,
};

/// `build.rs` makes it of `host/emulator`.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so"));
/// What the driver claims, unless NVRTC is newer.
const USUAL_DRIVER: Version = Version(13, 0);
const COUNT: &str = "EMULATED_GPUS";

/// The machine to emulate. `tallyho emulate --help` explains each part.
#[derive(Debug, Default)]
pub struct Emulation {
    pub gpus: u16,
    /// Each after its card.
    pub slices: Vec<(u16, String)>,
    pub faults: Vec<(u16, String)>,
    pub memory_mib: Option<u16>,
    pub driver: Option<i32>,
    pub host: Option<String>,
    pub share: Option<PathBuf>,
    pub calls: Option<PathBuf>,
}

/// Whether this process's GPUs are emulated.
pub fn is_emulated() -> bool {
    env::var_os(COUNT).is_some()
}

impl Emulation {
    pub fn command(&self, program: impl AsRef<OsStr>) -> anyhow::Result<Command> {
        if let Some((card, _)) = self.slices.iter().chain(&self.faults).find(|(card, _)| *card >= self.gpus) {
            return Err(Refusal::new(format!("there is no card {card}")).hint("cards count from 0").into());
        }
        let folder = install()?;
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let search =
            env::join_paths(iter::once(folder.clone()).chain(inherited.iter().flat_map(env::split_paths)))?;
        let usage = self.share.as_ref().map_or_else(|| Ok(new_usage_folder(&folder)), path::absolute)?;
        let list = |entries: &[(u16, String)]| {
            String::from_iter(entries.iter().map(|(card, what)| format!("{card}:{what},")))
        };
        let mut command = Command::new(program);
        // Other commands have cards of their own, though with the same UUIDs.
        command.env(NEIGHBOURS, env::var_os(NEIGHBOURS).unwrap_or_else(|| usage.clone().into()));
        command.env("LD_LIBRARY_PATH", search).env(COUNT, self.gpus.to_string()).env("EMULATED_USAGE", usage);
        command.env("EMULATED_MIG", list(&self.slices)).env("EMULATED_FAULTS", list(&self.faults));
        command.env("EMULATED_DRIVER", self.driver.map_or_else(suitable_driver, Ok)?.to_string());
        for (name, value) in [
            ("EMULATED_MEMORY_MIB", self.memory_mib.map(|size| size.to_string().into())),
            ("EMULATED_HOST", self.host.as_ref().map(PathBuf::from)),
            ("EMULATED_CALLS", self.calls.as_ref().map(path::absolute).transpose()?),
        ] {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(command)
    }
}

/// One that takes PTX from this machine's NVRTC, as only with that can a fault name its line.
fn suitable_driver() -> io::Result<i32> {
    let compiler = runtime()?.block_on(device::find_compiler());
    let Version(major, minor) = compiler.map_or(USUAL_DRIVER, |found| found.version.max(USUAL_DRIVER));
    Ok(1000 * major + 10 * minor)
}

/// The folder with the library. It is in the cache, as jobs that the command submits may outlive it.
fn install() -> Result<PathBuf, Refusal> {
    #[cfg(target_arch = "x86_64")]
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
        return Err(Refusal::new("the emulator needs a processor with AVX2 and FMA"));
    }
    let refuse = |cause: String| {
        Refusal::new(format!("the emulator cannot be unpacked: {cause}"))
            .hint("set TALLYHO_CACHE to a folder of your own")
    };
    let name = format!("emulator-{:.16}", Digest::of(LIBRARY).to_string());
    let folder = Cache::locate().and_then(|cache| cache.subfolder(&name)).map_err(refuse)?;
    unpack(&folder).map_err(|error| refuse(format!("{}: {error}", folder.display())))?;
    Ok(folder)
}

/// Any number of processes may do so at once.
fn unpack(folder: &Path) -> io::Result<()> {
    const NAME: &str = "libcuda.so.1";
    if !fs::read(folder.join(NAME)).is_ok_and(|present| present == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(LIBRARY)?;
        file.persist(folder.join(NAME))?;
    }
    ["libcuda.so", "libnvidia-ml.so.1"].iter().try_for_each(|alias| match symlink(NAME, folder.join(alias)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    })
}

/// Where the processes of one command will note their use of the cards. Those of earlier days are removed.
fn new_usage_folder(library: &Path) -> PathBuf {
    let all = library.join("usage");
    for entry in fs::read_dir(&all).into_iter().flatten().flatten() {
        let age =
            entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > Duration::from_hours(24)) {
            // Another start may have been quicker.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    all.join(format!("{:016x}", fastrand::u64(..)))
}
