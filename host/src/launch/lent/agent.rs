//! The process of a lent agent: it joins whoever coordinates, again after each loss, until it is dismissed or taken back.
//!
//! Its lender writes an urgency to its stdin to take it back. When that closes, the lender has died.

use std::{
    env, io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use tallyho_core::{
    journal,
    model::{Refusal, Term, Urgency},
    rundir::{RunDir, files},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    Offer,
    relay::{End, Relay},
    seeking::seek,
};
use crate::{
    launch::{
        LATE_FILES,
        reception::Invitation,
        remote::{self, Remote},
        slurm::BatchJob,
    },
    node::agent::{self, Arrival},
    protocol::agent::{FromAgent, Loan, ToAgent},
};

/// For how long a coordinator that lives but cannot be reached is tried, by an agent that has worked and one that has not.
const PERSEVERANCE: [Duration; 2] = [Duration::from_mins(10), Duration::from_secs(15)];
/// How long a halted agent's last words may wait for a coordinator.
const LAST_WORDS: Duration = Duration::from_secs(10);

type Leaving = watch::Receiver<Option<Urgency>>;

pub fn main() -> anyhow::Result<()> {
    let argument = env::args().nth(2).unwrap_or_default();
    remote::block_on(run(serde_json::from_str(&argument).context("an offer was expected")?))
}

async fn run(offer: Offer) -> anyhow::Result<()> {
    let (dir, host) = (RunDir::at(&offer.dir)?, crate::launch::slurm::node_name());
    let is_warned = Arc::new(AtomicBool::new(false));
    let mut leaving = listen_for_recall(&is_warned)?;
    let (mut from, mut has_worked, mut failing_since, mut told) = (offer.since, false, None, None);
    loop {
        let prepared = tokio::select! {
            biased;
            _ = leaving.wait_for(Option::is_some) => return Ok(()),
            prepared = prepare(&dir, &offer, from) => prepared?,
        };
        let Some((invitation, loan)) = prepared else { return Ok(()) };
        from = invitation.term;
        match serve(&dir, &offer, invitation, loan, leaving.clone(), &is_warned).await? {
            End::Dismissed => return Ok(()),
            End::Refused(why) => return Err(Refusal::new(format!("{host} cannot join: {why}")).into()),
            End::Lost(why) => {
                (has_worked, failing_since) = (true, None);
                if told.replace(from) != Some(from) {
                    eprintln!("warning: {host} has lost the coordinator, and will join again: {why}");
                }
            }
            End::Unreachable(error) => {
                // One that has died is no reason to give up: another will take its place.
                let is_dead = journal::await_expiry(&dir.journal(), from, Duration::from_secs(2));
                let since = *failing_since.get_or_insert_with(Instant::now);
                failing_since.take_if(|_| is_dead);
                if !is_dead && since.elapsed() > PERSEVERANCE[usize::from(!has_worked)] {
                    return Err(Refusal::new(format!("{host} {error:#}")).into());
                }
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn prepare(dir: &RunDir, offer: &Offer, from: Term) -> anyhow::Result<Option<(Invitation, Loan)>> {
    let Some(invitation) = seek(dir, &offer.listening, from).await? else { return Ok(None) };
    let reference = invitation.launch(dir);
    files::await_late(&reference.path, Instant::now() + LATE_FILES, || reference.path.exists());
    let (launch, _) = reference.read()?;
    let Some(loan) = offer.loan(&launch).await? else { return Ok(None) };
    spawn_blocking(move || agent::clear_earlier_terms(launch.mark)).await?;
    Ok(Some((invitation, loan)))
}

/// Works for one coordinator, and for those to which it hands over.
async fn serve(
    dir: &RunDir,
    offer: &Offer,
    invitation: Invitation,
    loan: Loan,
    mut leaving: Leaving,
    is_warned: &Arc<AtomicBool>,
) -> anyhow::Result<End> {
    let arrival = Arrival::new(loan.inventory.clone()).await.with_patience(LATE_FILES);
    let ((up, outbox), (orders, inbox)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let loan = Loan { inventory: arrival.inventory.clone(), ..loan };
    let relay = Relay { dir: dir.clone(), offer: offer.clone(), loan, outbox, orders: orders.clone() };
    // This thread may wait minutes for a file, and heartbeats must not.
    let (runtime, reference) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, invitation.launch(dir));
    let mut relaying = spawn_blocking(move || runtime.block_on(relay.run(invitation)));

    let mut serving =
        pin!(agent::serve(&reference, arrival, inbox, remote::uplink(&up, Arc::clone(is_warned)), None));
    let served = loop {
        tokio::select! {
            biased;
            Ok(()) = leaving.changed() => {
                let Some(urgency) = *leaving.borrow_and_update() else { continue };
                let _ = up.send(Remote::Says(FromAgent::Leaving(urgency)));
                match urgency {
                    Urgency::Drain => {}
                    Urgency::Halt => drop(orders.send(ToAgent::Halt)),
                    Urgency::Kill => drop(orders.send(ToAgent::Kill)),
                }
            }
            served = &mut serving => break served,
        }
    };
    let _ = up.send(Remote::Leaves(served.as_ref().err().map(|error| format!("{error:#}"))));
    drop(up);
    let end = timeout(LAST_WORDS, &mut relaying).await.unwrap_or(Ok(End::Dismissed))?;
    served.map(|()| end)
}

/// Tells how urgently the agent is to leave, by its stdin and by SIGTERM.
fn listen_for_recall(is_warned: &Arc<AtomicBool>) -> io::Result<Leaving> {
    let (sender, leaving) = watch::channel(None);
    let raise = move |urgency| {
        sender.send_if_modified(|so_far| *so_far < Some(urgency) && so_far.replace(urgency) != Some(urgency));
    };
    let raise_by_line = raise.clone();
    thread::Builder::new().name("recall".into()).stack_size(256 << 10).spawn(move || {
        io::stdin()
            .lines()
            .map_while(Result::ok)
            .filter_map(|line| serde_json::from_str(&line).ok())
            .for_each(&raise_by_line);
        raise_by_line(Urgency::Kill);
    })?;
    let (mut terminations, is_warned) = (signal(SignalKind::terminate())?, Arc::clone(is_warned));
    tokio::spawn(async move {
        while terminations.recv().await.is_some() {
            is_warned.store(true, Ordering::Relaxed);
            // For a step, it may be the start of a grace time, whose end the lender will tell.
            let job = BatchJob::current().filter(|_| env::var_os("SLURM_STEP_ID").is_some());
            let has_time = spawn_blocking(|| {
                job.map(|job| job.standing()).is_some_and(|it| it.is_preempted && it.is_undisturbed())
            });
            raise(if has_time.await.unwrap_or(false) { Urgency::Drain } else { Urgency::Halt });
        }
    });
    Ok(leaving)
}
