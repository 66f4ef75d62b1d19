//! End-to-end tests: the real binary, real processes and real components. One binary, as each costs a link.
#![allow(clippy::unwrap_used)]

mod arrays;
mod audit;
mod authoring;
mod cuda;
mod dipoles;
mod exec;
mod growth;
mod layout;
mod lifecycle;
mod manifests;
mod needs;
mod neighbours;
mod observe;
mod python;
mod releases;
mod sandbox;
mod slurm;
mod subtract;
mod support;
