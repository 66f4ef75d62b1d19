//! The emulator itself: it computes what a GPU would, and catches what a GPU would let pass.

use serde_json::json;

use super::{KERNELS, Machine, assert_failed, buffer, place_of};
use crate::support::{BINARY, Finish, Finished, Scratch, checkout};

const INSTRUCTIONS: &str = include_str!("instructions.cu");

#[test]
fn a_removed_barrier_is_caught() {
    let machine = Machine::new("1");
    let item = |kernel| json!({"kernel": kernel, "threads": 64, "arguments": [{"ramp": 128}, {"zeros": 64}]});
    machine
        .launch(KERNELS, &["tiles", "tiles_read_too_soon", "tiles_written_too_soon"].map(item), "")
        .exits(1);
    let outcomes = machine.outcomes();
    assert_eq!(buffer(&outcomes[0], 1), Vec::from_iter((0..64).map(|at| f64::from(190 - 2 * at))));
    let (write, read) = (place_of("tile[threadIdx.x] =", KERNELS), place_of("sum += tile", KERNELS));
    for outcome in &outcomes[1..] {
        assert_failed(outcome, "device", &["a race in shared memory", &write, &read]);
    }
}

#[test]
fn races_in_global_memory_are_caught_and_sound_sharing_is_not() {
    const SOURCE: &str = include_str!("races.cu");
    let item = |kernel| json!({"kernel": kernel, "blocks": 3, "threads": 64, "arguments": [{"ramp": 192}, {"zeros": 2}]});
    let racing = [
        ("sum_plainly", "wrote these bytes", "*out += values"),
        ("shift_in_place", "read these bytes", "values[INDEX + 1]"),
        ("shift_by_a_block", "of block 0 read", "values[INDEX + 64]"),
        ("use_the_sum_too_soon", "of block 0 ", "= *out"),
        ("overwrite_a_byte", "of block 0 wrote", "values[0] = 7.5"),
        ("store_again_and_add", "of block 0 wrote", "*same += 2"),
    ];
    let sound = [
        ("sum_atomically", 18336.0),
        ("all_raise_a_flag", 1.0),
        ("store_what_is_there", 5.0),
        ("swap_after_a_barrier", 63.0),
        ("greatest_by_exchange", 191.0),
        ("last_block_sums", 18336.0),
    ];
    let machine = Machine::new("1");
    let kernels = racing.iter().map(|case| case.0).chain(sound.iter().map(|case| case.0));
    machine.launch(SOURCE, &Vec::from_iter(kernels.map(item)), "").exits(1);
    let outcomes = machine.outcomes();
    for (outcome, (_, what, line)) in outcomes.iter().zip(racing) {
        assert_failed(outcome, "device", &["a race in global memory", what, &place_of(line, SOURCE)]);
    }
    for (outcome, (kernel, result)) in outcomes[racing.len()..].iter().zip(sound) {
        assert_eq!(buffer(outcome, 1)[0], result, "{kernel}");
    }
}

#[test]
fn a_removed_bounds_check_is_caught() {
    let machine = Machine::new("1");
    let arguments = json!([{"ramp": 100}, {"i32": 100}, {"f64": 3}]);
    let item = |kernel| json!({"kernel": kernel, "blocks": 2, "threads": 64, "arguments": arguments});
    let beyond_shared =
        json!({"kernel": "poke_shared", "shared": 64, "arguments": [{"zeros": 1}, {"i32": 8}]});
    machine.launch(KERNELS, &[item("scale"), item("scale_unchecked"), beyond_shared], "").exits(1);
    let outcomes = machine.outcomes();
    assert_eq!(buffer(&outcomes[0], 0)[99], 297.0);
    let place = place_of("*= factor", KERNELS);
    let phrases =
        ["out of bounds", "offset 800", "has 800 bytes", "thread [36, 0, 0] of block [1, 0, 0]", &place];
    assert_failed(&outcomes[1], "device", &phrases);
    assert_failed(&outcomes[2], "device", &["out of bounds", "offset 64 of the dynamic shared array"]);
}

#[test]
fn ordinary_kernels_compute_what_the_cpu_does() {
    // Arguments beyond 2^31 take the library's slow reduction, with its carries, call and local array.
    let xs = [0.3, -2.5, 17.25, -1e-3, 80.0, 1e6, -3e12];
    let (a, b, big) = (-1_234_567_i32, 89, 0x0123_4567_89ab_cdef_u64);
    let items = [
        json!({"kernel": "functions", "threads": xs.len(), "arguments": [{"values": xs}, {"zeros": 32 * xs.len()}]}),
        json!({"kernel": "integers", "arguments": [{"zeros": 14}, {"i32": a}, {"i32": b}, {"u64": big}]}),
        json!({"kernel": "roundings", "arguments": [{"zeros": 6}, {"f64": 1}, {"f64": 1e-30}]}),
        json!({"kernel": "cooperate", "threads": 96, "arguments": [{"zeros": 5}]}),
        json!({"kernel": "exotic", "arguments": [{"zeros": 1}]}),
    ];
    let machine = Machine::new("1");
    machine.launch(INSTRUCTIONS, &items, "").exits(1);
    let outcomes = machine.outcomes();

    for (x, row) in xs.into_iter().zip(buffer(&outcomes[0], 1).chunks(32)) {
        let doubles = functions(x, 0.3).map(|value| (value, 1e-15));
        let floats = functions((x as f32).into(), 0.3f32.into()).map(|value| (value, 5e-7));
        for (column, (got, (want, tolerance))) in
            row.iter().zip(doubles.into_iter().chain(floats)).enumerate()
        {
            assert!(
                (got - want).abs() <= tolerance * want.abs(),
                "column {column} of {x}: {got}, not {want}"
            );
        }
    }
    assert_eq!(buffer(&outcomes[1], 0), integers(a, b, big).map(|value| value as f64));
    let singles = [1f32.next_up(), (1f32 / 3.0).next_down()].map(f64::from);
    assert_eq!(buffer(&outcomes[2], 0), [1f64.next_up(), 1f64.next_down(), 1.0, singles[0], singles[1], 2.0]);
    assert_eq!(buffer(&outcomes[3], 0), cooperation().map(|value| value as f64));
    machine.tallyho("logs run 4").exits(0).says("96 threads, 2.5 said");
    assert_failed(&outcomes[4], "device", &["not emulated", "vabsdiff4"]);
}

#[rustfmt::skip]
fn functions(x: f64, exponent: f64) -> [f64; 16] {
    let size = x.abs();
    [
        (-size).exp(), size.ln(), x.sin(), x.cos(), x.atan2(3.0), size.powf(exponent), size.sqrt(), size.sqrt().recip(),
        x.tanh(), x.recip(), x.floor(), x.round_ties_even(), x % 7.0, x.min(1.0), x.cbrt(), size.ln_1p(),
    ]
}

#[rustfmt::skip]
fn integers(a: i32, b: i32, big: u64) -> [i64; 14] {
    let (unsigned, big) = (i64::from(a.cast_unsigned()), big.cast_signed());
    let (ones, zeros, a, b) = (a.count_ones().into(), b.leading_zeros().into(), i64::from(a), i64::from(b));
    [
        a / b, a % b, unsigned / b, a >> 3, unsigned >> 3, a.min(b), ones, zeros, a >> 2, ((a * b) as i16).into(),
        (a as i8).into(), big / 1_000_003, big % b, big >> 44,
    ]
}

fn cooperation() -> [usize; 5] {
    let collatz = |&n: &usize| (n != 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
    let steps = Vec::from_iter((1..=96).map(|n| std::iter::successors(Some(n), collatz).count() - 1));
    [
        steps.iter().sum(),
        steps.iter().filter(|&steps| steps % 2 == 1).count(),
        steps.iter().filter(|&&steps| steps > 50).count(),
        steps.iter().map(|steps| [1, 10, 100, 1000][steps % 4]).sum(),
        (0..96).map(|thread| steps[thread ^ 1] * thread).sum(),
    ]
}

#[test]
fn uuids_are_stable_for_a_host_and_differ_between_hosts() {
    let uuids = |host: &str| Machine::new(&format!("2 --host {host}")).uuids("");
    let (first, second) = (uuids("n1"), uuids("n2"));
    assert_eq!(first, uuids("n1"));
    assert_eq!(
        std::collections::BTreeSet::from_iter([first, second].concat().iter().map(|uuid| &uuid[..12])).len(),
        4
    );
}

#[test]
fn a_mistaken_emulation_is_refused_and_the_checkouts_script_runs_the_command() {
    let scratch = Scratch::new();
    scratch.tallyho("emulate 2 --fault 2:ecc -- true").exits(2).says("there is no card 2");
    scratch.tallyho("emulate 2 --fault 0:melts -- true").exits(2).says("lists the kinds");
    scratch.tallyho("emulate 1 -- no-such-program").exits(2).says("cannot run no-such-program");
    scratch.tallyho("emulate 1 -- sh -c 'exit 7'").exits(7);
    let mut script = scratch.program(checkout().join("tests/emulate-gpus"));
    Finished::from(script.args(["3", "--", BINARY, "devices"]).finish())
        .exits(0)
        .says("on 3 GPUs (Emulated GPU)");
}
