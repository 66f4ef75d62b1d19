//! Which diagnostics are shown. All of them pass through here, so none can steer a terminal.

use std::fmt;

use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use crate::view;

#[derive(Debug, clap::Args)]
pub struct DiagnosticArgs {
    /// Say more about what is going on; repeat it for more still
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Output")]
    verbose: u8,
    /// Show no progress and no notes, only warnings, errors and results
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Output")]
    quiet: bool,
}

impl DiagnosticArgs {
    pub fn install(&self) {
        let level = match self.verbose {
            _ if self.quiet => Level::WARN,
            0 => Level::INFO,
            1 => Level::DEBUG,
            _ => Level::TRACE,
        };
        tracing_subscriber::registry().with(Plain).with(Targets::new().with_target("tallyho", level)).init();
    }
}

/// Makes a line of each event: its message, and then its other fields.
struct Plain;

impl<S: Subscriber> Layer<S> for Plain {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => parts.insert(0, format!("{value:?}")),
            name => parts.push(format!("{name}={value:?}")),
        });
        view::say(*event.metadata().level(), &parts.join(" "));
    }
}
