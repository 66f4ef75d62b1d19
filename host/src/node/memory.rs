//! How much memory this node has for a run, and how much of it is left.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tallyho_core::model::Memory;

use super::site;
use crate::protocol::devices::{MemoryBudget, MemorySource};

/// The names that a version of cgroups has for things.
struct Version {
    /// Its controllers in `/proc/self/cgroup`, and where it is mounted.
    controller: &'static str,
    mount: &'static str,
    limits: &'static [&'static str],
    /// In `memory.stat`: what cannot be dropped to make room.
    held: [&'static str; 2],
    kills: &'static str,
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "memory",
        mount: "memory",
        limits: &["memory.limit_in_bytes"],
        held: ["total_rss", "total_shmem"],
        kills: "memory.oom_control",
    },
    Version {
        controller: "",
        mount: "",
        limits: &["memory.max", "memory.high"],
        held: ["anon", "shmem"],
        kills: "memory.events",
    },
];

/// A cgroup of this process, or one above that, which has less than the machine.
struct Group {
    stat: PathBuf,
    limit: u64,
    held: [&'static str; 2],
}

pub struct Limits {
    groups: Vec<Group>,
    /// The file that counts the kernel's kills among these processes.
    kills: PathBuf,
}

impl Limits {
    pub fn find() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::within(Path::new("/sys/fs/cgroup"), &membership, machine("MemTotal:"))
    }

    fn within(root: &Path, membership: &str, total: u64) -> Self {
        let (mut groups, mut kills) = (Vec::new(), None);
        for version in &VERSIONS {
            let lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
            let own =
                lines.filter(|(controllers, _)| controllers.split(',').any(|it| it == version.controller));
            // A container may see its own group as the root, under the name that it has outside.
            for group in own.flat_map(|(_, path)| Path::new(path).ancestors()) {
                let folder = root.join(version.mount).join(group);
                let read = |name| fs::read_to_string(folder.join(name)).ok()?.trim().parse().ok();
                if let Some(limit) =
                    version.limits.iter().filter_map(read).min().filter(|&limit| limit < total)
                {
                    groups.push(Group { stat: folder.join("memory.stat"), limit, held: version.held });
                }
                kills = kills.or(Some(folder.join(version.kills)).filter(|file| file.exists()));
            }
        }
        Self { groups, kills: kills.unwrap_or_else(|| "/proc/vmstat".into()) }
    }

    /// The user's figure, or else the least of what the node offers.
    pub fn budget(&self, given: Option<Memory>) -> MemoryBudget {
        let groups = self.groups.iter().map(|group| (group.limit, MemorySource::Cgroup));
        let grant = site::get().memory.map(|grant| (grant.0, MemorySource::Slurm));
        let least =
            grant.into_iter().chain(groups).fold((machine("MemAvailable:"), MemorySource::Free), Ord::min);
        let (bytes, source) = given.map_or(least, |given| (given.0, MemorySource::Flag));
        MemoryBudget { size: Memory(bytes), source }
    }

    /// How much more could be taken before the kernel must kill.
    pub fn room(&self) -> u64 {
        let room = |group: &Group| {
            let stat = fs::read_to_string(&group.stat).unwrap_or_default();
            group.limit.saturating_sub(group.held.iter().filter_map(|name| figure(&stat, name)).sum())
        };
        self.groups.iter().map(room).fold(machine("MemAvailable:"), u64::min)
    }

    pub fn kills(&self) -> u64 {
        figure(&fs::read_to_string(&self.kills).unwrap_or_default(), "oom_kill").unwrap_or(0)
    }
}

/// In bytes. A machine that does not say sets no limit.
fn machine(name: &str) -> u64 {
    figure(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), name).unwrap_or(1 << 40) << 10
}

/// The number on the line that starts with the word `name`, as the kernel lists its counters.
pub fn figure(text: &str, name: &str) -> Option<u64> {
    let rest =
        text.lines().find_map(|line| line.strip_prefix(name).filter(|it| it.starts_with([' ', '\t'])))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (u64, u64, u64) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let limits = Limits::within(root.path(), membership, 1 << 40);
        (limits.budget(None).size.0, limits.room(), limits.kills())
    }

    #[test]
    fn the_tightest_group_counts_in_either_version_and_its_file_cache_does_not() {
        let v2 = [
            ("job/memory.max", "9000\n"),
            ("job/memory.stat", "anon 5000\nfile 3000\nshmem 1000\nanon_thp 7\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.events", "oom 5\noom_kill 2\n"),
        ];
        assert_eq!(limits("0::/job/step\n", &v2), (9000, 3000, 2));
        let v1 = [
            ("memory/memory.limit_in_bytes", "8000\n"),
            ("memory/memory.stat", "rss 1\ntotal_rss 500\ntotal_rss_huge 9\ntotal_shmem 0\n"),
            ("memory/memory.oom_control", "oom_kill_disable 0\noom_kill 3\n"),
        ];
        assert_eq!(limits("5:cpu:/\n4:memory:/docker/abc\n0::/\n", &v1), (8000, 7500, 3));
    }
}
