//! What a kernel can include, and half precision.

use std::{fs, sync::LazyLock};

use serde_json::json;
use tallyho_compute::{arrays::to_half, f16};

use super::{KERNELS, Machine, buffer, sound_item};
use crate::support::tools;

/// A setting for an NVRTC that has none of NVIDIA's headers beside it.
static BARE: LazyLock<String> = LazyLock::new(|| {
    let folder = tools().join("bare-nvrtc/only/lib");
    fs::create_dir_all(&folder).unwrap();
    let pattern = tools().join("venv/lib/python3*/site-packages/nvidia/cu13/lib/libnvrtc*");
    for library in glob::glob(pattern.to_str().unwrap()).unwrap().flatten() {
        let link = folder.join(library.file_name().unwrap());
        assert!(link.exists() || fs::hard_link(library, link).is_ok());
    }
    format!("TALLYHO_NVRTC={}", folder.display())
});

#[test]
fn the_standard_headers_and_half_precision_are_the_same_with_nvidias_headers_and_without() {
    // Among them ties, one that a float would take for a tie, subnormal halves, and what overflows.
    let xs =
        [0.1, 2049.0, -2051.0, 2049.0 + 1e-9, 3e-8, -6.1e-5, 1e-3, 65519.0, 65520.0, -300.25, 0.0, 7.0, 1.5];
    let items = [
        json!({"kernel": "limits", "arguments": [{"zeros": 12}]}),
        json!({"kernel": "halves", "threads": 12, "arguments": [{"values": xs}, {"zeros": 12 * 14}]}),
        json!({"kernel": "sum_halves", "threads": 40, "arguments": [{"zeros": 1}]}),
    ];
    let expected = Vec::from_iter((0..12).flat_map(|at| halves(xs[at], xs[at + 1], xs[at ^ 1])));
    assert_eq!(to_half(xs[3]).to_f64(), 2050.0);
    for variables in ["", &BARE] {
        let machine = Machine::new("1");
        machine.launch_with(variables, include_str!("standard.cu"), &items, "").exits(0);
        let outcomes = machine.outcomes();
        let singles = [f32::MAX, f32::MIN_POSITIVE, f32::EPSILON].map(f64::from);
        let others = [
            f64::MIN,
            f64::MIN_POSITIVE,
            f64::EPSILON,
            -32768.0,
            2147483647.0,
            std::f64::consts::PI,
            2.0,
            1.0,
            1.0,
        ];
        assert_eq!(buffer(&outcomes[0], 0), [&singles[..], &others].concat());
        assert_eq!(buffer(&outcomes[1], 1), expected, "{variables}");
        assert_eq!(buffer(&outcomes[2], 0), [390.0]);
    }
}

/// The bits of a row of the kernel's results. A double holds each of these products and sums exactly.
fn halves(x: f64, y: f64, neighbour: f64) -> [f64; 14] {
    let round = |value: f64| to_half(value).to_f64();
    let (a, b) = (round(x), f16::from_f32(y as f32).to_f64());
    let pair = [round(a * b + a) + b, round(b * b + a) + b];
    let results = [
        a,
        b,
        a + b,
        a - b,
        a * b,
        a * b + a,
        -a,
        a.abs(),
        a.max(b),
        (a < b).into(),
        pair[0],
        pair[1],
        a.floor(),
        neighbour,
    ];
    results.map(|value| if value.is_nan() { 0x7fff } else { to_half(value).to_bits() }.into())
}

#[test]
fn cub_and_cooperative_groups_work_where_they_are_installed_and_say_so_where_not() {
    const SOURCE: &str = include_str!("nvidia.cu");
    let items = [json!({"kernel": "collectives", "threads": 64, "arguments": [{"ramp": 64}, {"zeros": 4}]})];
    let machine = Machine::new("1");
    machine.launch(SOURCE, &items, "").exits(0);
    // 257 is a tie in bfloat16, and becomes 256. So is 256² + 256.
    assert_eq!(buffer(&machine.outcomes()[0], 1), [2016.0, 780.0, 47.0, 65536.0]);
    let refused = Machine::new("1").launch_with(&BARE, SOURCE, &items, "").exits(2).says("kernels.cu(6)");
    refused.says("cannot include cooperative_groups.h: it is not among NVIDIA's headers").says("pip install");
}

#[test]
fn a_kernel_cannot_read_the_users_files_and_is_told_why() {
    let machine = Machine::new("1");
    let private = machine.scratch.write("private.txt", "the_private_word\n");
    let climbing = format!("cub/{}{}", "../".repeat(20), private.display());
    for (include, why) in [
        (format!("#include {private:?}"), "neither in the workload's CUDA_SOURCES"),
        ("#include \"private.txt\"".into(), "neither in the workload's CUDA_SOURCES"),
        // It is in the folder of NVIDIA's headers.
        ("#include <nvrtc.h>".into(), "neither in the workload's CUDA_SOURCES"),
        (format!("#include <{climbing}>"), "cannot include cub/../"),
        (format!("#define NAME {private:?}\n#include NAME"), "opens no file"),
    ] {
        let finished = machine.launch(&format!("{include}\n{KERNELS}"), &[sound_item()], "").exits(2);
        let said =
            format!("{:?}", finished.says(&format!("kernels.cu({})", include.lines().count())).says(why));
        assert!(!said.contains("the_private_word") && !said.contains("Permission denied"), "{said}");
    }
    machine
        .launch(&format!("#ifdef ABSENT\n#include <vector>\n#endif\n{KERNELS}"), &[sound_item()], "")
        .exits(0);
}
