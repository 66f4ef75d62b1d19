//! The CPUs that this process may use, and their division among workers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, BufReader},
};

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs in this process's affinity. The threads of one core stand together, so shares get whole cores.
pub fn usable() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    let mut cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    cpus.sort_by_cached_key(|&cpu| {
        let topology =
            |name| read_list(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}")).first().copied();
        (topology("core_siblings_list"), topology("thread_siblings_list"), cpu)
    });
    Ok(cpus)
}

/// Those of `usable` that share a memory controller with a PCI device. None, where the system does not say.
pub fn near(pci_address: &str, usable: &[usize]) -> Vec<usize> {
    let local = read_list(&format!("/sys/bus/pci/devices/{pci_address}/local_cpulist"));
    usable.iter().copied().filter(|cpu| local.contains(cpu)).collect()
}

pub fn model_name() -> String {
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let name = |line: String| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned());
    lines.ok().and_then(|mut lines| lines.find_map(name)).unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

fn read_list(path: &str) -> Vec<usize> {
    fs::read_to_string(path).ok().and_then(|text| parse_list(&text)).unwrap_or_default()
}

/// Reads the kernel's form, `0-3,8`.
fn parse_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in text.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU));
    }
    Some(cpus)
}

/// Takes so many of the `free` CPUs, those that are `near` first, unless there are too few.
pub fn take(free: &mut Vec<usize>, near: &[usize], count: usize) -> Option<Vec<usize>> {
    let mut taken = free.clone();
    taken.sort_by_key(|cpu| !near.contains(cpu));
    let taken = taken.get(..count)?.to_vec();
    free.retain(|cpu| !taken.contains(cpu));
    Some(taken)
}

/// A share of `usable` for each worker, given the CPUs that are `near` to each.
///
/// There must be a CPU for each. Shares are disjoint, and near whenever that holds for every worker.
pub fn share(usable: &[usize], near: &[&[usize]]) -> Vec<Vec<usize>> {
    let mut neighbours: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
    for (worker, pool) in near.iter().enumerate() {
        neighbours
            .entry(pool.iter().copied().filter(|cpu| usable.contains(cpu)).collect())
            .or_default()
            .push(worker);
    }
    let mut seen = BTreeSet::new();
    let fits = |(pool, workers): (&Vec<usize>, &Vec<usize>)| {
        pool.len() >= workers.len() && pool.iter().all(|&cpu| seen.insert(cpu))
    };
    if !neighbours.iter().all(fits) {
        return split(usable, near.len()).collect();
    }
    let mut shares = vec![Vec::new(); near.len()];
    for (pool, workers) in neighbours {
        for (share, &worker) in split(&pool, workers.len()).zip(&workers) {
            shares[worker] = share;
        }
    }
    shares
}

fn split(pool: &[usize], workers: usize) -> impl Iterator<Item = Vec<usize>> {
    (0..workers).map(move |worker| {
        let edge = |worker| worker * pool.len() / workers;
        let mut share = pool[edge(worker)..edge(worker + 1)].to_vec();
        share.sort_unstable();
        share
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_lists_are_read() {
        assert_eq!(parse_list("0-2,8,10-11\n"), Some(vec![0, 1, 2, 8, 10, 11]));
        assert_eq!(parse_list("\n"), None);
    }

    #[test]
    fn workers_get_cpus_near_their_gpus() {
        let (left, right): (&[usize], &[usize]) = (&[0, 4, 1, 5], &[2, 6, 3, 7]);
        let shares = share(&[0, 4, 1, 5, 2, 6, 3, 7], &[right, left, right]);
        assert_eq!(shares, [vec![2, 6], vec![0, 1, 4, 5], vec![3, 7]]);
    }

    #[test]
    fn shares_stay_disjoint_when_nearness_cannot_be_had() {
        assert_eq!(share(&[0, 1, 2, 3], &[&[0, 1, 2, 3], &[]]), [[0, 1], [2, 3]]);
        assert_eq!(share(&[0, 1, 2, 3], &[&[0, 1, 2], &[2, 3]]), [[0, 1], [2, 3]]);
        assert_eq!(share(&[0, 1, 2, 3], &[&[0], &[0]]), [[0, 1], [2, 3]]);
    }
}
