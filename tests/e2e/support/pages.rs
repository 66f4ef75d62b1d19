//! Follows a page of the manual as it is written.
//!
//! In a `console` block, `$` starts a command, and each line below it must be part of what that prints. Any
//! other block is saved to the file that the sentence before it names, or is added to its end.

use std::fs;

use super::{Finished, Scratch, checkout};

/// Returns how many commands were run.
pub fn follow(page: &str, scratch: &Scratch, shell: impl Fn(&str) -> Finished) -> usize {
    let text = fs::read_to_string(checkout().join("docs").join(page)).unwrap();
    let pieces: Vec<&str> = text.split("```").collect();
    let (mut folder, mut commands) = (String::from("."), 0);
    for [prose, block] in pieces.as_chunks().0 {
        let (language, content) = block.split_once('\n').unwrap();
        if language != "console" {
            let name = format!(
                "{folder}/{}",
                prose.trim_end().strip_suffix("`:").unwrap().rsplit('`').next().unwrap()
            );
            let kept =
                if prose.contains("Add this to the end") { scratch.read(&name) } else { String::new() };
            scratch.write(&name, kept + content);
            continue;
        }
        for step in format!("\n{content}").split("\n$ ").skip(1) {
            let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
            let code = command.split_once("# exits with ").map_or(0, |(_, code)| code.parse().unwrap());
            let finished = shell(&format!("cd {folder} && {command}")).exits(code);
            expected.lines().fold(finished, |finished, line| finished.says(line));
            if let Some(entered) = command.strip_prefix("cd ") {
                folder = format!("{folder}/{entered}");
            }
            commands += 1;
        }
    }
    commands
}
