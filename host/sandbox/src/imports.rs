//! The host's side of the interfaces for diagnostics, files, outcomes, outputs, phases and preparation.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

use tallyho_core::model::text;
use wasmtime::{
    Result,
    component::{HasSelf, Linker},
};

use crate::{
    Fault, Outcomes, Source, State,
    access::cannot_write,
    bindings::{Glue, diagnostics, files, outcomes, outputs, phases, preparation, types},
};

/// The most bytes that one `read` gives.
const READ_LIMIT: u32 = 16 << 20;

pub fn link(linker: &mut Linker<State>) -> Result<()> {
    Glue::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

impl types::Host for State {}

impl diagnostics::Host for State {
    fn log(&mut self, line: String) -> Result<()> {
        self.console.print((line + "\n").as_bytes());
        Ok(())
    }

    fn report_panic(&mut self, message: String) -> Result<()> {
        Err(Fault::Trap(format!("panicked: {}", text::clip(message.trim(), 3000))).into())
    }
}

impl State {
    fn outcomes(&mut self) -> Result<&mut Outcomes> {
        self.outcomes.as_mut().ok_or_else(|| wasmtime::format_err!("only a finalizer can read all outcomes"))
    }

    fn reading<T>(&self, file: &Source, read: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, String> {
        let path = self.access.readable(file)?;
        read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    fn writing(&mut self, name: &str, bytes: &[u8], how: &OpenOptions) -> Result<()> {
        self.host_call("outputs.write", |state| {
            let path = state.access.writable(name)?;
            let written = how.open(&path).and_then(|mut file| file.write_all(bytes));
            written.map_err(|error| cannot_write(name, error).into())
        })
    }
}

impl files::Host for State {
    fn size(&mut self, file: Source) -> Result<Result<u64, String>> {
        Ok(self.reading(&file, |path| Ok(fs::metadata(path)?.len())))
    }

    fn read(&mut self, file: Source, offset: u64, length: u32) -> Result<Result<Vec<u8>, String>> {
        let read = |path: &Path| {
            let mut file = File::open(path)?;
            let size = file.metadata()?.len();
            let length = size.saturating_sub(offset).min(length.min(READ_LIMIT).into());
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(offset.min(size)))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        Ok(self.host_call("files.read", |state| state.reading(&file, read)))
    }
}

impl outcomes::Host for State {
    fn next(&mut self) -> Result<Option<String>> {
        let unreadable = |error| Fault::Host(format!("cannot read the outcomes: {error}")).into();
        self.outcomes()?.lines.next().transpose().map_err(unreadable)
    }

    fn is_partial(&mut self) -> Result<bool> {
        Ok(self.outcomes()?.partial)
    }
}

impl outputs::Host for State {
    fn write(&mut self, name: String, bytes: Vec<u8>) -> Result<()> {
        self.writing(&name, &bytes, File::options().create(true).write(true).truncate(true))
    }

    fn append(&mut self, name: String, bytes: Vec<u8>) -> Result<()> {
        self.writing(&name, &bytes, File::options().create(true).append(true))
    }
}

impl phases::Host for State {
    fn enter(&mut self, name: String) -> Result<()> {
        self.spans.enter(&name)
    }

    fn leave(&mut self) -> Result<()> {
        if let Some(compute) = &mut self.compute {
            compute.synchronize(&mut self.spans)?;
        }
        self.spans.leave();
        Ok(())
    }
}

impl State {
    /// Only a worker has anything to keep.
    fn set_preparing(&mut self, is_preparing: bool) -> Result<()> {
        if let Some(compute) = &mut self.compute {
            (self.access.is_preparing, compute.backend.keeps_new) = (is_preparing, is_preparing);
        }
        Ok(())
    }
}

impl preparation::Host for State {
    fn enter(&mut self) -> Result<()> {
        self.set_preparing(true)
    }

    fn leave(&mut self) -> Result<()> {
        self.set_preparing(false)
    }
}
