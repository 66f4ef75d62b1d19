//! `submit --wait`. Slurm's exit codes mislead: a job that timed out gives 0, and so may one that lost a node.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
    thread,
    time::{Duration, Instant, SystemTime},
};

use tallyho_core::{
    journal,
    ledger::{Run, Summary},
    model::Term,
    rundir::RunDir,
};

use super::job::has_begun;
use crate::{
    coordinator::Conclusion,
    launch::slurm::{BatchJob, Phase, Submission},
    run::{Closing, Exit},
    view::{self, Life},
};

/// The folder is looked at often, and Slurm is asked ever more rarely while nothing changes there.
const LOOK: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub fn for_job(
    dir: &RunDir,
    job: &BatchJob,
    submission: &Submission,
    patience: Duration,
    tell: &dyn Fn(&Closing) -> anyhow::Result<Exit>,
) -> anyhow::Result<Exit> {
    tracing::info!("waiting for it; Ctrl-C ends only the waiting");
    let last_word = match await_all(dir, job, submission, patience)? {
        Ok(last_word) => last_word,
        Err(cause) => {
            let (time, status) = (humantime::format_duration(patience), dir.command("status"));
            tracing::error!(
                "gave up waiting: Slurm has been unreachable for {time}, and job {} shows no sign of life: {cause}\n  \
                 hint: the job is not cancelled, and may yet run; see `{status}`",
                job.id
            );
            return Ok(Exit::Incomplete);
        }
    };
    let (run, first_term) = (Run::open(dir.given())?, submission.first_term);
    let failed = |exit| {
        explain_failure(dir, job, submission);
        Ok(exit)
    };
    match exit_code(dir, job) {
        Some(code) if code == Exit::Refused as u8 => failed(Exit::Refused),
        Some(code) if code == Exit::Internal as u8 => failed(Exit::Internal),
        None if !has_begun(&run, first_term) && last_word == "FAILED" => failed(Exit::Refused),
        _ if !has_begun(&run, first_term) => {
            let again = dir.command("submit resume");
            tracing::warn!("job {} ended before it began to work ({last_word}); to go on: {again}", job.id);
            Ok(Exit::Incomplete)
        }
        _ => {
            let exit =
                tell(&Closing::unstored(Conclusion { summary: Summary::of(&run)?, run, unsaved: None }))?;
            if exit == Exit::Incomplete {
                let how = match job.latest_start(dir).and_then(|start| start.not_requeued) {
                    Some(why) => format!("did not requeue itself: {why}"),
                    None if submission.jobs.is_some() => "has ended".into(),
                    None => format!("has ended ({last_word})"),
                };
                tracing::info!("job {} {how}; for another: {}", job.id, dir.command("submit resume"));
            }
            Ok(exit)
        }
    }
}

fn exit_code(dir: &RunDir, job: &BatchJob) -> Option<u8> {
    job.latest_start(dir)?.exit
}

fn latest_renewal(dir: &RunDir) -> Option<SystemTime> {
    journal::renewed_at(&dir.journal(), journal::latest_term(&dir.journal(), Term::FIRST)?)
}

/// Waits for the job, and in a shared run for all its other jobs and for any machine that goes on with it.
fn await_all(
    dir: &RunDir,
    job: &BatchJob,
    submission: &Submission,
    patience: Duration,
) -> anyhow::Result<Result<String, String>> {
    let (last_word, mut awaited) = (await_end(dir, job, patience), vec![job.id]);
    while last_word.is_ok() {
        let run = Run::open(dir.given())?;
        if run.ledger.is_over_since(submission.first_term) {
            break;
        }
        let mut others = Submission::all(dir).into_iter().filter_map(|it| it.job);
        if let Some(other) = others.find(|other| !awaited.contains(&other.id)) {
            awaited.push(other.id);
            if let Err(cause) = await_end(dir, &other, patience) {
                return Ok(Err(cause));
            }
        } else if view::jobs::is_shared(&run.ledger, submission.first_term) && Life::of(&run).state.is_live()
        {
            await_summary(dir);
        } else {
            break;
        }
    }
    Ok(last_word)
}

/// It is written at each term's start and end.
fn summary_time(dir: &RunDir) -> Option<SystemTime> {
    File::open(dir.join("summary.json")).and_then(|file| file.metadata()?.modified()).ok()
}

fn await_summary(dir: &RunDir) {
    let (seen, since) = (summary_time(dir), Instant::now());
    while summary_time(dir) == seen && since.elapsed() < LONGEST_PAUSE {
        thread::sleep(LOOK);
    }
}

/// Gives Slurm's last word on the job, unless the job's own was enough.
///
/// Fails once neither has been heard of for as long as there is `patience`.
fn await_end(dir: &RunDir, job: &BatchJob, patience: Duration) -> Result<String, String> {
    let (mut seen, mut since, mut next_question) = ((None, None), Instant::now(), Instant::now());
    let (mut said, mut heard, mut renewed) = (String::new(), Instant::now(), None);
    loop {
        let exit = exit_code(dir, job);
        // After any other, there is no requeue.
        if exit.is_some_and(|code| code != Exit::Incomplete as u8) {
            return Ok(String::new());
        }
        let signs = (exit, summary_time(dir));
        if std::mem::replace(&mut seen, signs) != signs {
            (since, next_question) = (Instant::now(), Instant::now());
        }
        if Instant::now() >= next_question {
            let standing = job.standing();
            // How one job of an array has ended says nothing of the run.
            let is_telling = standing.phase != Phase::Ended || standing.job == job.to_string();
            if std::mem::replace(&mut said, standing.to_string()) != said && is_telling {
                tracing::info!("{said}");
            }
            if standing.phase == Phase::Ended {
                return Ok(standing.detail);
            }
            let lease = latest_renewal(dir);
            if std::mem::replace(&mut renewed, lease) != lease || standing.phase != Phase::Unknown {
                heard = Instant::now();
            } else if heard.elapsed() >= patience {
                return Err(standing.detail);
            }
            next_question = Instant::now() + (since.elapsed() / 4).min(LONGEST_PAUSE);
        }
        thread::sleep(LOOK);
    }
}

/// Shows the end of the job's log, which has the reason.
fn explain_failure(dir: &RunDir, job: &BatchJob, submission: &Submission) {
    let log = submission.log_of(dir, job.id, "0");
    let told = match end_of(&log) {
        Ok(end) => format!("its log ends:\n{}", end.trim()),
        Err(error) => format!("its log, {}, cannot be read: {error}", log.display()),
    };
    tracing::error!(
        "job {} has failed; {told}\nonce that is put right: {}",
        job.id,
        dir.command("submit resume")
    );
}

fn end_of(path: &Path) -> io::Result<String> {
    let (mut file, mut end) = (File::open(path)?, Vec::new());
    // A shorter file is read from its start.
    let _ = file.seek(SeekFrom::End(-2000));
    file.read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into_owned())
}
