//! What the term does about each piece of news from its launcher and its agents.

use super::Driver;
use crate::{
    agent::{FromAgent, ToAgent},
    coordinator::{
        Fatal,
        nodes::{News, NodeId},
    },
    model::{Code, Problem, Urgency, event::Event, text},
    schedule::Ending,
};

impl Driver<'_> {
    pub(super) fn hear(&mut self, news: News) -> Result<(), Fatal> {
        match news {
            // Dropping the link sends a latecomer away.
            News::Joined { .. } if self.placed || self.dismissed.is_some() => Ok(()),
            News::Joined { node, inventory, link } => {
                let facts = serde_json::to_value(&inventory).unwrap_or_default();
                self.desk.book.record(Event::Node { host: inventory.host.clone(), facts })?;
                self.desk.nodes.join(node, *inventory, link);
                Ok(())
            }
            News::AllJoined if self.dismissed.is_some() => Ok(()),
            News::AllJoined => self.place(),
            News::Message(node, message) => self.message(node, message),
            News::Left { node, why } => self.node_left(node, why),
            News::Problem(problem) => self.desk.book.report(problem),
            News::Stop(stop, urgency) => self.stop(stop, urgency),
        }
    }

    fn message(&mut self, node: NodeId, message: FromAgent) -> Result<(), Fatal> {
        let (dispatcher, desk) = (&mut self.dispatcher, &mut self.desk);
        match message {
            FromAgent::Ready { slot, devices } => dispatcher.ready(desk, slot, &devices),
            FromAgent::Idle { slot, log } => dispatcher.idle(desk, slot, log),
            FromAgent::Ended { attempt, ending, result } => {
                // Whatever stopped the run may have stopped this attempt a moment sooner.
                let excused =
                    self.dismissed.is_some() && !matches!(ending, Ending::Succeeded | Ending::Unrunnable);
                dispatcher.ended(desk, attempt, if excused { Ending::Interrupted } else { ending }, result)
            }
            FromAgent::Doubted { slot, attempts, problem } => desk.book.doubt(slot, attempts, problem),
            FromAgent::Stream(stream) => desk.book.record(Event::Stream(stream)),
            FromAgent::StreamEnded { since, last, is_orderly } => {
                desk.book.end_stream(since, last, is_orderly)
            }
            FromAgent::Warning(problem) => desk.book.record(Event::Problem(problem)),
            FromAgent::Retired { slot, reason } => dispatcher.retired(desk, slot, reason),
            FromAgent::Refused { slot, reason } => {
                self.was_refused = true;
                dispatcher.retired(desk, slot, reason)
            }
            FromAgent::Probed { device, fault } => dispatcher.probed(desk, &device, fault),
            FromAgent::Judged(verdict) if self.judging.answered(node, verdict.attempt) => {
                desk.book.record(Event::Verdict(verdict))
            }
            FromAgent::Malformed(problem) if !self.announced.contains(&problem) => {
                let audit = desk.book.run.dir.command("audit");
                let name = text::shell_word(problem.validator.as_deref().unwrap_or("NAME"));
                tracing::warn!(
                    "{}: {}\n  the run goes on but cannot pass; afterwards: {audit} --validator {name}=FIXED.wasm",
                    problem.code,
                    problem.message,
                );
                self.announced.push(problem);
                Ok(())
            }
            FromAgent::Judged(_) | FromAgent::Malformed(_) => Ok(()),
            FromAgent::Post(letter) => {
                // If that node is lost, all have been told so.
                if let Some(node) = desk.nodes.find(&letter.to.host) {
                    desk.nodes.post(node, ToAgent::Post(letter));
                }
                Ok(())
            }
            FromAgent::Stop(stop) => self.stop(stop, Urgency::Halt),
        }
    }

    pub(super) fn node_left(&mut self, node: NodeId, why: Option<String>) -> Result<(), Fatal> {
        let Some(host) = self.desk.nodes.leave(node) else { return Ok(()) };
        self.judging.close(node);
        if self.dismissed.is_some() {
            return self.dispatcher.node_left(
                &mut self.desk,
                node,
                "the attempt was stopped",
                Ending::Interrupted,
            );
        }
        let why = format!("the node {host} was lost: {}", why.as_deref().unwrap_or("its agent left"));
        self.desk.book.report(Problem::warning(Code::NodeLost, &why))?;
        self.dispatcher.node_left(&mut self.desk, node, &why, Ending::Lost)?;
        if self.desk.book.run.spec.job.mpi().is_some() {
            self.desk.nodes.post_all(|| ToAgent::Lost(host.clone()));
        }
        Ok(())
    }
}
