//! How much a manifest may hold.

pub const ITEM_LIMIT: u32 = 10_000_000;

pub const FILE_LIMIT: u64 = 2 << 30;

/// In bytes, after YAML's aliases are expanded.
pub const ENTRY_LIMIT: usize = 1 << 20;

pub const DEPTH_LIMIT: usize = 32;
