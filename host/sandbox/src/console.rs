//! What a guest says: its log lines, and its WASI stdout and stderr. All of it is bounded.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

/// How many of the last bytes are kept, to explain a trap.
const TAIL: usize = 2048;
/// How many bytes one call of a guest may add to the process's log.
const ECHO_LIMIT: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Console(Arc<Mutex<Said>>);

#[derive(Default)]
struct Said {
    tail: VecDeque<u8>,
    /// How much more is copied to stderr.
    echo: usize,
}

impl Console {
    fn said(&self) -> MutexGuard<'_, Said> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Forgets what was said, and copies what follows to stderr, which in a worker is its log.
    pub fn start_echo(&self) {
        *self.said() = Said { echo: ECHO_LIMIT, ..Said::default() };
    }

    pub fn print(&self, bytes: &[u8]) {
        let mut said = self.said();
        said.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
        let excess = said.tail.len().saturating_sub(TAIL);
        said.tail.drain(..excess);
        if said.echo > 0 {
            let echoed = &bytes[..bytes.len().min(said.echo)];
            said.echo -= echoed.len();
            let notice =
                if said.echo == 0 { "\ntallyho: the rest of this item's log is dropped\n" } else { "" };
            // A log that cannot be written is no reason to fail the work.
            let _ = io::stderr().write_all(&[echoed, notice.as_bytes()].concat());
        }
    }

    /// The end of what was printed.
    pub fn tail(&self) -> String {
        String::from_utf8_lossy(self.said().tail.make_contiguous()).trim().to_owned()
    }
}

impl IsTerminal for Console {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Console {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Console {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.print(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Console {
    async fn ready(&mut self) {}
}
