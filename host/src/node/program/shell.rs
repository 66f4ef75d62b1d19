//! Turns the script of `--shell` into a command that hands bash each value as an argument, never as code.

use std::{borrow::Cow, ops::Range};

use tallyho_core::model::text;

use super::{
    interpreter,
    syntax::{self, Command, Quoting, Script},
    template::Template,
};

/// It shares the script's first line, so that bash's messages give the right line numbers.
const PRELUDE: &str = r#"tallyho=("$@"); set --; shopt -s inherit_errexit 2>/dev/null || :; "#;
/// bash ignores how a process substitution ends, so each leaves word of a failure. 141 is SIGPIPE: its reader had enough.
const WATCH: &str = r#"trap 'case $? in 0|141) ;; *) : > "${TALLYHO_RECORD%/*}/.failed";; esac' EXIT; "#;
/// That file, beside `{record}`.
pub const FAILED_SUBSTITUTION: &str = ".failed";

/// A placeholder stays in the script where bash or another interpreter would run even a variable's content.
/// Only inert values are then allowed, as in any `sh -c`.
pub fn command_for(script: &str) -> Vec<String> {
    let spans = Template::parse(script).spans;
    let mut plain = script.to_owned();
    for span in &spans {
        plain.replace_range(span.clone(), &"_".repeat(span.len()));
    }
    let parsed = syntax::parse(&plain);
    let code = code_in(&parsed, &plain);

    let (mut edits, mut values) =
        (Vec::from_iter(parsed.substitutions.iter().map(|&at| (at..at, WATCH.to_owned()))), Vec::new());
    for span in spans.into_iter().filter(|span| !code.iter().any(|code| code.contains(&span.start))) {
        let variable = variable(values.len());
        let reference = match parsed.quoting[span.start] {
            Quoting::None => format!("\"{variable}\""),
            Quoting::Single => format!("'\"{variable}\"'"),
            Quoting::Double => variable,
            Quoting::Comment => String::new(),
            Quoting::Other => continue,
        };
        if !reference.is_empty() {
            values.push(script[span.clone()].to_owned());
        }
        edits.push((span, reference));
    }
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let mut text = script.to_owned();
    edits.into_iter().rev().for_each(|(span, new)| text.replace_range(span, &new));
    text.insert_str(0, PRELUDE);
    ["bash", "-e", "-o", "pipefail", "-c", &text, "bash"]
        .map(String::from)
        .into_iter()
        .chain(values)
        .collect()
}

fn variable(number: usize) -> String {
    format!("${{tallyho[{number}]}}")
}

/// For people to read: the script of such a command, with its values in their places.
pub fn spell_out(command: &[Cow<str>]) -> String {
    let mut words = command.iter().skip_while(|word| !word.starts_with(PRELUDE));
    let script = words.next().map_or("", |script| &script[PRELUDE.len()..]);
    words.skip(1).enumerate().fold(script.replace(WATCH, ""), |script, (number, value)| {
        script
            .replace(&format!("\"{}\"", variable(number)), &text::shell_word(value))
            .replace(&variable(number), value)
    })
}

/// What is run as code: at once, or after it has been put into a variable or a pipe.
fn code_in(script: &Script, text: &str) -> Vec<Range<usize>> {
    let mut code = Vec::from_iter(script.commands.iter().flat_map(code_of));
    let is_run = |name: &str| {
        let uses = [format!("${name}"), format!("${{{name}")];
        let mut places = uses.iter().flat_map(|it| text.match_indices(it)).map(|(at, _)| at);
        places.any(|at| script.quoting[at] != Quoting::Single && code.iter().any(|code| code.contains(&at)))
    };
    let words = script.commands.iter().flat_map(|command| &command.words);
    let assigned = words
        .filter(|word| word.text.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_run(name)));
    let assigned = Vec::from_iter(assigned.map(|word| word.span.clone()));
    code.extend(assigned);
    for [writer, reader] in script.commands.array_windows() {
        let is_bare = reader.words[1..].iter().all(|word| word.text == "-" || word.text == "-s");
        if reader.is_piped && is_bare && interpreter::is_any(&reader.words[0].text) {
            code.extend(
                writer.words.iter().map(|word| word.span.clone()).chain(writer.documents.iter().cloned()),
            );
        }
    }
    code
}

fn code_of(command: &Command) -> Vec<Range<usize>> {
    let is_keyword = |word: &&syntax::Word| {
        ["if", "then", "else", "elif", "while", "until", "do", "!", "{"].contains(&&*word.text)
    };
    let words = &command.words[command.words.iter().take_while(is_keyword).count()..];
    let mut code = Vec::from_iter(interpreter::code_in(words).iter().map(|code| words[code.at].span.clone()));
    // Between double brackets, the sides of these are arithmetic.
    let is_comparison = |word: &str| ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"].contains(&word);
    if !words.first().is_some_and(|first| first.text == "[" || first.text == "test") {
        let compared = words.windows(3).filter(|three| is_comparison(&three[1].text));
        code.extend(compared.map(|three| three[0].span.start..three[2].span.end));
    }
    if words.iter().any(|word| interpreter::is_any(&word.text) || word.text == "ssh") {
        code.extend(command.documents.iter().cloned());
    }
    code
}
