//! What a process of this binary is for.

/// What a child is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Worker,
    Checker,
    /// Lists or tests GPUs, and exits.
    Probe,
    /// The agent of another node. `srun` starts it.
    Agent,
    /// An agent that a job or a machine lends to a run.
    Lent,
    /// A task of an MPI step. `srun` starts it.
    Rank,
}

impl Role {
    /// The first argument of such a child.
    pub fn argument(self) -> &'static str {
        match self {
            Self::Worker => "__worker",
            Self::Checker => "__checker",
            Self::Probe => "__probe",
            Self::Agent => "__agent",
            Self::Lent => "__lent",
            Self::Rank => "__rank",
        }
    }

    /// The role of this process, if it is a child.
    pub fn current() -> Option<Self> {
        let argument = std::env::args_os().nth(1)?;
        [Self::Worker, Self::Checker, Self::Probe, Self::Agent, Self::Lent, Self::Rank]
            .into_iter()
            .find(|role| argument == role.argument())
    }
}
