//! Asks a checker about components and schemas from synchronous code, before any run folder exists.

use std::{path::Path, sync::Once};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::DeserializeOwned;
use tallyho_core::model::{Checks, Code, Component, Digest, Input, Item, Object, Problem, Refusal};
use tallyho_sandbox::schema::Violation;
use tokio::runtime::{self, Runtime};

use super::link::{Link, Lost, TRIES};
use crate::protocol::checker::{Configured, Description, Judge, Opened, Planned, ReadRules, Request, Vetted};

/// Its methods block, so they are not for asynchronous code. Its process starts with the first question.
pub struct Inspector {
    session: Session,
    runtime: Runtime,
}

#[derive(Default)]
struct Session {
    link: Link,
    /// The open workload, which a new process must be given again.
    workload: Option<Vec<u8>>,
}

impl Inspector {
    pub fn new() -> anyhow::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { session: Session::default(), runtime })
    }

    /// Describes a workload, and makes it the one that `check_…` and `plan` ask. A bad one is a [`Refusal`].
    pub fn open_workload(&mut self, shown_as: &str, bytes: &[u8]) -> anyhow::Result<Description> {
        self.session.workload = None;
        let refuse = |predicate: &str| Refusal::new(format!("the workload {shown_as} {predicate}"));
        match self.ask_about(bytes, Request::OpenWorkload).map(warn_of_cache) {
            Ok(Ok(description)) => {
                self.session.workload = Some(bytes.to_vec());
                Ok(description)
            }
            Ok(Err(problem)) if problem.code == Code::CheckerLost => bail!(refuse(&problem.message).message),
            Ok(Err(problem)) => bail!(refuse(&problem.message)),
            Err(Lost::Overran(overrun)) => bail!(refuse(&overrun.describe())),
            Err(Lost::Died(cause)) => bail!("cannot load the workload {shown_as}: {cause}"),
        }
    }

    pub fn check_options(&mut self, options: &Object) -> anyhow::Result<Vec<Violation>> {
        Ok(self.check::<Vec<Violation>>(&[Request::CheckOptions(options.clone())])?.concat())
    }

    /// `inputs` are the files among the options, unless those are yet to be made.
    pub fn configure(&mut self, options: &Object, inputs: Option<&[Input]>) -> anyhow::Result<Configured> {
        let request = Request::Configure { options: options.clone(), inputs: inputs.map(Vec::from) };
        self.check(&[request])?.pop().context("the checker gave no answer")
    }

    /// The violations of each entry.
    pub fn check_entries(&mut self, entries: &[Object]) -> anyhow::Result<Vec<Vec<Violation>>> {
        self.check(&entries.iter().cloned().map(Request::CheckEntry).collect::<Vec<_>>())
    }

    fn check<T: DeserializeOwned>(&mut self, requests: &[Request]) -> anyhow::Result<Vec<T>> {
        let mut answers = Vec::with_capacity(requests.len());
        match self.runtime.block_on(self.session.ask_all(requests, &mut answers)) {
            Ok(()) => Ok(answers),
            Err(Lost::Overran(overrun)) => {
                bail!(Refusal::new(format!(
                    "the workload's check of its fields or options {}",
                    overrun.describe()
                )))
            }
            Err(Lost::Died(cause)) => bail!("cannot apply the workload's schema: {cause}"),
        }
    }

    /// Plans each entry. A plan that runs out of time is a [`Refusal`] of them all.
    pub fn plan(&mut self, entries: &[Item], options: &Object) -> anyhow::Result<Vec<Planned>> {
        let request = |entry: &Item| Request::Plan { entry: entry.clone(), options: options.clone() };
        let requests: Vec<_> = entries.iter().map(request).collect();
        let mut answers = Vec::with_capacity(requests.len());
        let Err(lost) = self.runtime.block_on(self.session.ask_all(&requests, &mut answers)) else {
            return Ok(answers);
        };
        let id = entries.get(answers.len()).map_or("", |entry| entry.id.as_str());
        Err(match lost {
            Lost::Overran(overrun) => {
                Refusal::new(format!("the workload's plan for the entry {id:?} {}", overrun.describe()))
                    .into()
            }
            Lost::Died(cause) => anyhow!("cannot plan the entry {id:?}: {cause}"),
        })
    }

    /// Loads a validator within the limits in `checks`. An error is the problem that each outcome would get.
    pub fn vet_validator(&mut self, name: &str, bytes: &[u8], checks: &Checks) -> Result<Vetted, Problem> {
        let validator = Component { name: name.to_owned(), sha256: Digest::of(bytes) };
        let judge = Judge::Validator(validator.clone());
        let request = Request::VetValidator { validator, timeout: checks.timeout, memory: checks.memory };
        match self.ask_about(bytes, request) {
            Ok(opened) => warn_of_cache(opened),
            Err(Lost::Overran(overrun)) => Err(overrun.problem(&judge)),
            Err(Lost::Died(cause)) => {
                Err(judge.problem(Code::CheckerLost, &format!("was not loaded: {cause}")))
            }
        }
    }

    /// Has a `validator` read the text of a rule, or of a file of them in `folder`.
    pub fn read_rules(
        &mut self,
        validator: &[u8],
        text: &str,
        folder: Option<&Path>,
        checks: &Checks,
    ) -> anyhow::Result<ReadRules> {
        let (text, is_file, folder) =
            (text.to_owned(), folder.is_some(), folder.unwrap_or(Path::new("")).to_owned());
        let timeout = checks.timeout.max(Checks::default().timeout);
        match self.ask_about(
            validator,
            Request::ReadRules { text, is_file, folder, timeout, memory: checks.memory },
        ) {
            Ok(read) => Ok(read),
            Err(Lost::Overran(overrun)) => Ok(Err(overrun.describe())),
            Err(Lost::Died(cause)) => bail!("cannot read the rules: {cause}"),
        }
    }

    /// A file that is not a usable JSON Schema is a [`Refusal`].
    pub fn vet_schema(&mut self, shown_as: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let predicate = match self.ask_about::<Result<(), String>>(bytes, Request::VetSchema) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(predicate)) => predicate,
            Err(Lost::Overran(overrun)) => overrun.describe(),
            Err(Lost::Died(cause)) => bail!("cannot load the schema {shown_as}: {cause}"),
        };
        bail!(Refusal::new(format!("the schema {shown_as} {predicate}")))
    }

    fn ask_about<T: DeserializeOwned>(&mut self, file: &[u8], request: Request) -> Result<T, Lost> {
        self.runtime.block_on(async {
            let mut tries = 1;
            loop {
                match self.session.ask_about(file, &request).await {
                    Err(Lost::Died(_)) if tries < TRIES => tries += 1,
                    answer => return answer,
                }
            }
        })
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        self.runtime.block_on(self.session.link.close());
    }
}

impl Session {
    async fn ask_about<T: DeserializeOwned>(&mut self, file: &[u8], request: &Request) -> Result<T, Lost> {
        self.reopen().await?;
        upload(&mut self.link, file).await?;
        self.link.ask(request).await
    }

    /// Appends to `answers`, going on in a new process if this one dies.
    async fn ask_all<T: DeserializeOwned>(
        &mut self,
        requests: &[Request],
        answers: &mut Vec<T>,
    ) -> Result<(), Lost> {
        let mut tries = 1;
        loop {
            let rest = &requests[answers.len()..];
            let asked = async {
                self.reopen().await?;
                self.link.ask_all(rest, |answer| answers.push(answer)).await
            };
            match asked.await {
                Err(Lost::Died(_)) if tries < TRIES => tries += 1,
                result => return result,
            }
        }
    }

    async fn reopen(&mut self) -> Result<(), Lost> {
        if let Some(workload) = self.workload.as_ref().filter(|_| !self.link.is_open()) {
            upload(&mut self.link, workload).await?;
            self.link.ask::<Opened<Description>>(&Request::OpenWorkload).await?;
        }
        Ok(())
    }
}

async fn upload(link: &mut Link, file: &[u8]) -> Result<(), Lost> {
    for piece in file.chunks(1 << 20) {
        link.ask::<()>(&Request::Upload(BASE64_STANDARD.encode(piece))).await?;
    }
    Ok(())
}

/// Every child would meet the same trouble, so it is told here alone, and once.
fn warn_of_cache<T>(opened: Opened<T>) -> Result<T, Problem> {
    static WARNED: Once = Once::new();
    if let Some(trouble) = opened.cache_trouble {
        WARNED.call_once(|| {
            tracing::warn!(
                "compiled components are not cached: {trouble}; set TALLYHO_CACHE to a writable folder"
            );
        });
    }
    opened.result
}
