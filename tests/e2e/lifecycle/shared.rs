//! A large folder that many items name is not walked for each, and a change in it is still noticed.

use super::Batch;

/// Item 5 changes a file deep in the folder, and each item copies that file.
fn run(also: &str) -> Batch {
    let batch = Batch::new(&format!("[ $item != 5 ] || echo B > data/deep/1\n{also}\ncp data/deep/1 $out"));
    (1..3000).for_each(|file| drop(batch.write(&format!("data/deep/{file}"), "A\n")));
    batch.write("items.csv", (1..=40).fold("id,data\n".to_owned(), |rows, id| format!("{rows}{id},data\n")));
    let flags = "--out run --device cpu --workers 1 --input data --hash-inputs";
    batch
        .tallyho(&format!("exec items.csv {flags} -- sh item.sh {{id}} {{out}} {{record}} {{data}}"))
        .exits(1);
    batch
}

#[test]
fn no_item_passes_that_met_a_change_which_was_undone() {
    let batch = run("[ $item != 20 ] || echo A > data/deep/1");
    batch.tallyho("audit run").exits(1);
    assert!(batch.records("run")[4..19].iter().all(|outcome| outcome["problems"][0].is_object()));
}

#[test]
fn no_other_item_is_blamed_for_a_change() {
    for outcome in run("").records("run") {
        assert!(
            outcome["id"] == "5" || !outcome["problems"].to_string().contains("input-modified"),
            "{outcome}"
        );
    }
}
