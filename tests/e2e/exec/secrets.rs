//! A secret among the arguments reaches the program, and nobody else.

use std::os::unix::fs::PermissionsExt;

use super::{exec, with_items};

const SECRET: &str = "s3cret-Value";

#[test]
fn it_is_in_no_output_of_ours_and_in_no_file_that_others_can_read() {
    for command in
        [format!("-- sh job.sh --token {SECRET}"), format!("--shell 'sh job.sh --api-key={SECRET}'")]
    {
        let scratch = with_items(&["a", "b"]);
        scratch.write(
            "job.sh",
            r#"echo "$*" > got; echo "$*" > "$TALLYHO_OUT/arguments"; printf '{"with": "%s"}' "$*" > "$TALLYHO_RECORD"
            printf %s "${*%-Value}"; sleep 0.1; echo -Value; [ $TALLYHO_ITEM_ID = a ] || { rm "$TALLYHO_OUT/arguments"; exit 1; }"#,
        );
        let commands = [
            exec(&format!("--dry-run {command}")),
            exec(&format!("--limit 1 -vv {command}")),
            "resume run".into(),
            "status run".into(),
            "trace run".into(),
            "records run".into(),
            "logs run b".into(),
        ];
        for command in commands {
            let printed = scratch.tallyho(&command);
            assert!(
                !format!("{printed:?}").contains(SECRET) && printed.code != Some(2),
                "{command}: {printed:?}"
            );
        }
        assert!(scratch.read("got").contains(SECRET));
        let files = walkdir::WalkDir::new(scratch.path("run")).sort_by_file_name().into_iter().flatten();
        let holders =
            files.filter(|file| std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains(SECRET)));
        let modes = Vec::from_iter(holders.map(|file| {
            (file.file_name().to_owned(), file.metadata().unwrap().permissions().mode() & 0o777)
        }));
        assert_eq!(modes, [("arguments".into(), 0o600), ("secrets.json".into(), 0o600)]);
    }
}

#[test]
fn a_batch_script_that_would_show_it_is_not_printed() {
    let printed =
        with_items(&["a"]).tallyho(&format!("submit --print {}", exec(&format!("-- true --token {SECRET}"))));
    assert!(!format!("{:?}", printed.exits(2).says("--print would show a secret")).contains(SECRET));
}
