//! All that the host keeps for one instance of a guest.

use std::{
    fs::File,
    io::{BufReader, Lines},
    time::Instant,
};

use tallyho_compute::arrays::RecentFiles;
use tallyho_core::model::Problem;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::{Access, Compute, Spans, WholeRun, budget::Budget, console::Console};

/// The most handles that a guest may hold at once.
const HANDLE_LIMIT: usize = 65_536;
const WARNING_LIMIT: usize = 8;

pub struct State {
    /// It comes before `compute`, so that buffers are dropped before their device.
    pub table: ResourceTable,
    pub access: Access,
    pub arrays: RecentFiles,
    pub budget: Budget,
    pub spans: Spans,
    pub console: Console,
    /// For the report of a worker's current attempt.
    pub warnings: Vec<Problem>,
    /// In a worker, and without a GPU for a finalizer.
    pub compute: Option<Compute>,
    /// Only for a finalizer.
    pub outcomes: Option<Outcomes>,
    /// Only for a validator of the whole run, or one that reads rules.
    pub whole_run: Option<WholeRun>,
    /// The most bytes that the guest may hand over in one reply or host call.
    pub(super) transfer_limit: usize,
    /// Made on first use, as most guests have no WASI.
    wasi: Option<WasiCtx>,
}

/// What a finalizer merges.
pub struct Outcomes {
    pub lines: Lines<BufReader<File>>,
    pub partial: bool,
}

impl State {
    /// What it takes to explain a fault: the guest's log, and how much it may hand over.
    pub(super) fn circumstances(&self) -> (&Console, usize) {
        (&self.console, self.transfer_limit)
    }

    /// For a guest that judges an outcome or describes itself, within `memory` bytes.
    pub fn confined(access: Access, memory: u64) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(HANDLE_LIMIT);
        Self {
            table,
            access,
            arrays: RecentFiles::default(),
            budget: Budget::new(memory),
            spans: Spans::start(false),
            console: Console::default(),
            warnings: Vec::new(),
            compute: None,
            outcomes: None,
            whole_run: None,
            transfer_limit: 4 << 20,
            wasi: None,
        }
    }

    /// For a guest that does the user's work, and may use as much memory as a program could.
    pub fn working(access: Access) -> Self {
        Self { transfer_limit: 2 << 30, ..Self::confined(access, u64::MAX) }
    }

    /// Until it has, nothing that it says can depend on the time or on chance.
    pub fn has_used_wasi(&self) -> bool {
        self.wasi.is_some()
    }

    /// Keeps each warning once, and only the first few.
    pub(super) fn warn(&mut self, warning: Problem) {
        if self.warnings.len() < WARNING_LIMIT && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Does the work of a host function, which becomes a span if the attempt is being profiled.
    pub fn host_call<T>(&mut self, name: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        if !self.spans.profiling() {
            return work(self);
        }
        let start = Instant::now();
        let result = work(self);
        self.spans.add("host-call", name, start, start.elapsed());
        result
    }
}

/// WASI with clocks, random numbers and a console: no folder, variable, argument or socket.
impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.get_or_insert_with(|| {
            let mut wasi = WasiCtx::builder();
            wasi.stdout(self.console.clone()).stderr(self.console.clone()).max_random_size(4 << 20);
            wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build()
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}
