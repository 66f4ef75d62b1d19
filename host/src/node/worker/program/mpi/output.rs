//! What the ranks print, as `srun` passes it on.
//!
//! It travels apart from their messages, and may lag. So in a step that outlives its item, each rank prints a mark
//! on both streams after its program has ended.

use std::{
    fs::File,
    io::{self, PipeWriter, Read, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use crate::protocol::rank::RankMessage;

pub enum StepEvent {
    RankMessage(RankMessage),
    /// One rank's output on one stream is complete.
    Marked,
    /// One of the two streams of `srun` has closed.
    StreamEnded,
}

pub fn mark(step: u64) -> String {
    format!("\x1e{step:016x}\n")
}

/// Where stdout goes instead of the log: nowhere else, to a file, or to a file that has failed.
#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<Option<io::Result<File>>>>);

impl Output {
    fn lock(&self) -> MutexGuard<'_, Option<io::Result<File>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn divert(&self, file: Option<File>) {
        *self.lock() = file.map(Ok);
    }

    /// Closes the file, and tells whether it took everything.
    pub fn restore(&self) -> io::Result<()> {
        self.lock().take().transpose().map(drop)
    }

    /// Gives a pipe, whose content a thread passes on, and whose marks and end it reports.
    pub fn pipe(
        self,
        step: u64,
        mut log: PipeWriter,
        events: mpsc::Sender<StepEvent>,
    ) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        let pass_on = move |bytes: &[u8]| match &mut *self.lock() {
            None => drop(log.write_all(bytes)),
            Some(target) => {
                if let Some(error) = target.as_mut().ok().and_then(|file| file.write_all(bytes).err()) {
                    *target = Err(error);
                }
            }
        };
        thread::Builder::new().name("ranks".into()).spawn(move || {
            sift(reader, mark(step).as_bytes(), pass_on, || drop(events.send(StepEvent::Marked)));
            let _ = events.send(StepEvent::StreamEnded);
        })?;
        Ok(writer)
    }
}

/// Passes on all of `stream` but the marks in it.
fn sift(mut stream: impl Read, mark: &[u8], mut pass_on: impl FnMut(&[u8]), mut marked: impl FnMut()) {
    let (mut chunk, mut held) = ([0; 16 << 10], Vec::new());
    while let Ok(read @ 1..) = stream.read(&mut chunk) {
        held.extend_from_slice(&chunk[..read]);
        while let Some(at) = held.windows(mark.len()).position(|window| window == mark) {
            pass_on(&held[..at]);
            held.drain(..at + mark.len());
            marked();
        }
        let begun = (1..mark.len()).rfind(|&length| held.ends_with(&mark[..length])).unwrap_or(0);
        pass_on(held.drain(..held.len() - begun).as_slice());
    }
    pass_on(&held);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_taken_out_wherever_a_read_ends() {
        let printed = format!("no line end{0}\x1e0 x\n{0}\x1e", mark(7)).into_bytes();
        for cut in 0..printed.len() {
            let (mut kept, mut marks) = (Vec::new(), 0);
            let stream = printed[..cut].chain(&printed[cut..]);
            sift(stream, mark(7).as_bytes(), |bytes| kept.extend_from_slice(bytes), || marks += 1);
            assert_eq!((&kept[..], marks), (&b"no line end\x1e0 x\n\x1e"[..], 2));
        }
    }
}
