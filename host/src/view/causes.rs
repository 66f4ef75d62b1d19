//! Groups what went wrong by its cause, so that ten thousand failures read as the three things they are.

use std::{cmp::Reverse, collections::HashMap};

use tallyho_core::{
    ledger::Run,
    model::{Code, ErrorKind, ItemError, ItemId, Problem},
};

use super::words;

/// Beyond so many causes, new ones are told apart by their kind alone.
const MOST_CAUSES: usize = 1000;
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Failure(ErrorKind),
    Problem(Code),
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Failure(kind) => kind.fmt(f),
            Self::Problem(code) => code.fmt(f),
        }
    }
}

#[derive(Debug)]
pub struct Cause {
    pub kind: Kind,
    pub count: u64,
    pub validator: Option<String>,
    /// The first one's message in a line, and in full.
    pub gist: String,
    pub message: String,
    /// Another one's line differs from that.
    pub varies: bool,
    /// The first few. None where it concerns the run as a whole.
    pub items: Vec<ItemId>,
}

/// Each list has its commonest cause first.
#[derive(Default)]
pub struct Causes {
    pub failures: Vec<Cause>,
    pub problems: Vec<Cause>,
    pub warnings: Vec<Cause>,
}

impl Causes {
    pub fn of(run: &Run) -> anyhow::Result<Self> {
        let [mut failures, mut problems, mut warnings] = [(); 3].map(|()| Sorter::default());
        let mut add = |problem: Problem, item: Option<&ItemId>| {
            (if problem.is_error() { &mut problems } else { &mut warnings }).add_problem(problem, item);
        };
        let of_results = run.ledger.results.iter().flat_map(|results| results.problems.clone());
        run.ledger.run_problems().into_iter().chain(of_results).for_each(|problem| add(problem, None));
        let program = run.program_version();
        for (index, current) in run.ledger.outcomes() {
            let mut found = run.problems(index, program)?;
            let is_waived = run.waiver(index, &found).is_some();
            found.retain(|problem| !(is_waived && problem.is_error()));
            if current.succeeded && found.is_empty() {
                continue;
            }
            let id = run.items.get(index)?.id;
            found.into_iter().for_each(|problem| add(problem, Some(&id)));
            if !current.succeeded
                && !is_waived
                && let Some(error) = run.ended(current)?.result.error
            {
                failures.add_failure(error, &id);
            }
        }
        Ok(Self { failures: failures.sorted(), problems: problems.sorted(), warnings: warnings.sorted() })
    }
}

pub fn total(causes: &[Cause]) -> u64 {
    causes.iter().map(|cause| cause.count).sum()
}

#[derive(Default)]
struct Sorter {
    causes: Vec<Cause>,
    known: HashMap<(Kind, String), usize>,
}

impl Sorter {
    fn add_failure(&mut self, ItemError { kind, message }: ItemError, item: &ItemId) {
        let (head, detail) = split(&message);
        // An exit status or a signal is a number that matters.
        let is_exact = matches!(kind, ErrorKind::Exit | ErrorKind::Signal);
        let patterns = [None, Some(item)].map(|item| {
            let head = if is_exact { head.to_owned() } else { pattern(head, item) };
            format!("{head}\n{}", pattern(detail.unwrap_or_default(), item))
        });
        let (kind, gist) = (Kind::Failure(kind), gist(&message));
        let first =
            Cause { kind, count: 0, validator: None, gist, message, varies: false, items: Vec::new() };
        self.add(patterns, first, Some(item));
    }

    fn add_problem(&mut self, problem: Problem, item: Option<&ItemId>) {
        let gist = problem_gist(&problem);
        let Problem { code, validator, message, finding, .. } = problem;
        let patterns = [None, item].map(|item| {
            let what = finding.clone().unwrap_or_else(|| pattern(&gist, item));
            format!("{}\n{what}", validator.as_deref().unwrap_or_default())
        });
        let first = Cause {
            kind: Kind::Problem(code),
            count: 0,
            validator,
            gist,
            message,
            varies: false,
            items: Vec::new(),
        };
        self.add(patterns, first, item);
    }

    /// Of the two `patterns` one keeps the item's id, which may by chance be a word of the message.
    fn add(&mut self, patterns: [String; 2], mut first: Cause, item: Option<&ItemId>) {
        let mut keys = patterns.map(|pattern| (first.kind, pattern));
        if self.causes.len() >= MOST_CAUSES && !keys.iter().any(|key| self.known.contains_key(key)) {
            keys.fill((first.kind, String::new()));
            first.gist = format!("various messages, such as: {}", first.gist);
        }
        let known = keys.iter().find_map(|key| self.known.get(key).copied());
        let varies = known.is_some_and(|at| self.causes[at].gist != first.gist);
        let at = known.unwrap_or_else(|| {
            self.known.extend(keys.map(|key| (key, self.causes.len())));
            self.causes.push(first);
            self.causes.len() - 1
        });
        let cause = &mut self.causes[at];
        cause.count += 1;
        cause.varies |= varies;
        if cause.items.len() < EXAMPLES && cause.items.last() != item {
            cause.items.extend(item.cloned());
        }
    }

    fn sorted(mut self) -> Vec<Cause> {
        self.causes.sort_by_key(|cause| Reverse(cause.count));
        self.causes
    }
}

/// A message in one harmless line.
pub fn gist(message: &str) -> String {
    match split(message) {
        (head, None) => words::line(head, 400),
        (head, Some(detail)) => format!("{}: {}", words::line(head, 200), words::line(detail, 300)),
    }
}

/// The same, after the validator and the code that it gave a finding.
pub fn problem_gist(problem: &Problem) -> String {
    match (&problem.validator, &problem.finding) {
        (Some(validator), Some(code)) if !problem.message.contains(code) => {
            format!("{} ({}): {}", words::line(code, 80), words::line(validator, 80), gist(&problem.message))
        }
        _ => gist(&problem.message),
    }
}

/// A message's first line, and the one that says most among those that it introduces.
fn split(message: &str) -> (&str, Option<&str>) {
    // Progress bars redraw their line with carriage returns.
    let mut lines = message.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    match first.rsplit_once("; its ") {
        Some((head, rest)) if rest.ends_with(" ends:") => (head, telling_line(lines)),
        _ if first.starts_with("Traceback") => (telling_line(lines).unwrap_or(first), None),
        _ => first.strip_suffix(':').map_or((first, None), |head| (head, lines.next())),
    }
}

/// The line of a program's last words that is most likely to be the cause of its failure.
fn telling_line<'a>(lines: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Our hints, which may have several lines, follow what the program said.
    let said = lines.take_while(|line| !line.starts_with("hint: ")).filter(|line| !is_noise(line));
    let is_exception = |line: &str| {
        let name = line.split(':').next().unwrap_or_default();
        !name.contains(' ') && ["Error", "Exception", "Interrupt"].iter().any(|end| name.ends_with(end))
    };
    let rank = |line: &&str| {
        // PyTorch puts the rank before each line, and its launcher ends with an exception of its own.
        let line = line
            .strip_prefix("[rank")
            .and_then(|line| line.split_once("]: "))
            .map_or(*line, |(_, line)| line);
        let lower = line.to_lowercase();
        let mut words = lower.split(|c: char| !c.is_alphabetic());
        let is_complaint =
            !lower.contains("warning") && words.any(|word| ["error", "fatal", "panicked"].contains(&word));
        (is_exception(line) && !line.ends_with(':'), is_complaint && !line.ends_with(':'))
    };
    said.max_by_key(rank)
}

/// A rule, a progress bar or a note.
fn is_noise(line: &str) -> bool {
    let is_bar =
        line.contains("%|") || line.contains("it/s") || line.contains("s/it]") || line.contains(['█', '━']);
    let is_gauge = line.contains('[')
        && ["==>", "===", "###"].iter().any(|bar| line.contains(bar))
        && line.contains(['%', '/']);
    is_bar
        || is_gauge
        || !line.contains(char::is_alphanumeric)
        || line.starts_with("note: ")
        || line.starts_with("[tallyho: ")
}

/// A line without what differs between items that fail alike: ids, numbers, paths and quoted words.
fn pattern(line: &str, item: Option<&ItemId>) -> String {
    let id = item.map(ItemId::as_str).unwrap_or_default();
    let line = if id.contains(' ') { line.replace(id, "0") } else { line.to_owned() };
    let is_particular = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit() || c == '/')
            || word.starts_with(['\'', '"'])
            || word
                .split(|c: char| c.is_ascii_punctuation() && !id.contains(c))
                .any(|part| part == id && !id.is_empty())
    };
    Vec::from_iter(line.split_whitespace().take(40).filter(|word| !is_particular(word))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(failures: impl IntoIterator<Item = (String, String)>) -> Vec<Cause> {
        let mut sorter = Sorter::default();
        for (id, message) in failures {
            sorter.add_failure(ItemError::new(ErrorKind::Exit, message), &ItemId::new(id).unwrap());
        }
        sorter.sorted()
    }

    #[test]
    fn failures_that_differ_only_in_particulars_are_one_cause() {
        let failure = |(id, status, last): (&str, u8, &str)| {
            (
                id.into(),
                format!("fit exited with status {status}; its output ends:\nTraceback\n  {id}\n{last}"),
            )
        };
        let failures = [
            ("a", 2, "no stars in a.fits at 3.5 sigma"),
            ("north", 1, "no stars in north.fits at 3.5 sigma"),
            ("south pole", 1, "no stars in /data/south pole.fits at 12 sigma"),
            ("b", 1, "out of memory"),
        ];
        let causes = sort(failures.map(failure));
        assert_eq!(Vec::from_iter(causes.iter().map(|cause| cause.count)), [2, 1, 1]);
        assert_eq!(causes[0].gist, "fit exited with status 1: no stars in north.fits at 3.5 sigma");
    }

    #[test]
    fn the_cause_is_quoted_and_not_what_follows_it() {
        for (words, cause) in [
            ("ValueError: no stars\n 40%|████      | 4/10 [00:01<00:02, 3.1it/s]", "ValueError: no stars"),
            ("no stars\n----------\n\r[=====>    ] 50%", "no stars"),
            ("torch.OutOfMemoryError: CUDA\nwandb: Find logs at: ./wandb", "torch.OutOfMemoryError: CUDA"),
            ("fit: error: bad --rate\nusage: fit [-h]", "fit: error: bad --rate"),
            ("No module\nhint: likely causes:\n  - ours\nnote: its files are kept in failed/1/", "No module"),
        ] {
            assert_eq!(
                gist(&format!("fit failed; its output ends:\n{words}")),
                format!("fit failed: {cause}")
            );
        }
    }

    #[test]
    fn endless_variety_is_bounded_and_still_counted() {
        let causes = sort((0..3000).map(|number| (format!("i{number}"), format!("status {number}"))));
        assert_eq!((causes.len(), total(&causes)), (MOST_CAUSES + 1, 3000));
        assert!(causes[0].gist.starts_with("various messages"));
    }
}
