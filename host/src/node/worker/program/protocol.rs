//! What a worker and its resident program say to each other. `docs/resident.md` specifies it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tallyho_core::model::{ErrorKind, ItemError, ItemId, Object, Record, Timings, text};

use super::folders::Supply;
use crate::{node::program::Attempt, protocol::worker::Report};

const VERSION: u32 = 1;
const BATCH_LIMIT: u64 = 16_384;
const TIMINGS_LIMIT: usize = 256;

/// What a program asks for in its first line.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub supply: Supply,
    /// It takes lists of at most so many items.
    pub batch: Option<u32>,
}

pub fn check_greeting(line: &[u8]) -> Result<Wishes, String> {
    #[derive(Deserialize)]
    struct Greeting {
        protocol: u32,
        #[serde(default)]
        makes_folders: bool,
        batch: Option<serde_json::Value>,
    }
    let Ok(Greeting { protocol, makes_folders, batch }) = serde_json::from_slice(line) else {
        return Err(format!("began with {}, not with {{\"protocol\": {VERSION}}}", quote(line)));
    };
    if protocol != VERSION {
        return Err(format!("speaks protocol {protocol}, and this tallyho speaks {VERSION}"));
    }
    let size = |batch: serde_json::Value| match batch.as_u64() {
        Some(size @ 1..=BATCH_LIMIT) => Ok(size as u32),
        _ => Err(format!("asks for batches of {batch}, not of 1 to {BATCH_LIMIT} items")),
    };
    Ok(Wishes {
        supply: if makes_folders { Supply::OnDemand } else { Supply::Fresh },
        batch: batch.map(size).transpose()?,
    })
}

/// Unless it `is_batch`, there is one attempt.
pub fn request<'a>(
    attempts: impl Iterator<Item = &'a Attempt<'a>>,
    is_batch: bool,
) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Request<'a> {
        id: &'a ItemId,
        attempt: u32,
        out: &'a Path,
        state: &'a Path,
        item: &'a Object,
    }
    #[derive(Serialize)]
    struct Batch<'a> {
        batch: Vec<Request<'a>>,
    }
    let request = |&Attempt { item, number, out, state, .. }: &Attempt<'a>| Request {
        id: &item.id,
        attempt: number,
        out,
        state,
        item: &item.fields,
    };
    let batch = Vec::from_iter(attempts.map(request));
    let mut line =
        if is_batch { serde_json::to_vec(&Batch { batch })? } else { serde_json::to_vec(&batch.first())? };
    line.push(b'\n');
    Ok(line)
}

/// The error of a whole batch, if `line` is that.
pub fn read_batch_error(line: &[u8]) -> Option<ItemError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Failure {
        error: String,
        #[serde(default)]
        device_fault: bool,
    }
    let Failure { error, device_fault } = serde_json::from_slice(line).ok()?;
    Some(ItemError::new(if device_fault { ErrorKind::Device } else { ErrorKind::Guest }, error))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply<'a> {
    id: String,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    #[serde(default)]
    timings_sec: Timings,
    error: Option<String>,
    #[serde(default)]
    device_fault: bool,
}

/// The report that `line` makes about the item `id`.
///
/// After an error, program and worker may no longer agree on which item is meant.
pub fn read(line: &[u8], id: &ItemId) -> Result<Report, ItemError> {
    let bad = |cause| ItemError::new(ErrorKind::BadRecord, format!("the reply {} {cause}", quote(line)));
    // The whole line is read as a record is, since that is what makes NaN and Infinity legal.
    let (whole, pointers) = Record::parse(line).map_err(|error| bad(format!("cannot be used: {error}")))?;
    let reply: Reply =
        serde_json::from_str(whole.as_str()).map_err(|error| bad(format!("breaks the protocol: {error}")))?;
    if reply.id != id.as_str() {
        return Err(bad(format!("is not about the item {:?}; each item gets exactly one", id.as_str())));
    }
    if reply.timings_sec.len() > TIMINGS_LIMIT {
        return Err(bad(format!("has over {TIMINGS_LIMIT} timings")));
    }
    let error = match (reply.error, reply.device_fault) {
        (message, true) => {
            Some(ItemError::new(ErrorKind::Device, message.as_deref().unwrap_or("a device fault")))
        }
        (message, false) => message.map(|message| ItemError::new(ErrorKind::Guest, message)),
    };
    let mut report = Report {
        error,
        timings: reply.timings_sec,
        non_finite: Vec::from_iter(
            pointers.iter().filter_map(|pointer| Some(pointer.strip_prefix("/record")?.to_owned())),
        ),
        replace_worker: reply.device_fault,
        ..Report::default()
    };
    match reply.record.map(|record| Record::parse(record.get().as_bytes())) {
        Some(Ok((record, _))) => report.record = record,
        Some(Err(error)) => report.error = report.error.or(Some(error)),
        None => {}
    }
    Ok(report)
}

fn quote(line: &[u8]) -> String {
    format!("`{}`", text::clip(String::from_utf8_lossy(line).trim(), 80))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(line: &str) -> Result<Report, ItemError> {
        read(line.as_bytes(), &ItemId::new("a").unwrap())
    }

    #[test]
    fn a_record_keeps_its_digits_and_loses_its_nans() {
        let report = reply(r#"{"id":"a","record":{"n":1.10,"x":NaN},"timings_sec":{"fit":0.5}}"#).unwrap();
        assert_eq!(report.record.as_str(), r#"{"n":1.10,"x":null}"#);
        assert_eq!((report.error, report.timings["fit"]), (None, 0.5));
        assert_eq!(report.non_finite, ["/x"]);
    }

    #[test]
    fn a_reply_that_could_be_misread_is_refused() {
        for (line, cause) in [
            (r#"{"id":"b"}"#, "not about the item"),
            (r#"{"id":"a","eror":"x"}"#, "unknown field"),
            (r#"{"record":{}}"#, "missing field"),
            ("done", "not valid JSON"),
        ] {
            assert!(reply(line).unwrap_err().message.contains(cause), "{line}");
        }
    }
}
