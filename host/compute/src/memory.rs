//! Host memory for buffers: under a quota, reused from item to item, and always handed out as zeros.

use bytemuck::Pod;
use bytesize::ByteSize;

use crate::{Error, Result};

/// Smaller blocks are left to the allocator, which reuses them without page faults.
const WORTH_KEEPING: usize = 128 << 10;

pub struct Block(Vec<u64>);

impl Block {
    pub fn values<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

pub struct Pool {
    quota: usize,
    in_use: usize,
    /// The most that was ever in use.
    peak: usize,
    idle: Vec<Block>,
}

impl Pool {
    pub fn new(quota: usize) -> Self {
        Self { quota, in_use: 0, peak: 0, idle: Vec::new() }
    }

    pub fn take(&mut self, bytes: usize) -> Result<Block> {
        let words = bytes.div_ceil(8);
        let Self { quota, in_use, .. } = *self;
        let refuse = |cause: String| {
            let (wanted, held) = (ByteSize(bytes as u64), ByteSize(in_use as u64));
            Error::OutOfMemory(format!(
                "out of host memory: {wanted} more is needed with {held} held, {cause}"
            ))
        };
        if in_use + words * 8 > quota {
            return Err(refuse(format!("and the node has {}", ByteSize(quota as u64))));
        }
        let block = if let Some(at) = self.idle.iter().position(|block| block.0.len() == words) {
            let mut block = self.idle.swap_remove(at);
            block.0.fill(0);
            block
        } else {
            // Idle blocks of other sizes make way, so that keeping them raises the peak by an eighth at most.
            let needed = in_use + words * 8;
            let room = (self.peak + self.peak / 8).min(quota).saturating_sub(needed);
            while self.idle.iter().map(Block::bytes).sum::<usize>() > room {
                self.idle.pop();
            }
            let zeros = bytemuck::try_zeroed_vec(words);
            let mut block = Block(zeros.map_err(|()| refuse("and the system refused it".into()))?);
            prefer_huge_pages(block.values_mut());
            block
        };
        self.in_use += block.bytes();
        self.peak = self.peak.max(self.in_use);
        Ok(block)
    }

    /// For a block whose size is not likely to be asked for again.
    pub fn discard(&mut self, block: Block) {
        self.in_use -= block.bytes();
    }

    pub fn give_back(&mut self, block: Block) {
        self.in_use -= block.bytes();
        if block.bytes() >= WORTH_KEEPING {
            self.idle.push(block);
        }
    }
}

/// Faulting an image in by small pages takes longer than a pass of arithmetic over it.
#[allow(unsafe_code)]
fn prefer_huge_pages(memory: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let Some(aligned) = memory.get_mut(memory.as_ptr().align_offset(HUGE_PAGE)..) else { return };
    let length = aligned.len() / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies inside `memory`, and this advice changes no contents.
    let _ = unsafe {
        rustix::mm::madvise(aligned.as_mut_ptr().cast(), length, rustix::mm::Advice::LinuxHugepage)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reused_memory_shows_nothing_of_its_past() {
        let mut pool = Pool::new(1 << 30);
        let mut block = pool.take(WORTH_KEEPING).unwrap();
        block.values_mut::<u8>().fill(7);
        let address = block.0.as_ptr();
        pool.give_back(block);
        let block = pool.take(WORTH_KEEPING).unwrap();
        assert_eq!(block.0.as_ptr(), address);
        assert!(block.0.iter().all(|&word| word == 0));
    }

    #[test]
    fn the_quota_counts_what_is_held_and_names_the_sizes() {
        let mut pool = Pool::new((3 << 20) - 1);
        let first = pool.take(2 << 20).unwrap();
        let message = pool.take(1 << 20).err().unwrap().to_string();
        assert!(["1.0 MiB", "2.0 MiB", "3.0 MiB"].iter().all(|size| message.contains(size)), "{message}");
        pool.give_back(first);
        assert!(pool.take(WORTH_KEEPING).is_ok());
        assert_eq!(pool.idle.len(), 1, "a small block fits beside a large one");
        assert!(pool.take(1 << 20).is_ok());
        assert!(pool.idle.is_empty(), "a block of another size made way");
    }
}
