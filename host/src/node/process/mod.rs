//! Starts and ends the processes of a run.

mod child;
mod countdown;
pub mod mark;
mod parent;
mod role;
mod socket;
pub mod table;
pub mod tree;
pub mod usage;

pub use child::{Child, describe_exit, ignore_warnings};
pub use countdown::{Countdown, Stopwatch};
pub use parent::connect_to_parent;
pub use role::Role;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit on open files, often 1,024, since each worker and node takes a few.
pub fn allow_many_files() {
    const WANTED: u64 = 16_384;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.map_or(WANTED, |maximum| maximum.min(WANTED))));
    // With the old limit, all but the largest runs work too.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
