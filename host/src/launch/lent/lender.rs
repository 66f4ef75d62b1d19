//! Starts the agents that a machine or an allocation lends, and takes them back.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{ChildStdin, Command, ExitStatus, Stdio},
    sync::{Arc, OnceLock},
    thread,
};

use tallyho_core::model::Urgency;
use tokio_util::sync::CancellationToken;

use super::Offer;
use crate::{launch::slurm::step, node::process::Role};

/// When it is dropped, the agents kill their workers and exit.
pub struct Lender {
    inputs: Vec<ChildStdin>,
    /// It is cancelled once all agents have exited.
    pub gone: CancellationToken,
    failure: Arc<OnceLock<ExitStatus>>,
}

impl Lender {
    /// `by_srun`, on each node of the offer's shares, or else on this machine.
    pub fn start(offer: &Offer, by_srun: bool) -> io::Result<Self> {
        let argument = [serde_json::to_string(offer)?.into()];
        let commands = if by_srun {
            let start = |group: Vec<_>| step::agents(&offer.shares, &group, Role::Lent, &argument);
            step::groups(&offer.shares).into_iter().map(start).collect::<io::Result<_>>()?
        } else {
            // This path names the running version even if the file has since been replaced.
            let mut command = Command::new("/proc/self/exe");
            command.arg0("tallyho").arg(Role::Lent.argument()).args(&argument).process_group(0);
            vec![command]
        };
        let spawn = |mut command: Command| command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        let mut children = commands.into_iter().map(spawn).collect::<io::Result<Vec<_>>>()?;
        let inputs = children.iter_mut().filter_map(|child| child.stdin.take()).collect();
        let this = Self { inputs, gone: CancellationToken::new(), failure: Arc::default() };
        let (gone, failure) = (this.gone.clone(), Arc::clone(&this.failure));
        thread::Builder::new().name("lender".into()).stack_size(128 << 10).spawn(move || {
            for status in
                children.iter_mut().flat_map(|child| child.wait()).filter(|status| !status.success())
            {
                let _ = failure.set(status);
            }
            gone.cancel();
        })?;
        Ok(this)
    }

    pub fn recall(&self, urgency: Urgency) {
        let line = format!("{}\n", serde_json::json!(urgency));
        for mut input in &self.inputs {
            // It fails only if those agents have gone.
            let _ = input.write_all(line.as_bytes());
        }
    }

    /// How the first agent or `srun` that failed has ended. It has said why itself.
    pub fn failure(&self) -> Option<ExitStatus> {
        self.failure.get().copied()
    }
}
