//! `examples/embeddings`, with its real model, which is fetched from the Hugging Face hub.

use std::path::Path;

use crate::support::{BINARY, Finish, Finished, Scratch, checkout};

const CHECK: &str = r#"
import sys, numpy as np, pandas as pd
texts, embedded, topics = (pd.read_parquet(f"{name}.parquet") for name in ("texts", "embeddings", "topics"))
both = texts.merge(embedded, on="id").merge(topics[["id", "record.topic"]], on="id")
assert len(both) == len(texts) == len(embedded) == len(topics) == int(sys.argv[1])
assert (both["text"] == both["item.text"]).all() and both["item.stars"].dtype == "int64"
assert embedded["started_at"].dtype == "datetime64[us, UTC]" and embedded["judged"].dtype == "bool"
assert (embedded["attempt"] == 2).sum() == (topics["attempt"] == 2).sum() == int(sys.argv[2])
from model import Model
assert np.allclose(np.stack(both["record.embedding"][:8]), [Model().embed([text])[0] for text in both["text"][:8]], atol=1e-4)
assert (both["record.topic"] == both["subject"]).mean() > 0.9
"#;

#[test]
fn embeddings_are_made_in_batches_sorted_by_a_second_stage_and_updated() {
    let scratch = Scratch::new();
    let run = |program: &str, arguments: &[&str]| {
        let path =
            format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        Finished::from(scratch.program(program).args(arguments).env("PATH", path).finish()).exits(0)
    };
    run("cp", &["-r", checkout().join("examples/embeddings/.").to_str().unwrap(), "."]);
    run("python3", &["make_texts.py", "--count", "150"]);
    run("./nightly", &[]);
    run("python3", &["-c", CHECK, "150", "0"]);
    run("python3", &["make_texts.py", "--count", "170", "--edit", "5"]);
    assert_eq!(run("./nightly", &[]).stdout.matches("20 added, 5 changed").count(), 2);
    run("python3", &["-c", CHECK, "170", "5"]);
}
