//! The `srun`s that hold the agents, and the last words of each agent.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    io::{self, PipeReader},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tallyho_core::rundir::LaunchRef;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
    process::{Child, Command},
    sync::mpsc,
    time::timeout,
};

use crate::{
    launch::slurm::{
        Share,
        step::{self, Said},
    },
    node::process::Role,
    protocol::worker::StepRefused,
};

/// How much is kept of what one agent, or one `srun`, has printed.
const LINES: usize = 6;
const LINE_LENGTH: u64 = 1000;

struct Step {
    srun: Child,
    /// By task number.
    nodes: Vec<String>,
    /// What `srun` itself said last.
    said: VecDeque<String>,
}

pub struct Steps {
    steps: Vec<Step>,
    /// Lines by the index of their step, and `None` after the last.
    output: mpsc::UnboundedReceiver<(usize, Option<String>)>,
    /// By node.
    said: HashMap<String, VecDeque<String>>,
    /// The nodes whose agents are known to have ended.
    ended: BTreeSet<String>,
}

impl Steps {
    pub fn start(shares: &[Share], launch: &LaunchRef) -> io::Result<Self> {
        let ((lines, output), mut steps) = (mpsc::unbounded_channel(), Vec::new());
        for group in step::groups(shares) {
            let ((reader, writer), mut command) =
                (io::pipe()?, Command::from(step::agents(shares, &group, Role::Agent, &launch.arguments())?));
            tracing::debug!("srun {:?}", Vec::from_iter(command.as_std().get_args()));
            let srun = command.stdout(writer.try_clone()?).stderr(writer).kill_on_drop(true).spawn()?;
            let (index, lines) = (steps.len(), lines.clone());
            tokio::spawn(async move {
                let _ = read_lines(reader, |line| drop(lines.send((index, Some(line))))).await;
                let _ = lines.send((index, None));
            });
            let nodes = group.iter().map(|share| share.node.clone()).collect();
            steps.push(Step { srun, nodes, said: VecDeque::new() });
        }
        Ok(Self { steps, output, said: HashMap::new(), ended: BTreeSet::new() })
    }

    /// Takes in one line. Gives `None` once every `srun` has ended. It is safe to cancel.
    pub async fn listen(&mut self) -> Option<()> {
        let (index, line) = self.output.recv().await?;
        let step = &mut self.steps[index];
        let Some(line) = line else {
            self.ended.extend(step.nodes.iter().cloned());
            return Some(());
        };
        tracing::debug!("{line}");
        let mut keep = |node: &String, line| keep_last(self.said.entry(node.clone()).or_default(), line);
        match Said::parse(&line) {
            Said::Task(task, text) => step.nodes.get(task).into_iter().for_each(|node| keep(node, text)),
            Said::Ended(nodes) => {
                nodes.iter().for_each(|node| keep(node, &line));
                self.ended.extend(nodes);
            }
            Said::Other => keep_last(&mut step.said, &line),
        }
        Some(())
    }

    /// What `srun` said, if Slurm would not start a step.
    pub fn refusal(&self) -> Option<StepRefused> {
        let mut lines = self.steps.iter().flat_map(|step| &step.said);
        lines.find(|line| step::REFUSALS.iter().any(|words| line.contains(words))).cloned().map(StepRefused)
    }

    pub fn has_ended(&self, node: &str) -> bool {
        self.ended.contains(node)
    }

    /// What a node's agent printed last, or else its `srun`, as the ending of a message.
    pub fn last_words(&self, node: &str) -> String {
        let of_step = || Some(&self.steps.iter().find(|step| step.nodes.iter().any(|it| it == node))?.said);
        let lines = self.said.get(node).or_else(of_step).into_iter().flatten();
        lines.map(|line| format!("\n    {line}")).collect()
    }

    /// Gives the agents `time` to leave, and then has Slurm kill them. `srun` waits for a dead node for ever.
    pub async fn end(mut self, time: Duration) {
        let all_ended = async |steps: &mut [Step]| {
            for step in steps {
                let _ = step.srun.wait().await;
            }
        };
        if timeout(time, all_ended(&mut self.steps)).await.is_err() {
            let running = self.steps.iter().filter_map(|step| Pid::from_raw(step.srun.id()?.cast_signed()));
            running.for_each(|srun| _ = kill_process(srun, Signal::TERM));
            let _ = timeout(Duration::from_secs(1), all_ended(&mut self.steps)).await;
        }
    }
}

fn keep_last(lines: &mut VecDeque<String>, line: &str) {
    lines.drain(..lines.len().saturating_sub(LINES - 1));
    lines.push_back(line.to_owned());
}

async fn read_lines(pipe: PipeReader, mut take: impl FnMut(String)) -> io::Result<()> {
    let (mut pipe, mut line) = (BufReader::new(pipe::Receiver::from_owned_fd(pipe.into())?), Vec::new());
    while (&mut pipe).take(LINE_LENGTH).read_until(b'\n', &mut line).await? > 0 {
        take(String::from_utf8_lossy(&line).trim_end().to_owned());
        line.clear();
    }
    Ok(())
}
