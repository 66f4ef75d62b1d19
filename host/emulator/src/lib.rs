//! A stand-in for `libcuda.so` and `libnvidia-ml.so` that runs kernels by interpreting their PTX.
//!
//! It is stricter than a GPU. It reports every access outside an allocation and races in shared and global memory,
//! fills new memory with rubbish, and does queued work only once the host waits for it. It says nothing about
//! speed. `tallyho emulate` sets it up.
//!
//! A module's text goes from [`ptx`] (syntax) through [`translate`] to a [`program`], which [`run`] executes
//! 32 threads at a time. [`api`] holds the exported functions, over a [`context`] for each device of the
//! [`machine`].

mod api;
mod context;
mod cubin;
mod fault;
mod heap;
mod machine;
mod program;
mod ptx;
mod run;
mod translate;
mod usage;
