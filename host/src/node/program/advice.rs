//! Spots habits from shells and GNU parallel that mean something else here.

use tallyho_core::model::Program;

use super::template::{Template, is_name};

/// GNU parallel's replacement strings, and how each is spelled here.
const PARALLEL: [(&str, &str); 6] = [
    ("", "{item}"),
    (".", "{item:dir}/{item:stem}"),
    ("/", "{item:name}"),
    ("//", "{item:dir}"),
    ("/.", "{item:stem}"),
    ("#", "{id}"),
];

const THROUGH_A_SHELL: &str = "--shell 'PROGRAM {item} | …'";

/// What in the command is unlikely to do what its author meant, each with the right spelling.
pub fn warnings(program: &Program) -> Vec<String> {
    let mut warnings = Vec::new();
    let arguments = program.command.iter().skip(1);
    let of_arguments = arguments.flat_map(|argument| braces(argument).into_iter().chain(operator(argument)));
    let of_outputs = program.outputs.iter().flat_map(|output| braces(output));
    for warning in of_arguments.chain(of_outputs) {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    warnings
}

fn braces(argument: &str) -> Vec<String> {
    let is_word = !argument.contains(char::is_whitespace);
    let is_code = !is_word && ["= {}", "({}", ": {}", ", {}"].iter().any(|code| argument.contains(code));
    let advise = |inside: &str| {
        let instead = match PARALLEL.iter().find(|(theirs, _)| *theirs == inside) {
            Some(_) if is_code => return None,
            Some((_, ours)) => format!("write {ours}, or the name of a column in braces"),
            None if inside.parse::<u8>().is_ok() && argument.len() == inside.len() + 2 => {
                "write the name of the column in braces, not its number".to_owned()
            }
            None => {
                let (name, _) =
                    inside.split_once(':').filter(|(a, b)| is_word && is_name(a) && is_name(b))?;
                format!("the parts of a path are {{{name}:name}}, {{{name}:stem}} and {{{name}:dir}}")
            }
        };
        Some(format!("{{{inside}}} is not a placeholder and is passed on as it is; {instead}"))
    };
    Template::parse(argument).other_braces().filter_map(advise).collect()
}

fn operator(argument: &str) -> Option<String> {
    let instead = match argument {
        "2>" | "2>>" | "2>&1" => "stderr is kept anyway, for `tallyho logs`".to_owned(),
        "<" | "|" | "&&" | "||" => format!("to use one, write {THROUGH_A_SHELL}"),
        ":::" | "::::" => "items come from a manifest, --glob, --range or --grid".to_owned(),
        _ if [">", ">>", "1>", "&>"].contains(&argument) || argument.starts_with(">{") => {
            "to keep what the program prints, use --stdout NAME".to_owned()
        }
        _ => return None,
    };
    Some(format!("no shell is involved, so {argument} is passed to the program as an argument; {instead}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(command: &str) -> String {
        warnings(&Program { command: shlex::split(command).unwrap(), ..Program::default() }).join("\n")
    }

    #[test]
    fn foreign_spellings_get_ours() {
        for (command, ours) in [
            ("gzip {}", "{item}"),
            ("convert {/.}.png", "{item:stem}"),
            ("fit {2}", "name of the column"),
            ("fit {scan:base}", "{scan:name}"),
            ("fit {scan} > out.txt", "--stdout NAME"),
            ("fit {scan} | sort", "--shell"),
        ] {
            assert!(advice(command).contains(ours), "{command}: {}", advice(command));
        }
    }

    #[test]
    fn sound_commands_get_none() {
        for command in [
            r#"sh -c 'fit "$1" > {out}/x' sh {scan}"#,
            "python -c 'seen = {}'",
            "grep -E a{2} {scan}",
            "bash job.sh -c {scan}",
        ] {
            assert_eq!(advice(command), "");
        }
    }
}
