//! Carries a program's output into the worker's log, and caps a flood.
//!
//! The start of an attempt's output is appended as it comes. Past the cap, the end of the log becomes a window
//! on the newest output and is rewritten in place. So the log never shrinks under a reader, and the end of a flood
//! is there even if the worker is killed.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use memchr::memmem;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tallyho_core::model::Secrets;

/// The bytes that are kept of the start and of the end of one attempt's output.
const HEAD: usize = 1 << 20;
const TAIL: usize = 512 << 10;
/// The window is at most this far behind.
const REFRESH: Duration = Duration::from_millis(200);
/// The most output that an error message quotes.
const LAST_LINES: usize = 20;
const LAST_BYTES: usize = 2000;

/// One pipe serves all attempts, so that none pays for making it.
pub struct Log {
    writer: PipeWriter,
    shared: Arc<Shared>,
}

struct Shared {
    reader: PipeReader,
    /// Whoever holds this may read from the pipe.
    capped: Mutex<Capped>,
}

impl Log {
    /// The log is this process's stderr.
    pub fn start(secrets: Secrets) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let appender = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        // A file that is open for appending cannot be written in place, so it is opened a second time.
        let rewriter = File::options().write(true).open("/proc/self/fd/2")?;
        let shared =
            Arc::new(Shared { reader, capped: Mutex::new(Capped::new(appender, rewriter, secrets)) });
        let pumped = Arc::clone(&shared);
        thread::Builder::new().name("log".into()).spawn(move || pumped.pump())?;
        Ok(Self { writer, shared })
    }

    /// For a program's stdout or stderr.
    pub fn pipe(&self) -> BorrowedFd<'_> {
        self.writer.as_fd()
    }

    /// Gives what follows a cap of its own.
    pub fn begin(&self) {
        self.shared.lock().begin();
    }

    /// Puts all that has been printed so far into the log.
    pub fn settle(&self) {
        let mut capped = self.shared.drain();
        let held = std::mem::take(&mut capped.held);
        capped.push(&held);
        capped.refresh();
    }

    /// Adds a line of our own.
    pub fn note(&self, text: &str) {
        self.settle();
        let mut capped = self.shared.lock();
        let gap = if capped.tail.back().is_some_and(|&last| last != b'\n') { "\n" } else { "" };
        capped.push(format!("{gap}[tallyho: {text}]\n").as_bytes());
        capped.refresh();
    }

    /// A line since [`begin`](Self::begin) that has one of these phrases, unless a flood has followed it.
    pub fn line_with(&self, phrases: &[&str]) -> Option<String> {
        let mut capped = self.shared.lock();
        let tail = &*capped.tail.make_contiguous();
        let at = phrases.iter().find_map(|phrase| memmem::find(tail, phrase.as_bytes()))?;
        let start = memchr::memrchr(b'\n', &tail[..at]).map_or(0, |before| before + 1);
        Some(String::from_utf8_lossy(tail[start..].split(|&byte| byte == b'\n').next()?).into_owned())
    }

    /// The last lines since [`begin`](Self::begin), as the ending of an error message.
    pub fn last_words(&self) -> String {
        let capped = self.shared.lock();
        let skipped = capped.tail.len().saturating_sub(LAST_BYTES);
        let bytes: Vec<u8> = capped.tail.range(skipped..).copied().collect();
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_end();
        let start = text.rmatch_indices('\n').nth(LAST_LINES - 1).map_or(0, |(at, _)| at + 1);
        if text.is_empty() { String::new() } else { format!("; its output ends:\n{}", &text[start..]) }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Capped> {
        self.capped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes what the pipe holds now and no more, so it neither blocks nor follows a program that goes on.
    fn drain(&self) -> MutexGuard<'_, Capped> {
        let mut capped = self.lock();
        let waiting = rustix::io::ioctl_fionread(&self.reader).unwrap_or(0);
        let mut bytes = vec![0; waiting as usize];
        if (&self.reader).read_exact(&mut bytes).is_ok() {
            capped.push_masked(&bytes);
        }
        capped
    }

    fn pump(&self) {
        let mut timeout = None;
        loop {
            let mut readable = [PollFd::new(&self.reader, PollFlags::IN)];
            if poll(&mut readable, timeout.as_ref()).is_ok() && readable[0].revents() == PollFlags::HUP {
                return;
            }
            let mut capped = self.drain();
            if capped.stale_since.is_some_and(|since| since.elapsed() >= REFRESH) {
                capped.refresh();
            }
            timeout = capped.stale_since.and_then(|_| Timespec::try_from(REFRESH).ok());
        }
    }
}

/// One attempt's part of the log. Failed writes are ignored: the agent finds a full disk for itself.
struct Capped {
    appender: File,
    rewriter: File,
    /// All that was printed, in bytes.
    total: u64,
    /// The last [`TAIL`] bytes of that.
    tail: VecDeque<u8>,
    /// Where in the file the window starts, once there is one.
    window: Option<u64>,
    /// When the window first fell behind `tail`.
    stale_since: Option<Instant>,
    /// A write has failed, so a window could cover an earlier attempt's output.
    incomplete: bool,
    secrets: Secrets,
    /// The end of what was printed, while it may be the start of a secret.
    held: Vec<u8>,
}

impl Capped {
    fn new(appender: File, rewriter: File, secrets: Secrets) -> Self {
        Self {
            appender,
            rewriter,
            total: 0,
            tail: VecDeque::new(),
            window: None,
            stale_since: None,
            incomplete: false,
            secrets,
            held: Vec::new(),
        }
    }

    fn begin(&mut self) {
        self.refresh();
        (self.total, self.window, self.incomplete) = (0, None, false);
        self.tail.clear();
    }

    fn push_masked(&mut self, bytes: &[u8]) {
        if self.secrets.is_empty() {
            return self.push(bytes);
        }
        self.held.extend_from_slice(bytes);
        let mut masked = self.secrets.mask_bytes(&self.held);
        self.held = masked.split_off(masked.len() - self.secrets.begun_at_end_of(&masked));
        self.push(&masked);
    }

    fn push(&mut self, bytes: &[u8]) {
        let room = ((HEAD + TAIL) as u64).saturating_sub(self.total) as usize;
        let (fitting, excess) = bytes.split_at(room.min(bytes.len()));
        self.incomplete |= self.appender.write_all(fitting).is_err();
        self.total += bytes.len() as u64;
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        if !excess.is_empty() {
            self.stale_since.get_or_insert_with(Instant::now);
        }
    }

    fn refresh(&mut self) {
        if self.stale_since.take().is_none() || self.incomplete {
            return;
        }
        let locate = || self.rewriter.metadata().ok()?.len().checked_sub(TAIL as u64);
        self.window = self.window.or_else(locate);
        let Some(window) = self.window else { return };
        let omitted = self.total - (HEAD + TAIL) as u64;
        let mut bytes = format!("\n[tallyho: {omitted} bytes of output are left out here]\n").into_bytes();
        bytes.extend(&self.tail);
        let _ = self.rewriter.write_all_at(&bytes, window);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(12))]

        #[test]
        fn the_log_has_the_start_and_the_end(chunks in prop::collection::vec(0..700_000usize, 1..9)) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let appender = File::options().append(true).open(&file).unwrap();
            let mut capped = Capped::new(appender, file.reopen().unwrap(), Secrets::default());
            capped.push(b"earlier");
            capped.begin();
            let mut printed = Vec::new();
            for (fill, length) in (b'a'..).zip(chunks) {
                capped.push(&vec![fill; length]);
                capped.refresh();
                printed.extend(vec![fill; length]);
            }
            if let Some(omitted @ 1..) = printed.len().checked_sub(HEAD + TAIL) {
                let note = format!("\n[tallyho: {omitted} bytes of output are left out here]\n");
                printed.splice(HEAD..HEAD + omitted, note.into_bytes());
            }
            prop_assert!(std::fs::read(&file).unwrap() == [b"earlier".as_slice(), &printed].concat());
        }
    }
}
