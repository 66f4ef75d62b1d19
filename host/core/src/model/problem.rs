//! What the audit finds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text;

/// The stable name of a kind of problem or warning. `docs/audit.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    ValidatorFinding,
    ValidatorTrap,
    ValidatorTimeout,
    ValidatorMemory,
    ValidatorMalformed,
    ValidatorSkipped,
    /// The process that runs validators kept dying on this outcome, or could not start.
    CheckerLost,
    RecordSchema,
    RecordNonFinite,
    ArtifactMissing,
    ArtifactChanged,
    ArtifactUnexpected,
    /// Only stored runs have it: it is now an item's error.
    OutputUntouched,
    OutputBeside,
    OutputShared,
    TemporaryPath,
    SecretInOutput,
    LateWrite,
    LeftoverKilled,
    ResidentFailed,
    InputChanged,
    InputModified,
    InputUnsteady,
    InputUnavailable,
    ChecksumStale,
    ProgramChanged,
    SourceChanged,
    UpstreamChanged,
    FileUnwatched,
    JournalDamaged,
    ItemDuplicate,
    ItemUnexpected,
    DeviceDuplicate,
    DeviceMismatch,
    DeviceQuarantined,
    DeviceShared,
    Overcommitted,
    MemoryShort,
    WorkerUnfit,
    BatchSplit,
    NodeLost,
    /// Only stored runs have it: such a run is now refused.
    GpusUnused,
    FinalizerFailed,
    FinalizerTrap,
    ProfilerUnavailable,
}

impl Code {
    /// Whether it speaks against the work itself, so that `--redo flagged` runs the item again.
    pub fn flags_item(self) -> bool {
        matches!(
            self,
            Self::ValidatorFinding
                | Self::RecordSchema
                | Self::ArtifactMissing
                | Self::ArtifactChanged
                | Self::OutputShared
                | Self::InputUnsteady
                | Self::LateWrite
                | Self::ResidentFailed
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Fails the run.
    Error,
    /// Never fails the run.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    /// The validator that it came from or is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validator: Option<String>,
    /// The validator's own code, for a `validator-finding`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
}

impl Problem {
    const MESSAGE_LIMIT: usize = 4096;

    pub fn error(code: Code, message: impl AsRef<str>) -> Self {
        let message = text::clip(message.as_ref(), Self::MESSAGE_LIMIT).into_owned();
        Self { code, severity: Severity::Error, message, validator: None, finding: None }
    }

    pub fn warning(code: Code, message: impl AsRef<str>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message) }
    }

    pub fn by(self, validator: &str) -> Self {
        Self { validator: Some(validator.to_owned()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
