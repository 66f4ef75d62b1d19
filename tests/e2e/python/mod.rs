//! The Python API, with real interpreters and a real Jupyter kernel.

use std::{env, path::Path};

use crate::support::{BINARY, Finish, Finished, Scratch, checkout, tools};

pub const SOURCE: &str = include_str!("cases.py");

/// Calls the function of this name in `cases.py`.
fn case(name: &str) {
    let scratch = Scratch::new();
    scratch.write("cases.py", SOURCE);
    let path = format!("{}:{}", Path::new(BINARY).with_file_name("").display(), env::var("PATH").unwrap());
    let mut python = scratch.program(tools().join("venv/bin/python"));
    python.env("PATH", path).env("PYTHONPATH", checkout().join("python")).env("CUDA_VISIBLE_DEVICES", "");
    Finished::from(python.env("PYTHONDONTWRITEBYTECODE", "1").args(["cases.py", name]).finish()).exits(0);
}

macro_rules! cases {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            case(stringify!($name));
        }
    )*};
}

cases!(
    does_only_what_is_new,
    a_changed_function_is_a_changed_program,
    failures_raise_with_the_run,
    takes_tables_flags_and_paths,
    bad_input_is_named,
    a_function_works_in_a_worker_as_at_home,
    what_it_reaches_indirectly_is_watched,
    a_setting_that_workers_would_miss_is_refused,
    a_live_run_keeps_its_function,
    interrupting_stops_the_run,
    in_a_notebook
);
