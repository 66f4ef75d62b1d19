//! Why a computation did not happen.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The workload asked for something that makes no sense, or its kernels do not compile.
    #[error("{0}")]
    Misuse(String),
    /// Both name the sizes. The worker can go on.
    #[error("{0}")]
    OutOfMemory(String),
    #[error("{0}")]
    OutOfGpuMemory(String),
    /// The device failed, and this process can never use it again.
    #[error("{0}")]
    Fault(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
