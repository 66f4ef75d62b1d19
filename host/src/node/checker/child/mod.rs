//! The checker process: answers its parent's requests, one at a time.

mod files;
mod finalizer;
mod judging;
mod parent;
mod tools;
mod validator;
mod whole_run;
mod workload;

use std::mem;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use tools::{Tools, interfaces};

use self::{judging::ValidatorSet, parent::Parent, validator::Validator, workload::Workload};
use crate::protocol::checker::{Envelope, Judge, Request};

pub fn main() -> anyhow::Result<()> {
    let parent = Parent::connect()?;
    let mut checker = Checker {
        tools: Tools { parent, sandbox: None },
        upload: Vec::new(),
        workload: None,
        validators: None,
    };
    while let Some(Envelope { request, more }) = checker.tools.parent.receive()? {
        checker.serve(request)?;
        if !more {
            checker.tools.parent.flush();
        }
    }
    Ok(())
}

struct Checker {
    tools: Tools,
    upload: Vec<u8>,
    workload: Option<Workload>,
    validators: Option<ValidatorSet>,
}

impl Checker {
    fn serve(&mut self, request: Request) -> anyhow::Result<()> {
        let Self { tools, upload, workload, validators } = self;
        let parent = tools.parent.clone();
        let open = || workload.as_ref().context("no workload is open");
        match request {
            Request::Upload(piece) => parent.answer(&BASE64_STANDARD.decode_vec(piece, upload)?),
            Request::OpenWorkload => {
                let opened = Workload::open(tools, &mem::take(upload)).map(|(opened, description)| {
                    *workload = Some(opened);
                    description
                });
                parent.answer(&tools.opened(opened))
            }
            Request::VetValidator { validator, timeout, memory } => {
                let loaded = Validator::load(tools, &mem::take(upload), timeout, memory);
                let blame = |fault| validator::blame(&Judge::Validator(validator), &fault);
                parent.answer(&tools.opened(loaded.map(|(_, vetted)| vetted).map_err(blame)))
            }
            Request::VetSchema => parent.answer(&tools.schema(&mem::take(upload)).map(drop)),
            Request::CheckOptions(options) => parent.answer(&open()?.check_options(&parent, options)),
            Request::Configure { options, inputs } => {
                parent.answer(&open()?.configure(&parent, options, inputs))
            }
            Request::CheckEntry(entry) => parent.answer(&open()?.check_entry(&parent, entry)),
            Request::Plan { entry, options } => parent.answer(&open()?.plan(&parent, &entry, options)),
            Request::Setup(setup) => {
                *validators = Some(ValidatorSet::new(setup));
                parent.answer(&())
            }
            Request::Load(at) => {
                parent.answer(&validators.as_mut().context("no setup came")?.load(tools, at))
            }
            Request::Judge(case) => {
                parent.answer(&validators.as_mut().context("no setup came")?.judge(&parent, &case)?)
            }
            Request::JudgeRun(assignment) => parent.answer(&whole_run::judge(tools, *assignment)),
            Request::ReadRules { text, is_file, folder, timeout, memory } => {
                parent.answer(&whole_run::read_rules(
                    tools,
                    &mem::take(upload),
                    (&text, is_file),
                    folder,
                    (timeout, memory),
                ))
            }
            Request::Finalize(job) => parent.answer(&finalizer::run(tools, job)),
        }
    }
}
