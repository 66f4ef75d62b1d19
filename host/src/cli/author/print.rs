//! The text that the author commands print.

use bytesize::ByteSize;
use console::measure_text_width;
use tallyho_compute::driver::nvrtc::Source;
use tallyho_core::model::text;

use crate::author::{Check, Field, Inspection, Kind, Language, Project, Status};

pub fn next_steps(project: &Project, kind: Kind) -> String {
    let (folder, name) = (project.folder.to_string_lossy(), &project.name);
    let source = if project.language == Language::Python { "validator.py" } else { "src/lib.rs" };
    let usage = match kind {
        Kind::Validator => format!("exec --range 1..3 --out runs/first --validator {name}.wasm -- true"),
        Kind::Workload => format!("run ./{name}.wasm items.yaml --out runs/first --device cpu"),
    };
    format!(
        "made {folder}; its code is in {source} and its tests are in examples.yaml. Next:\n  \
         cd {}\n  tallyho test\n  tallyho {usage}",
        text::shell_word(&folder)
    )
}

pub fn test(checks: &[Check]) -> String {
    let mut lines = Vec::new();
    for Check { subject, status, details } in checks {
        lines.push(format!("{:8}{subject}", word(*status, "skipped")));
        lines.extend(details.iter().flat_map(|detail| detail.lines()).map(|line| format!("{:10}{line}", "")));
    }
    let count = |status| checks.iter().filter(|check| check.status == status).count();
    let (passed, failed, skipped) = (count(Status::Ok), count(Status::Failed), count(Status::Absent));
    lines.push(format!("\n{passed} passed, {failed} failed, {skipped} skipped"));
    lines.join("\n")
}

pub fn doctor(checks: &[Check]) -> String {
    let row = |check: &Check| {
        [word(check.status, "absent").to_owned(), check.subject.clone(), check.details.join("\n")]
    };
    table(&checks.iter().map(row).collect::<Vec<_>>(), "")
}

fn word(status: Status, absent: &str) -> &str {
    match status {
        Status::Ok => "ok",
        Status::Failed => "FAILED",
        Status::Absent => absent,
    }
}

pub fn inspection(found: &Inspection) -> String {
    let mut rows = vec![["name".to_owned(), format!("{} ({})", found.name, found.kind)]];
    let mut row = |label: &str, lines: &[String]| {
        rows.extend((!lines.is_empty()).then(|| [label.to_owned(), lines.join("\n")]))
    };
    row("version", found.version.as_slice());
    row("sha256", &[found.sha256.to_string()]);
    row("size", &[ByteSize(found.bytes as u64).to_string()]);
    row("interfaces", &found.interfaces);
    row("may", &found.access.iter().map(ToString::to_string).collect::<Vec<_>>());
    row("no access", &["network, environment, other files".to_owned()]);
    let sources = found.kernels.iter().map(|source| match &source.functions[..] {
        [] => source.file.clone(),
        functions => format!("{}: {}", source.file, functions.join(", ")),
    });
    row("kernels", &sources.collect::<Vec<_>>());
    row("workers", found.workers_per_gpu.map(|count| format!("{count} for each GPU")).as_slice());
    row("parameters", found.params.as_deref().unwrap_or_default());

    let mut parts = vec![table(&rows, "")];
    for (title, fields) in
        [("item fields", &found.item_fields), ("options", &found.options), ("record", &found.record_fields)]
    {
        if !fields.is_empty() {
            parts.push(format!("{title}\n{}", fields_table(fields)));
        }
    }
    parts.join("\n\n")
}

/// Each line has its number, so that no file can pass a part of itself off as another file.
pub fn kernels(sources: &[Source]) -> String {
    let listing = |Source { name, text, instances }: &Source| {
        let instances =
            instances.iter().map(|instance| format!("\n  with the instance {}", instance.escape_debug()));
        let lines = (1..).zip(text.lines()).map(|(number, line)| format!("\n{number:5}  {line}"));
        format!("{}{}", name.escape_debug(), String::from_iter(instances.chain(lines)))
    };
    if sources.is_empty() {
        "it has no kernels".into()
    } else {
        Vec::from_iter(sources.iter().map(listing)).join("\n\n")
    }
}

fn fields_table(fields: &[Field]) -> String {
    let row = |field: &Field| {
        let default = match &field.default {
            Some(default) => format!("= {}", default.as_str().map_or(default.to_string(), str::to_owned)),
            None if field.required => "required".to_owned(),
            None => "optional".to_owned(),
        };
        let description = field.description.as_deref().unwrap_or_default();
        let summary = description.split("\n\n").next().unwrap_or_default().replace('\n', " ");
        // One long cell would widen every row, and a width over 65,535 makes `format!` panic.
        let short = |cell: &str| text::clip(cell, 300).into_owned();
        [short(&field.name), short(&field.kind), default, summary]
    };
    table(&fields.iter().map(row).collect::<Vec<_>>(), "  ")
}

/// Lines up the columns. The last may have several lines.
fn table<const N: usize>(rows: &[[String; N]], indent: &str) -> String {
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<usize> = (0..N - 1).map(width).collect();
    let line = |row: &[String; N]| {
        let start: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        let last = row[N - 1].replace('\n', &format!("\n{indent}{}", " ".repeat(measure_text_width(&start))));
        format!("{indent}{start}{last}").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_name_in_a_schema_is_cut_short() {
        let huge = "x".repeat(70_000);
        let field =
            Field { name: huge.clone(), kind: huge, required: true, default: None, description: None };
        assert!(fields_table(&[field]).len() < 1000);
    }
}
