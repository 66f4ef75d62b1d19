//! The host's side of a validator of the whole run: feeds it outcomes, and keeps what it says within bounds.

use tallyho_core::model::{Comparison, Tally, text};
use wasmtime::Result;

use crate::{Access, Fault, Finding, Severity, State, bindings::whole_run, feed::WholeRun};

/// So many findings about items keep their own messages, within so many bytes.
const MOST_MESSAGES: usize = 100_000;
const MOST_MESSAGE_BYTES: usize = 16 << 20;
/// Likewise for the codes of the others, and for tallies.
const MOST_KINDS: usize = 100;
const MOST_COMPARISONS: usize = 80;
const MOST_VALUES: usize = 2000;

impl State {
    fn whole_run(&mut self) -> Result<&mut WholeRun> {
        self.whole_run.as_mut().ok_or_else(|| wasmtime::format_err!("only validate-run can use whole-run"))
    }
}

impl whole_run::Host for State {
    fn next(&mut self) -> Result<Option<String>> {
        let next = self.whole_run()?.feed.next().transpose();
        let Some(portion) =
            next.map_err(|error| Fault::Host(format!("cannot read the outcomes: {error:#}")))?
        else {
            return Ok(None);
        };
        self.access.grant(portion.files);
        Ok(Some(portion.json))
    }

    fn report(&mut self, item: Option<String>, is_error: bool, code: String, message: String) -> Result<()> {
        let severity = if is_error { Severity::Error } else { Severity::Warning };
        let (code, message) = (text::clip(&code, 100).into_owned(), text::clip(&message, 4096).into_owned());
        let (said, bytes) = (&mut self.whole_run()?.said, code.len() + message.len());
        let Some(id) = item else {
            said.of_run.push(Finding { severity, code, message });
            return self.budget.charge(bytes as u64 + 100);
        };
        let cost = id.len() as u64 + 50;
        if said.of_items.len() < MOST_MESSAGES && said.message_bytes < MOST_MESSAGE_BYTES {
            said.message_bytes += bytes;
            said.of_items.push((Finding { severity, code, message }, vec![id]));
        } else {
            let is_kept =
                said.unspoken.len() < MOST_KINDS || said.unspoken.contains_key(&(is_error, code.clone()));
            let code = if is_kept { code } else { "more-findings".into() };
            let at = *said.unspoken.entry((is_error, code.clone())).or_insert_with(|| {
                let message = "the run has too many findings to keep the message of this one".into();
                said.of_items.push((Finding { severity, code, message }, Vec::new()));
                said.of_items.len() - 1
            });
            said.of_items[at].1.push(id);
        }
        self.budget.charge(cost)
    }

    fn tally(&mut self, name: String, passed: u64, total: u64, holds: bool) -> Result<()> {
        let tallies = &mut self.whole_run()?.said.tallies;
        if tallies.len() < MOST_KINDS {
            tallies.push(Tally {
                name: text::clip(&name, 100).into_owned(),
                passed: passed.min(total),
                total,
                holds,
            });
        }
        Ok(())
    }

    fn compare(&mut self, name: String, note: String, values: Vec<f64>, baseline: Vec<f64>) -> Result<()> {
        let comparisons = &mut self.whole_run()?.said.comparisons;
        let [values, baseline] = [values, baseline].map(|values| {
            let step = values.len().div_ceil(MOST_VALUES).max(1);
            Vec::from_iter(values.into_iter().step_by(step).filter(|value| value.is_finite()))
        });
        let [name, note] = [name, note].map(|words| text::clip(&words, 300).into_owned());
        if comparisons.len() < MOST_COMPARISONS {
            comparisons.push(Comparison { name, note, values, baseline });
        }
        Ok(())
    }

    fn open_run(&mut self, path: String) -> Result<Result<(), String>> {
        let whole_run = self.whole_run()?;
        let Some(open) = &whole_run.open else { return Ok(Err("only rules may name another run".into())) };
        let (folder, feed) = match open(&path) {
            Ok(opened) => opened,
            Err(error) => return Ok(Err(format!("{error:#}"))),
        };
        whole_run.feed = feed;
        self.access = Access::for_run(&folder);
        Ok(Ok(()))
    }
}
