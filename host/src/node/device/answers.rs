//! The probe process: answers one question about the GPUs, and exits.

use std::{thread, time::Duration};

use anyhow::ensure;
use tallyho_compute::driver::{
    Context, Driver, Memory, Module, Ordinal, Shape, Staging, Unavailable, nvml, nvrtc::Nvrtc,
};

use super::kernels;
use crate::{
    node::process,
    protocol::devices::{Compiler, Question, Survey},
};

pub fn probe_main() -> anyhow::Result<()> {
    let mut parent = process::connect_to_parent(c"tallyho-probe")?;
    match parent.receive()? {
        None => {}
        Some(Question::Gpus) => parent.send(&survey())?,
        Some(Question::Cards) => parent.send(&nvml::cards().unwrap_or_default())?,
        Some(Question::Readings(uuids)) => nvml::watch(&uuids, |readings| {
            let is_heard = parent.send(&readings).is_ok();
            thread::sleep(Duration::from_millis(200));
            is_heard
        }),
        Some(Question::Compiler) => {
            let describe =
                |Nvrtc { version, path, capabilities, .. }| Compiler { version, path, capabilities };
            parent.send(&Nvrtc::load().map(describe))?;
        }
        Some(Question::Kernels { sources, capability }) => {
            parent.send(&kernels::measure(&sources, capability))?
        }
        Some(Question::Health(uuid)) => {
            parent.send(&exercise(&uuid).map_err(|error| format!("{error:#}")))?
        }
    }
    Ok(())
}

pub fn survey() -> Result<Survey, Unavailable> {
    let driver = Driver::start()?;
    let ordinals = driver
        .ordinals()
        .map_err(|error| Unavailable::new(error.to_string(), "see what `nvidia-smi` says"))?;
    let gpus = ordinals.map(|ordinal| driver.describe(ordinal).map_err(|error| error.to_string())).collect();
    Ok(Survey { driver: driver.version, gpus })
}

pub fn exercise(uuid: &str) -> anyhow::Result<()> {
    // Enough blocks to reach every multiprocessor.
    const SHAPE: Shape = Shape { grid: [1024, 1, 1], block: [128, 1, 1], shared_bytes: 0 };
    let driver = Driver::start()?;
    let found = driver.describe(Ordinal::FIRST)?.uuid;
    ensure!(found == uuid, "the driver gave {found} in its place");
    let context = match Context::new(driver, Ordinal::FIRST) {
        // The worker that is in doubt may itself be what holds a GPU in exclusive mode.
        Err(error) if error.is_busy() => return Ok(()),
        context => context?,
    };
    let sent: Vec<u32> = (0..SHAPE.grid[0] * SHAPE.block[0]).map(|i| i.wrapping_mul(0x9e37_79b9)).collect();
    let mut received = vec![0u32; sent.len()];
    let (memory, mut staging) = (Memory::new(&context, size_of_val(&*sent))?, Staging::new(&context)?);
    let kernel = Module::load(&context, EXERCISE.as_bytes())?.function(c"exercise", vec![8])?;
    staging.upload(&memory, 0, bytemuck::cast_slice(&sent))?;
    kernel.launch(SHAPE, &[memory.address().to_le_bytes()])?;
    staging.download(&memory, 0, bytemuck::cast_slice_mut(&mut received))?;
    let expected = sent.iter().zip(0..).map(|(word, i)| word.wrapping_mul(3).wrapping_add(i));
    let wrong = expected.zip(&received).filter(|(expected, received)| expected != *received).count();
    ensure!(wrong == 0, "a test kernel got {wrong} of {} results wrong", sent.len());
    Ok(())
}

/// Replaces each word `w` at index `i` by `3 w + i`. It is PTX, so that the probe needs no compiler.
const EXERCISE: &str = "
.version 6.0
.target sm_50
.address_size 64
.visible .entry exercise(.param .u64 words) {
    .reg .b32 %r<5>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd0, [words];
    cvta.to.global.u64 %rd0, %rd0;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.s32 %r3, %r0, %r1, %r2;
    mul.wide.u32 %rd1, %r3, 4;
    add.s64 %rd2, %rd0, %rd1;
    ld.global.u32 %r4, [%rd2];
    mad.lo.s32 %r4, %r4, 3, %r3;
    st.global.u32 [%rd2], %r4;
    ret;
}
";
