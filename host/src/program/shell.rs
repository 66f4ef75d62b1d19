//! Turns the script of `--shell` into a command that hands bash each value as an argument, never as code.

use std::{borrow::Cow, ops::Range};

use super::{
    interpreter,
    syntax::{self, Command, Quoting},
    template::Template,
};
use crate::model::text;

/// It shares the script's first line, so that bash's messages give the right line numbers.
const PRELUDE: &str = r#"tallyho=("$@"); set --; shopt -s inherit_errexit 2>/dev/null || :; "#;

/// A placeholder stays in the script where bash or another interpreter would run even a variable's content.
/// Only inert values are then allowed, as in any `sh -c`.
pub fn command_for(script: &str) -> Vec<String> {
    let spans = Template::parse(script).spans;
    let mut plain = script.to_owned();
    for span in &spans {
        plain.replace_range(span.clone(), &"_".repeat(span.len()));
    }
    let parsed = syntax::parse(&plain);
    let code = Vec::from_iter(parsed.commands.iter().flat_map(code_of));

    let (mut text, mut values, mut done) = (String::new(), Vec::new(), 0);
    for span in spans.into_iter().filter(|span| !code.iter().any(|code| code.contains(&span.start))) {
        let variable = variable(values.len());
        let reference = match parsed.quoting[span.start] {
            Quoting::None => format!("\"{variable}\""),
            Quoting::Single => format!("'\"{variable}\"'"),
            Quoting::Double => variable,
            Quoting::Comment => String::new(),
            Quoting::Other => continue,
        };
        text.extend([&script[done..span.start], &reference]);
        done = span.end;
        if !reference.is_empty() {
            values.push(script[span].to_owned());
        }
    }
    let text = format!("{PRELUDE}{text}{}", &script[done..]);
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
    words.skip(1).enumerate().fold(script.to_owned(), |script, (number, value)| {
        script
            .replace(&format!("\"{}\"", variable(number)), &text::shell_word(value))
            .replace(&variable(number), value)
    })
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
