//! The flags that say how outcomes are judged.

use std::{path::PathBuf, time::Duration};

use super::flags;
use crate::run::CheckChanges;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Audit")]
pub struct CheckArgs {
    /// What must be true of each item, such as 'record.loss < 2'; may be repeated
    #[arg(long, value_name = "EXPRESSION", allow_hyphen_values = true)]
    rule: Vec<String>,
    /// A YAML file of rules, for each item and for the whole run
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// A validator component, named after its file by default; FILE@sha256:HASH takes no other; may be repeated
    #[arg(long = "validator", value_name = "[NAME=]FILE")]
    validators: Vec<String>,
    /// A parameter for the validators, such as a threshold
    #[arg(long, value_name = "KEY=VALUE")]
    validator_set: Vec<String>,
    /// The time that a validator has for each outcome [default: 10s]
    #[arg(long, value_name = "T", value_parser = flags::duration, allow_hyphen_values = true)]
    validator_timeout: Option<Duration>,
    /// The memory that a validator has for each outcome [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = flags::size, allow_hyphen_values = true)]
    validator_memory: Option<u64>,
    /// A JSON Schema that the record of each succeeded item must satisfy
    #[arg(long, value_name = "FILE")]
    record_schema: Option<PathBuf>,
}

impl CheckArgs {
    pub fn changes(self) -> CheckChanges {
        let Self {
            rule,
            rules,
            validators,
            validator_set,
            validator_timeout,
            validator_memory,
            record_schema,
        } = self;
        CheckChanges {
            rule,
            rules,
            validators,
            validator_set,
            validator_timeout,
            validator_memory,
            record_schema,
        }
    }
}
