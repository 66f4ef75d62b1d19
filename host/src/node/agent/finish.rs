//! The steps between an attempt's end and its report, which may wait for the disk.
//!
//! They run beside the worker, in the order of its attempts. Quick attempts go through them together, and share one
//! sync and one probe of the disk.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tallyho_core::{
    model::{
        Case, ErrorKind, ItemError, Stop,
        event::{Attempted, Slot, Staging},
    },
    rundir::{FileError, RunDir, files, moving},
    schedule::Ending,
};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Node,
    collect::{self, Collected},
    mentions,
};
use crate::protocol::{agent::FromAgent, worker::FrozenTask};

/// How long a quick attempt waits for others.
const GATHERING: Duration = Duration::from_millis(25);
/// From so many attempts with files on, the whole disk is synced in place of each file and folder.
const SHARED_SYNC: usize = 4;
/// A batch system signals all the processes of a job at about the same time. A death by signal waits this long
/// for word that the run is stopping, before it counts against the item.
const SIGNAL_LAG: Duration = Duration::from_millis(250);

/// An attempt that is over.
pub struct Finished {
    pub task: FrozenTask,
    pub ending: Ending,
    /// Its `staging` is where its files are, if it wrote any.
    pub result: Box<Attempted>,
    pub declared: Vec<PathBuf>,
    /// A signal may have been the cause of its failure.
    pub by_signal: bool,
    /// More are about to follow.
    pub has_company: bool,
}

/// One slot's. Dropping it drops what it has not reported.
pub struct Finisher {
    node: Arc<Node>,
    slot: Slot,
    inbox: mpsc::UnboundedSender<Finished>,
    backlog: watch::Sender<usize>,
    _task: JoinSet<()>,
}

impl Finisher {
    /// Once the slot is to `close`, failures no longer count.
    pub fn start(node: Arc<Node>, slot: Slot, close: CancellationToken) -> Self {
        let ((inbox, attempts), backlog) = (mpsc::unbounded_channel(), watch::Sender::new(0));
        let mut task = JoinSet::new();
        task.spawn(serve(Arc::clone(&node), slot.clone(), attempts, backlog.clone(), close));
        Self { node, slot, inbox, backlog, _task: task }
    }

    pub fn add(&self, attempt: Finished) {
        if self.backlog() == 0 && attempt.ending == Ending::Succeeded && !attempt.has_files() {
            return attempt.report(&self.node, &self.slot);
        }
        self.backlog.send_modify(|backlog| *backlog += 1);
        // The task lives as long as this does.
        let _ = self.inbox.send(attempt);
    }

    pub fn backlog(&self) -> usize {
        *self.backlog.borrow()
    }

    /// Waits until at most so many are unreported, or the node is to kill.
    pub async fn catch_up(&self, most: usize) {
        let mut backlog = self.backlog.subscribe();
        self.node.kill.run_until_cancelled(backlog.wait_for(|&backlog| backlog <= most)).await;
    }
}

async fn serve(
    node: Arc<Node>,
    slot: Slot,
    mut attempts: mpsc::UnboundedReceiver<Finished>,
    backlog: watch::Sender<usize>,
    close: CancellationToken,
) {
    let mut batch = Vec::new();
    while attempts.recv_many(&mut batch, usize::MAX).await > 0 {
        let deadline = Instant::now() + GATHERING;
        while batch.last().is_some_and(|last| last.has_company)
            && matches!(timeout_at(deadline, attempts.recv_many(&mut batch, usize::MAX)).await, Ok(1..))
        {
        }
        if batch.iter().any(|attempt| attempt.by_signal && attempt.is_failure()) {
            close.run_until_cancelled(sleep(SIGNAL_LAG)).await;
        }
        for attempt in batch.iter_mut().filter(|attempt| attempt.is_failure() && close.is_cancelled()) {
            attempt.ending = Ending::Interrupted;
        }
        let (shared, mut taken) = (Arc::clone(&node), std::mem::take(&mut batch));
        let finishing = spawn_blocking(move || {
            finish(&shared, &mut taken);
            taken
        });
        let finished = finishing.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let count = finished.len();
        finished.into_iter().for_each(|attempt| attempt.report(&node, &slot));
        backlog.send_modify(|backlog| *backlog -= count);
    }
}

fn finish(node: &Node, batch: &mut [Finished]) {
    let mut with_files = Vec::new();
    for attempt in
        batch.iter_mut().filter(|attempt| attempt.ending == Ending::Succeeded && attempt.has_files())
    {
        match attempt.collect(node) {
            Ok(collected) => with_files.push((attempt, collected)),
            Err(error) => attempt.reject(node, error),
        }
    }
    if !with_files.is_empty() {
        secure(node, with_files);
    }
    // Nothing is charged to an item before the disk has been probed.
    let failures = Vec::from_iter(batch.iter_mut().filter(|attempt| attempt.is_failure()));
    let beside = Vec::from_iter(failures.iter().flat_map(|attempt| attempt.probed_files()));
    if !failures.is_empty()
        && let Err(error) = node.disk.probe(&beside)
    {
        interrupt(node, failures, error);
    }
}

/// Syncs the attempts' files, and makes sure that the disk had room for them.
fn secure(node: &Node, attempts: Vec<(&mut Finished, Collected)>) {
    let synced = (attempts.len() >= SHARED_SYNC).then(|| node.disk.sync_all()).flatten();
    let (mut secured, mut staged) = (Vec::new(), None);
    for (attempt, collected) in attempts {
        match collected.sync(synced) {
            Ok(()) => {
                attempt.accept(node, collected);
                staged = staged.or(attempt.result.staging.map(|staging| node.dir.staging(staging)));
                secured.push(attempt);
            }
            Err(error) => attempt.reject(node, error),
        }
    }
    let confirm = || {
        if let Some(folder) = staged.as_ref().and_then(|staged| staged.parent()) {
            files::sync_folder(folder).map_err(FileError::at(folder))?;
        }
        let beside = Vec::from_iter(secured.iter().flat_map(|attempt| attempt.probed_files()));
        if node.launch.job.program().is_some() { node.disk.confirm(&beside) } else { Ok(()) }
    };
    if let Err(error) = confirm() {
        interrupt(node, secured, error);
    }
}

/// The disk has refused, which stops the run and costs the attempts' items nothing.
fn interrupt(node: &Node, attempts: Vec<&mut Finished>, error: FileError) {
    for attempt in attempts {
        attempt.result.artifacts.clear();
        attempt.result.error = Some(ItemError::new(ErrorKind::BadOutput, error.to_string()));
        attempt.ending = Ending::Interrupted;
    }
    (node.send)(FromAgent::Stop(Stop::from(error)));
}

impl Finished {
    pub fn is_failure(&self) -> bool {
        matches!(self.ending, Ending::Failed | Ending::Lost | Ending::OutOfMemory(_))
    }

    fn has_files(&self) -> bool {
        self.result.staging.is_some() || !self.declared.is_empty()
    }

    /// The declared files beside which a probe may be written. One in an input folder could change its time.
    fn probed_files(&self) -> impl Iterator<Item = PathBuf> {
        let is_in_input = |file: &PathBuf| {
            let mut inputs = self.task.item.inputs.iter();
            inputs.any(|input| file.parent().is_some_and(|folder| folder.starts_with(&input.path)))
        };
        self.declared.iter().filter(move |file| !is_in_input(file)).cloned()
    }

    fn collect(&self, node: &Node) -> Result<Collected, collect::Error> {
        let staged = self.result.staging.map(|staging| node.dir.staging(staging));
        if let Some(staged) = staged.as_ref().filter(|_| node.launch.job.program().is_some()) {
            let work = RunDir::work(self.task.attempt);
            moving::relink(staged, &[work.join(RunDir::OUT), work]);
        }
        collect::artifacts(staged.as_deref(), &RunDir::outputs_of(&self.task.item.id), &self.declared)
    }

    fn accept(&mut self, node: &Node, Collected { artifacts, .. }: Collected) {
        let staged = node.dir.staging(Staging(self.task.attempt));
        if node.launch.job.program().is_some() {
            let place = RunDir::outputs_of(&self.task.item.id);
            self.result.warnings.extend(mentions::check(
                &artifacts,
                &staged,
                &place,
                self.task.attempt,
                &node.secrets,
            ));
        }
        let has_only_folders = !artifacts.iter().any(|artifact| artifact.path.is_relative());
        if self.result.staging.take_if(|_| has_only_folders).is_some() {
            files::discard(&staged);
        }
        self.result.artifacts = artifacts;
    }

    fn reject(&mut self, node: &Node, error: collect::Error) {
        match error {
            collect::Error::Refused(error) => interrupt(node, vec![self], error),
            collect::Error::BadOutput(message) => {
                self.result.error = Some(ItemError::new(ErrorKind::BadOutput, message));
                self.ending = Ending::Failed;
            }
        }
    }

    fn report(self, node: &Node, slot: &Slot) {
        let Self { task: FrozenTask { index, attempt, number, item, .. }, ending, result, .. } = self;
        if !node.launch.checks.is_empty() {
            let case = Case::new((index, item), (attempt, number), slot.worker.clone(), (*result).clone());
            node.uncommitted().insert(attempt, case);
        }
        (node.send)(FromAgent::Ended { slot: slot.slot, attempt, ending, result });
    }
}
