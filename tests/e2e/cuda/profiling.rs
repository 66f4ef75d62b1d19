//! What a profiler of NVTX sees.

use serde_json::json;

use super::general::Project;
use crate::support::{Finish, Finished, checkout};

#[test]
fn attempts_phases_and_launches_are_ranges_that_close_once_even_after_a_trap() {
    let project = Project::new(&[json!("templates"), json!("panic"), json!({"prepared": {}})]);
    let scratch = &project.0.scratch;
    Finished::from(scratch.program(checkout().join("tests/e2e/cuda/build-nvtx")).arg("nvtx.so").finish())
        .exits(0);
    project.run("NVTX_INJECTION64_PATH=./nvtx.so", "--set table=table.npy --workers 1").exits(1);

    let files = glob::glob(scratch.path("nvtx.[0-9]*").to_str().unwrap()).unwrap().flatten();
    let notes = String::from_iter(files.map(|file| std::fs::read_to_string(file).unwrap()));
    assert_eq!(
        notes.replace("push ", "(").replace("pop\n", ")").replace('\n', ""),
        "(item 1 attempt 1(launch fill<float>)(launch fill<int64_t>)(launch fill<__half,WIDTH>))\
         (item 2 attempt 1(outer(inner)))\
         (item 3 attempt 1(prepare)(launch first))"
    );
}
