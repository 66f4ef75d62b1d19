//! Standard error, which diagnostics and progress share.
//!
//! While a term is conducted a thread does all the writing, so a stalled terminal or pipe never stalls the work.

use std::{
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use tallyho_core::model::text;

use super::{
    ink::{self, Ink},
    words,
};

/// So many lines may wait for a slow reader. More are left out, and counted.
const QUEUE: usize = 4096;
/// How long the end of a term waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(2);

static WRITER: Mutex<Option<SyncSender<Output>>> = Mutex::new(None);
static LEFT_OUT: AtomicU64 = AtomicU64::new(0);

enum Output {
    Line(String),
    Frame(Vec<String>),
}

fn writer() -> MutexGuard<'static, Option<SyncSender<Output>>> {
    WRITER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a diagnostic above the progress. Whatever in it could steer a terminal is spelled out.
pub fn say(level: tracing::Level, message: &str) {
    let message = text::printable(message);
    let line = ink::for_stderr(match level {
        tracing::Level::ERROR => format!("{} {message}\n", Ink::Bad.bold("error:")),
        tracing::Level::WARN => format!("{} {message}\n", Ink::Wary.bold("warning:")),
        tracing::Level::INFO => format!("{message}\n"),
        _ => format!("{} {message}\n", Ink::Faint.on("debug:")),
    });
    let queue = writer().clone();
    let Some(queue) = queue else { return drop(io::stderr().write_all(line.as_bytes())) };
    if queue.try_send(Output::Line(line)).is_err() {
        LEFT_OUT.fetch_add(1, Ordering::Relaxed);
    }
}

/// Takes the writing off the threads that have work to do, until it is dropped.
pub struct Screen {
    /// Hears from the thread after each write, and is closed when it has written all.
    written: Receiver<()>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let ((queue, outputs), (tell, written)) = (mpsc::sync_channel(QUEUE), mpsc::sync_channel(1));
        thread::Builder::new()
            .name("screen".into())
            .stack_size(256 << 10)
            .spawn(move || write(&outputs, &tell))?;
        *writer() = Some(queue);
        Ok(Self { written })
    }

    /// Replaces the lines at the foot of the terminal.
    pub fn draw(&self, frame: Vec<String>) {
        // A frame that is not taken is soon followed by a newer one.
        let _ = writer().as_ref().map(|queue| queue.try_send(Output::Frame(frame)));
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        *writer() = None;
        while self.written.recv_timeout(PATIENCE).is_ok() {}
    }
}

fn write(outputs: &Receiver<Output>, tell: &SyncSender<()>) {
    let (mut foot, mut frame) = (Foot::default(), Vec::new());
    let mut put = |mut above: String, frame: &[String]| {
        if let lost @ 1.. = LEFT_OUT.swap(0, Ordering::Relaxed) {
            above +=
                &format!("({} left out: they came faster than they were read)\n", words::count(lost, "line"));
        }
        // With nobody reading, the run goes on.
        let _ = io::stderr().write_all(foot.replace(&above, frame, Size::of(io::stderr())).as_bytes());
        let _ = tell.try_send(());
    };
    while let Ok(first) = outputs.recv() {
        let mut above = String::new();
        for output in [first].into_iter().chain(outputs.try_iter().take(QUEUE)) {
            match output {
                Output::Line(line) => above += &line,
                Output::Frame(lines) => frame = lines.into_iter().map(ink::for_stderr).collect(),
            }
        }
        put(above, &frame);
    }
    put(String::new(), &[]);
}

/// Of a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

impl Size {
    /// None unless `stream` is a terminal that can be redrawn, and that this process has in the foreground.
    pub fn of(stream: impl AsFd + IsTerminal) -> Option<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if !stream.is_terminal() || is_dumb || is_in_background(&stream) {
            return None;
        }
        let size =
            rustix::termios::tcgetwinsize(&stream).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
        let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
        Some(Self { rows, columns })
    }
}

/// Whether `stream` is a terminal that is now in use for something else.
pub fn is_in_background(stream: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(stream).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// The last lines of a terminal, drawn again and again. The cursor rests below them, where `^C` does no harm.
#[derive(Default)]
pub struct Foot {
    height: usize,
}

impl Foot {
    /// What to write, in one piece so that nothing flickers, to have the whole lines `above` and then `frame`.
    pub fn replace(&mut self, above: &str, frame: &[String], size: Option<Size>) -> String {
        const CLEAR_LINE: &str = "\x1b[K";
        const CLEAR_BELOW: &str = "\x1b[J";
        let height = std::mem::take(&mut self.height);
        let Some(Size { rows, columns }) = size.filter(|_| height + frame.len() > 0) else {
            return above.into();
        };
        let mut text = if height > 0 { format!("\r\x1b[{height}A") } else { String::new() };
        if !above.is_empty() {
            text.extend([CLEAR_BELOW, above]);
        }
        // A line that wrapped or scrolled away could not be reached again.
        for line in frame.iter().take(rows - 1) {
            text.extend([&console::truncate_str(line, columns - 1, "…"), CLEAR_LINE, "\n"]);
            self.height += 1;
        }
        text + CLEAR_BELOW
    }
}
