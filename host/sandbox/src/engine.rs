//! Sets wasmtime up for this machine, and turns files into guests.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustix::process::{Resource, getrlimit};
use tallyho_compute::cache::{Cache, Key};
use tallyho_core::model::Digest;
use wasmtime::{
    Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails,
    component::{Component, Linker},
};

use crate::{Fault, Guest, State, arrays, budget, compute, fault, format, imports};

/// With less address space than this, memories do without the 4 GiB reservation that spares bounds checks.
const AMPLE_ADDRESS_SPACE: u64 = 1 << 40;

pub struct Sandbox {
    linker: Linker<State>,
    cache_trouble: Option<String>,
}

impl Sandbox {
    pub fn new() -> Result<Self, Fault> {
        let linker = link().map_err(|error| Fault::Host(fault::brief(&error)))?;
        Ok(Self { linker, cache_trouble: None })
    }

    /// Compiles and links a component, without running any of it.
    pub fn load(&mut self, bytes: &[u8]) -> Result<Guest, Fault> {
        let engine = self.linker.engine();
        let (cache, key) = (Cache::locate(), cache_key(engine, bytes));
        if let Some(component) = cache.as_ref().ok().and_then(|cache| cached(engine, cache, key)) {
            return Guest::link(&self.linker, &component);
        }
        let component = Component::from_binary(engine, &format::component(bytes)?).map_err(|error| {
            let invalid = || {
                Fault::Unloadable(format!(
                    "it is not WebAssembly that the sandbox can run: {}",
                    fault::brief(&error)
                ))
            };
            Fault::from_system(&error).unwrap_or_else(invalid)
        })?;
        let code = component.serialize().map_err(|error| fault::brief(&error));
        self.cache_trouble = cache.and_then(|cache| cache.write(key, &code?)).err();
        Guest::link(&self.linker, &component)
    }

    /// Why the component that was last compiled could not be cached.
    pub fn cache_trouble(&self) -> Option<String> {
        self.cache_trouble.clone()
    }
}

/// Covers the component, and the compiler's version, settings and CPU features.
fn cache_key(engine: &Engine, bytes: &[u8]) -> Key {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    Key::of(&format!("component {} {}", Digest::of(bytes), settings.finish()))
}

#[allow(unsafe_code)]
fn cached(engine: &Engine, cache: &Cache, key: Key) -> Option<Component> {
    let code = cache.read(key)?;
    // SAFETY: The bytes must be what `Component::serialize` gave. Nothing else is written under this key,
    // and the cache gives only whole entries that no other user can have written.
    unsafe { Component::deserialize(engine, code) }.ok()
}

fn link() -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(&engine()?);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    // The worlds of arrays and compute name interfaces that they take types from, and so link them again.
    linker.allow_shadowing(true);
    arrays::link(&mut linker)?;
    compute::link(&mut linker)?;
    imports::link(&mut linker)?;
    Ok(linker)
}

/// The pool takes much address space, so where the system refuses it each instance maps its own memory.
fn engine() -> wasmtime::Result<Engine> {
    let pooled = address_space_limit().is_none().then(|| Engine::new(config().allocation_strategy(pool())));
    pooled.and_then(Result::ok).map_or_else(|| Engine::new(&config()), Ok)
}

fn address_space_limit() -> Option<u64> {
    getrlimit(Resource::As).current.filter(|&limit| limit < AMPLE_ADDRESS_SPACE)
}

/// Mapping and unmapping would be half the cost of a small verdict. A pool resets a memory in place.
///
/// One instance lives at a time, so these totals are also the limits of one component.
fn pool() -> PoolingAllocationConfig {
    const SLOTS: u32 = budget::MEMORY_LIMIT as u32;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(SLOTS).max_memories_per_module(SLOTS).total_stacks(0);
    pool.total_tables(2 * SLOTS).max_tables_per_module(SLOTS).table_elements(1 << 20);
    pool.max_core_instance_size(16 << 20).max_component_instance_size(64 << 20);
    // Without the kernel's list of touched pages, all that stays resident would have to be rewritten each time.
    if PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Auto).linear_memory_keep_resident(8 << 20).table_keep_resident(1 << 20);
    }
    pool
}

fn config() -> Config {
    let mut config = Config::new();
    config.wasm_backtrace_details(WasmBacktraceDetails::Disable).native_unwind_info(false);
    if let Some(limit) = address_space_limit() {
        // A memory that outgrows its room is copied, so it gets as much as the host can spare.
        let room = (limit / 5).min(1 << 30).next_multiple_of(64 << 20);
        config.memory_reservation(0).memory_reservation_for_growth(room).memory_guard_size(64 << 10);
        // Each compiling thread would take a stack and an arena of the allocator.
        config.parallel_compilation(false);
    }
    if getrlimit(Resource::Fsize).current.is_some() {
        // The image of a memory is a file, and writing it past `ulimit -f` would kill the process.
        config.memory_init_cow(false);
    }
    config
}
