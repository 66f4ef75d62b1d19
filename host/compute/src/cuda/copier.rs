//! Spreads a large copy over several threads, as one cannot fill or empty page-locked memory at the speed of the link.

use std::{panic, sync::Arc, thread};

use crate::driver::{Context, CudaError, Memory, Staging};

/// A thread is worth starting for this much.
const LEAST_SHARE: usize = 8 << 20;
/// With more, the link is the limit.
const MOST_THREADS: usize = 4;

pub struct Copier {
    context: Arc<Context>,
    threads: usize,
    /// One for each thread that has been needed so far.
    stagings: Vec<Staging>,
}

impl Copier {
    pub fn new(context: &Arc<Context>, threads: usize) -> Result<Self, CudaError> {
        let stagings = vec![Staging::new(context)?];
        Ok(Self { context: context.clone(), threads: threads.clamp(1, MOST_THREADS), stagings })
    }

    pub fn upload(&mut self, memory: &Memory, bytes: &[u8]) -> Result<(), CudaError> {
        let share = self.share(bytes.len());
        self.each(bytes.chunks(share), |staging, index, part| staging.upload(memory, index * share, part))
    }

    pub fn download(&mut self, memory: &Memory, bytes: &mut [u8]) -> Result<(), CudaError> {
        let share = self.share(bytes.len());
        self.each(bytes.chunks_mut(share), |staging, index, part| {
            staging.download(memory, index * share, part)
        })
    }

    /// How much of `length` bytes each thread takes. Where page-locked memory is short, they are fewer.
    fn share(&mut self, length: usize) -> usize {
        let wanted = (length / LEAST_SHARE).clamp(1, self.threads);
        let more = (self.stagings.len()..wanted).map_while(|_| Staging::new(&self.context).ok());
        self.stagings.extend(more);
        length.div_ceil(wanted.min(self.stagings.len())).next_multiple_of(4096).max(1)
    }

    /// Copies the first part on this thread, and each other on one of its own.
    fn each<Part: Send>(
        &mut self,
        parts: impl Iterator<Item = Part>,
        copy: impl Fn(&mut Staging, usize, Part) -> Result<(), CudaError> + Sync,
    ) -> Result<(), CudaError> {
        let copy = &copy;
        let mut jobs = self
            .stagings
            .iter_mut()
            .zip(parts)
            .enumerate()
            .map(|(index, (staging, part))| move || copy(staging, index, part));
        let Some(first) = jobs.next() else { return Ok(()) };
        thread::scope(|scope| {
            let others = Vec::from_iter(jobs.map(|job| scope.spawn(job)));
            first()?;
            others
                .into_iter()
                .try_for_each(|other| other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })
    }
}
