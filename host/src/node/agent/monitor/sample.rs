//! The memory of one worker and all that it started, at one moment.

use std::sync::Arc;

use rustix::process::Signal;
use tallyho_core::model::Memory;

use super::gauge::Gauge;
use crate::node::process::{
    table::{self, Process},
    usage::{self, Footprint},
};

pub struct Sample {
    pub gauge: Arc<Gauge>,
    /// The worker first, and each after its parent.
    members: Vec<Member>,
    /// Pages that several processes have are still counted for each.
    may_overlap: bool,
}

struct Member {
    process: Process,
    of_files: u64,
    /// What the kernel cannot drop.
    held: u64,
}

impl Sample {
    pub fn of(gauge: Arc<Gauge>) -> Option<Self> {
        let worker = Process::read(gauge.worker).ok().filter(|_| !gauge.is_closed())?;
        let (mut members, mut footprints, mut may_overlap) = (Vec::new(), Vec::new(), false);
        for process in [worker].into_iter().chain(table::descendants(gauge.worker)) {
            let Some(footprint) = Footprint::of(process.id) else { continue };
            // Between `vfork` and `exec`, a child has its parent's very memory.
            let is_twin = process.is_fork && footprints.contains(&(process.parent, footprint));
            may_overlap |= !is_twin && (process.is_fork || footprint.shared > 0);
            footprints.push((process.id, footprint));
            let held = if is_twin { 0 } else { footprint.private + footprint.shared };
            members.push(Member { process, of_files: footprint.of_files, held });
        }
        Some(Self { gauge, members, may_overlap })
    }

    /// It costs some milliseconds for each gigabyte.
    pub fn divide_shared_pages(&mut self) {
        if std::mem::take(&mut self.may_overlap) {
            for member in &mut self.members {
                member.held = usage::fair_share(member.process.id).unwrap_or(member.held).min(member.held);
            }
            // One that has ended meanwhile has left its share to the others, some of which were read before that.
            let has_ended = |it: &&mut Member| Process::read(it.process.id).map_or(true, |now| now.is_dying);
            for member in self.members.iter_mut().filter(has_ended) {
                (member.held, self.may_overlap) = (0, true);
            }
        }
    }

    /// The worker goes first, so that it reports nothing of how its program then ends.
    pub fn kill(&self) {
        let kill = || self.members.iter().for_each(|member| member.process.signal(Signal::KILL));
        self.gauge.stop(self.resident().unwrap_or(Memory(self.held())), kill);
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.members.iter().map(|member| member.process.id)
    }

    /// At most so much would be freed with them.
    pub fn held(&self) -> u64 {
        self.members.iter().map(|member| member.held).sum()
    }

    pub fn is_exact(&self) -> bool {
        !self.may_overlap
    }

    /// What the item's processes have together, if that is known. They mostly map the same files.
    pub fn resident(&self) -> Option<Memory> {
        let own = || {
            self.members.iter().filter(|it| !self.gauge.runs_program || it.process.id != self.gauge.worker)
        };
        let of_files = own().map(|member| member.of_files).max().filter(|_| self.is_exact())?;
        Some(Memory(of_files + own().map(|member| member.held).sum::<u64>()))
    }
}
