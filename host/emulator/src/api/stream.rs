//! Streams and events.

use std::{sync::atomic::Ordering, time::Instant};

use super::{BLOCKS, Handle, Out, export, give, in_context, note};
use crate::{
    context::{Context, Event},
    fault::{Code, Result},
};

// Of `CUevent_flags`.
const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

/// For a wait in which a real driver would keep its CPU busy.
fn note_spinning_unless(blocks: bool) {
    if !blocks {
        note("spin");
    }
}

fn passed(context: &mut Context, event: Handle) -> Result<Instant> {
    let event = event.within(&mut context.events)?;
    Code::NOT_READY.unless(event.pending == 0)?;
    event.passed.ok_or(Code::INVALID_HANDLE.into())
}

fn wait_for(context: &mut Context, event: Handle) -> Result<()> {
    event.within(&mut context.events)?;
    context.work_until(|context| context.events[event.index()].pending == 0)
}

export! {
    fn cuStreamCreate(out: Out<Handle>, _flags: u32) {
        // The handles 1 and 2 name the default streams.
        in_context(|_| give(out, Handle(3)))
    }

    fn cuStreamDestroy_v2(_stream: Handle) {
        in_context(|_| Ok(()))
    }

    fn cuStreamSynchronize(_stream: Handle) {
        note_spinning_unless(BLOCKS.load(Ordering::Relaxed));
        in_context(Context::finish)
    }

    fn cuEventCreate(out: Out<Handle>, flags: u32) {
        in_context(|context| {
            let is_timed = flags & DISABLE_TIMING == 0;
            Code::OUT_OF_MEMORY.unless(!(is_timed && context.device.has_fault("no-timers")))?;
            context.events.push(Event { is_timed, blocks: flags & BLOCKING_SYNC != 0, pending: 0, passed: None });
            give(out, Handle::to(context.events.len() - 1))
        })
    }

    fn cuEventDestroy_v2(event: Handle) {
        in_context(|context| event.within(&mut context.events).map(drop))
    }

    fn cuEventRecord(event: Handle, _stream: Handle) {
        in_context(|context| {
            event.within(&mut context.events)?.pending += 1;
            context.enqueue(move |context| {
                let event = event.within(&mut context.events)?;
                *event = Event { pending: event.pending - 1, passed: event.is_timed.then_some(context.clock), ..*event };
                Ok(())
            })
        })
    }

    fn cuEventSynchronize(event: Handle) {
        in_context(|context| {
            note_spinning_unless(event.within(&mut context.events)?.blocks);
            wait_for(context, event)
        })
    }

    fn cuEventQuery(event: Handle) {
        in_context(|context| wait_for(context, event))
    }

    fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) {
        in_context(|context| give(out, (passed(context, end)? - passed(context, start)?).as_secs_f32() * 1e3))
    }
}
