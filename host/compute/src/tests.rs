//! When buffers move between host and device, against a GPU that only takes notes.

use std::sync::{Arc, Mutex};

use crate::*;

type Calls = Arc<Mutex<Vec<&'static str>>>;

/// Its kernel `fault` fails the device at the next wait; any other adds 1 to each byte of its outputs.
#[derive(Default)]
struct Notebook {
    memory: Vec<Vec<u8>>,
    faulted: bool,
    calls: Calls,
}

impl Notebook {
    fn note(&self, call: &'static str) {
        self.calls.lock().unwrap().push(call);
    }
}

impl Gpu for Notebook {
    fn allocate(&mut self, bytes: usize) -> Result<Allocation> {
        self.memory.push(vec![0; bytes]);
        Ok(Allocation { address: self.memory.len() as u64 - 1, bytes })
    }

    fn release(&mut self, _: Allocation) {
        self.note("release");
    }

    fn upload(&mut self, from: &[u8], to: Allocation) -> Result<()> {
        self.note("upload");
        self.memory[to.address as usize].copy_from_slice(from);
        Ok(())
    }

    fn download(&mut self, from: Allocation, to: &mut [u8]) -> Result<()> {
        self.note("download");
        to.copy_from_slice(&self.memory[from.address as usize]);
        self.synchronize()
    }

    fn may_write(&self, _: &str, _: usize) -> bool {
        false
    }

    fn launch(&mut self, launch: &Launch, arguments: &[Argument<(Allocation, Element)>]) -> Result<()> {
        self.faulted |= launch.kernel == "fault";
        for argument in arguments {
            if let Argument::Output((allocation, _)) = argument {
                self.memory[allocation.address as usize].iter_mut().for_each(|byte| *byte += 1);
            }
        }
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        if self.faulted { Err(Error::Fault("an illegal address".into())) } else { Ok(()) }
    }

    fn start_profile(&mut self, _: Instant) -> Result<(), String> {
        Ok(())
    }

    fn end_profile(&mut self) -> Vec<Span> {
        Vec::new()
    }
}

const PAIR: Layout = Layout { element: Element::U8, rows: 1, columns: 2 };

fn kernel(name: &str) -> Launch {
    Launch { kernel: name.into(), grid: [1; 3], block: [1; 3], shared_bytes: 0 }
}

#[test]
fn a_buffer_moves_only_after_the_other_side_was_written() {
    let calls = Calls::default();
    let mut compute =
        Compute::new(Some(Box::new(Notebook { calls: calls.clone(), ..Notebook::default() })), 1 << 30);
    let (input, output) = (compute.create(PAIR).unwrap(), compute.create(PAIR).unwrap());
    compute.values_mut::<u8>(input).unwrap().fill(7);
    for _ in 0..3 {
        compute.launch(&kernel("add"), &[Argument::Input(input), Argument::Output(output)]).unwrap();
    }
    for _ in 0..2 {
        assert_eq!(compute.values::<u8>(input).unwrap(), [7, 7]);
        assert_eq!(compute.values::<u8>(output).unwrap(), [3, 3]);
    }
    compute.values_mut::<u8>(output).unwrap()[0] = 10;
    compute.launch(&kernel("add"), &[Argument::Output(output)]).unwrap();
    assert_eq!(compute.values::<u8>(output).unwrap(), [11, 4]);
    compute.free_all();
    assert_eq!(*calls.lock().unwrap(), ["upload", "download", "upload", "download", "release", "release"]);
}

#[test]
fn a_kept_buffer_is_uploaded_once_and_then_takes_no_host_memory() {
    let calls = Calls::default();
    // There is room for one buffer on the host.
    let mut compute =
        Compute::new(Some(Box::new(Notebook { calls: calls.clone(), ..Notebook::default() })), 8);
    compute.keeps_new = true;
    let kept = compute.create(PAIR).unwrap();
    compute.values_mut::<u8>(kept).unwrap().fill(7);
    for _ in 0..2 {
        compute.end_attempt();
        let output = compute.create(PAIR).unwrap();
        compute.launch(&kernel("add"), &[Argument::Input(kept), Argument::Output(output)]).unwrap();
        assert_eq!(compute.values::<u8>(output).unwrap(), [1, 1]);
    }
    compute.end_attempt();
    assert_eq!(*calls.lock().unwrap(), ["upload", "download", "release", "download", "release"]);
    assert_eq!(compute.values::<u8>(kept).unwrap(), [7, 7]);
    compute.free_all();
    assert!(compute.layout(kept).is_err());
}

#[test]
fn a_device_fault_marks_the_worker() {
    let mut compute = Compute::new(Some(Box::new(Notebook::default())), 1 << 30);
    let buffer = compute.create(PAIR).unwrap();
    compute.launch(&kernel("fault"), &[Argument::Output(buffer)]).unwrap();
    assert!(!compute.is_broken());
    let error = compute.values::<u8>(buffer).unwrap_err();
    assert!(compute.is_broken());
    assert!(matches!(error, Error::Fault(_)));
}

#[test]
fn misuse_is_an_error_that_leaves_the_worker_fit() {
    let mut compute = Compute::new(None, 1 << 30);
    let buffer = compute.create(PAIR).unwrap();
    let mut errors = vec![
        (compute.values::<f64>(buffer).unwrap_err(), "1×2 u8 was given where one of f64"),
        (PAIR.byte_range(1, 2).unwrap_err(), "2 bytes from value 1 on do not fit"),
        (PAIR.byte_range(u64::MAX, 1).unwrap_err(), "do not fit"),
        (compute.launch(&kernel("add"), &[]).unwrap_err(), "cannot be launched on a CPU"),
        (compute.create(Layout { rows: 0, ..PAIR }).unwrap_err(), "would be empty"),
        (compute.create(Layout { rows: usize::MAX, ..PAIR }).unwrap_err(), "larger than any memory"),
    ];
    compute.end_attempt();
    errors.push((compute.values::<u8>(buffer).unwrap_err(), "an earlier item"));
    for (error, cause) in errors {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(!compute.is_broken());
}
