//! Judges outcomes on a few checkers, and gives exactly one verdict for each, whatever becomes of them.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tallyho_core::model::{AttemptId, Case, Code, ItemIndex, Problem};
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    link::{Link, Lost, TRIES},
    standings::Standings,
};
use crate::protocol::checker::{Assignment, Judge, PoolSetup, Request, Verdict};

/// A batch grows while it is judged within this time, so quick cases share messages and slow ones share checkers.
const BATCH_TIME: Duration = Duration::from_millis(50);
const BATCH_LIMIT: usize = 256;

#[derive(Debug)]
pub enum Judged {
    Verdict {
        index: ItemIndex,
        attempt: AttemptId,
        problems: Vec<Problem>,
    },
    /// A validator cannot be loaded. This is told once, and every verdict from then on has the problem too.
    Malformed(Problem),
}

pub struct Pool {
    cases: mpsc::UnboundedSender<Case>,
    lanes: JoinSet<()>,
    stop: CancellationToken,
}

struct Shared {
    setup: PoolSetup,
    judges: Vec<Judge>,
    standings: Mutex<Standings>,
    cases: tokio::sync::Mutex<mpsc::UnboundedReceiver<Case>>,
    /// Wakes one more lane.
    backlog: Notify,
    judged: mpsc::UnboundedSender<Judged>,
}

impl Pool {
    /// Starts loading the validators in one checker. Up to `size` are used once cases have to wait.
    pub fn start(setup: PoolSetup, size: usize, judged: mpsc::UnboundedSender<Judged>) -> Self {
        let (cases, waiting) = mpsc::unbounded_channel();
        let judges = setup.judges();
        let standings = Mutex::new(Standings::new(judges.len()));
        let shared = Arc::new(Shared {
            setup,
            judges,
            standings,
            cases: waiting.into(),
            backlog: Notify::new(),
            judged,
        });
        let (mut lanes, stop) = (JoinSet::new(), CancellationToken::new());
        for number in 0..size.max(1) {
            let (mut lane, stop) = (Lane { shared: shared.clone(), link: Link::default() }, stop.clone());
            lanes.spawn(async move {
                stop.run_until_cancelled(lane.run(number == 0)).await;
                lane.link.close().await;
            });
        }
        Self { cases, lanes, stop }
    }

    /// Never waits: the caller bounds how many cases are unanswered.
    pub fn submit(&self, case: Case) {
        // The receiver lives as long as the lanes do, so this cannot fail.
        let _ = self.cases.send(case);
    }

    /// Ends the checkers at once. A case that has no verdict yet stays unjudged.
    pub async fn shutdown(mut self) {
        self.stop.cancel();
        while self.lanes.join_next().await.is_some() {}
    }
}

impl Shared {
    fn standings(&self) -> MutexGuard<'_, Standings> {
        self.standings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, news: Judged) {
        // Whoever has stopped listening has no use for it.
        let _ = self.judged.send(news);
    }

    fn deliver(&self, case: &Case, problems: Vec<Problem>) {
        self.tell(Judged::Verdict { index: case.index, attempt: case.attempt, problems });
    }

    fn accept(&self, Assignment { case, excused }: &Assignment, verdict: Verdict) {
        self.standings().answered(excused);
        for (validator, log) in verdict.logs {
            tracing::debug!("{validator} on {}: {log}", case.outcome.id);
        }
        self.deliver(case, verdict.problems);
    }

    fn give_up(&self, Assignment { case, excused }: &Assignment, cause: &str) {
        let message = format!(
            "this outcome was not judged in {TRIES} tries: {cause}; run `tallyho audit` to try again"
        );
        let known = excused.iter().map(|(_, problem)| problem.clone());
        self.deliver(case, known.chain([Problem::error(Code::CheckerLost, message)]).collect());
    }
}

/// Keeps one checker busy.
struct Lane {
    shared: Arc<Shared>,
    link: Link,
}

impl Lane {
    async fn run(&mut self, first: bool) {
        if !first {
            self.shared.backlog.notified().await;
        }
        if !self.shared.judges.is_empty() {
            // If this fails, it is tried again for the first case, which can carry the blame.
            let _ = self.open().await;
        }
        let mut size = 1;
        loop {
            let mut cases = Vec::new();
            let mut waiting = self.shared.cases.lock().await;
            if waiting.recv_many(&mut cases, size).await == 0 {
                return;
            }
            if !waiting.is_empty() {
                self.shared.backlog.notify_one();
            }
            drop(waiting);
            let (started, taken) = (Instant::now(), cases.len());
            self.judge(
                cases.into_iter().map(|case| Arc::new(Assignment { case, excused: Vec::new() })).collect(),
            )
            .await;
            size = if started.elapsed() < BATCH_TIME {
                size.max(taken * 2).min(BATCH_LIMIT)
            } else {
                taken.div_ceil(4)
            };
        }
    }

    /// Delivers a verdict for each case.
    async fn judge(&mut self, mut batch: VecDeque<Arc<Assignment>>) {
        // Any case of a batch may have killed the checker, so from then on each goes alone and answers for itself.
        let (mut alone, mut deaths) = (false, 0);
        while !batch.is_empty() {
            let count = if alone { 1 } else { batch.len() };
            match self.ask(&mut batch, count).await {
                Ok(()) => deaths = 0,
                Err(Lost::Overran(overrun)) => {
                    if let (Some(front), Some(judge)) =
                        (batch.front_mut(), self.shared.judges.get(overrun.judge))
                    {
                        Arc::make_mut(front).excused.push((overrun.judge, overrun.problem(judge)));
                        self.shared.standings().timed_out(overrun.judge, judge);
                    }
                }
                Err(Lost::Died(cause)) => {
                    tracing::debug!("{cause}");
                    deaths += u32::from(count == 1);
                    alone = true;
                    if let Some(front) = batch.pop_front_if(|_| deaths == TRIES) {
                        self.shared.give_up(&front, &cause);
                        deaths = 0;
                    }
                }
            }
        }
    }

    /// Has the first `count` cases judged, and takes those that were off the batch.
    async fn ask(&mut self, batch: &mut VecDeque<Arc<Assignment>>, count: usize) -> Result<(), Lost> {
        self.open().await?;
        let shared = &self.shared;
        let request = |assignment: &mut Arc<Assignment>| {
            shared.standings().excuse(&mut Arc::make_mut(assignment).excused);
            Request::Judge(assignment.clone())
        };
        let requests: Vec<_> = batch.iter_mut().take(count).map(request).collect();
        let answered = |verdict| {
            if let Some(assignment) = batch.pop_front() {
                shared.accept(&assignment, verdict);
            }
        };
        self.link.ask_all(&requests, answered).await
    }

    /// Makes sure of a checker that has loaded every judge who is still asked.
    async fn open(&mut self) -> Result<(), Lost> {
        let mut deaths = vec![0; self.shared.judges.len()];
        while !self.link.is_open() {
            self.link.ask::<()>(&Request::Setup(self.shared.setup.clone())).await?;
            for (at, (judge, deaths)) in self.shared.judges.iter().zip(&mut deaths).enumerate() {
                if !self.link.is_open() || self.shared.standings().is_absent(at) {
                    continue;
                }
                let problem = match self.link.ask::<Result<(), Problem>>(&Request::Load(at)).await {
                    Ok(Ok(())) => continue,
                    Ok(Err(problem)) => problem,
                    Err(Lost::Overran(overrun)) => overrun.problem(judge),
                    Err(Lost::Died(_)) if *deaths + 1 < TRIES => {
                        *deaths += 1;
                        continue;
                    }
                    Err(Lost::Died(cause)) => {
                        judge.problem(Code::CheckerLost, &format!("was not loaded: {cause}"))
                    }
                };
                if self.shared.standings().dismiss(at, &problem) {
                    self.shared.tell(Judged::Malformed(problem));
                }
            }
        }
        Ok(())
    }
}
