//! Knows interpreters by name, and which of their arguments they run as code.

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish"];

/// Where a program takes code.
#[derive(Clone, Copy)]
enum Takes {
    /// After a short option with one of these letters, or one of these long ones.
    Option(&'static str, &'static [&'static str]),
    /// As its first operand, unless one of these options names a file of code.
    Operand(&'static [&'static str]),
    /// As all its operands after so many.
    Rest(usize),
    /// After `-c`, wherever that stands.
    Late,
}

fn takes(name: &str) -> Option<Takes> {
    Some(match name {
        _ if SHELLS.contains(&name) => Takes::Option("c", &[]),
        "python" | "pypy" | "ipython" => Takes::Option("c", &[]),
        _ if name.starts_with('$') && name.to_lowercase().contains("py") && !name.contains(".py") => {
            Takes::Option("c", &[])
        }
        "flock" | "su" | "runuser" => Takes::Late,
        "perl" | "julia" => Takes::Option("eE", &["--eval", "--print"]),
        "ruby" | "lua" | "Rscript" | "R" | "gnuplot" => Takes::Option("e", &[]),
        "node" | "bun" => Takes::Option("ep", &["--eval", "--print"]),
        "php" => Takes::Option("r", &[]),
        "octave" | "octave-cli" => Takes::Option("", &["--eval"]),
        "matlab" => Takes::Option("", &["-batch", "-r"]),
        "awk" | "gawk" | "mawk" | "sed" => Takes::Operand(&["-f", "--file"]),
        "ssh" => Takes::Rest(1),
        "eval" | "let" | "trap" => Takes::Rest(0),
        _ => return None,
    })
}

/// "python" for `/usr/bin/python3.12`.
pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

pub fn is_shell(word: &str) -> bool {
    SHELLS.contains(&base_name(word))
}

pub fn is_python(word: &str) -> bool {
    matches!(base_name(word), "python" | "pypy" | "ipython")
}

/// Whether it runs the script that follows it.
pub fn is_any(word: &str) -> bool {
    matches!(takes(base_name(word)), Some(Takes::Option(..)))
}

/// An argument that is code.
pub struct Code<'a> {
    pub at: usize,
    pub interpreter: &'a str,
}

/// The code in a command, wherever among its words the interpreter stands.
pub fn code_in<S: AsRef<str>>(words: &[S]) -> Vec<Code<'_>> {
    let words = Vec::from_iter(words.iter().map(AsRef::as_ref));
    let mut found = Vec::new();
    for (start, &interpreter) in words.iter().enumerate() {
        // These are words of a shell, and elsewhere just words, as in `fit.py eval {scan}`.
        let takes =
            takes(base_name(interpreter)).filter(|takes| start == 0 || !matches!(takes, Takes::Rest(0)));
        if let Some(takes) = takes {
            let code = positions(takes, base_name(interpreter), &words[start + 1..]);
            found.extend(code.into_iter().map(|at| Code { at: start + 1 + at, interpreter }));
        }
    }
    found
}

fn positions(takes: Takes, name: &str, arguments: &[&str]) -> Vec<usize> {
    if matches!(takes, Takes::Late) {
        return Vec::from_iter(
            (1..arguments.len()).filter(|&at| ["-c", "--command"].contains(&arguments[at - 1])),
        );
    }
    let has_value = |option: &str| match name {
        _ if SHELLS.contains(&name) => !option.starts_with("--") && option.ends_with(['o', 'O']),
        "python" | "pypy" => matches!(option, "-W" | "-X"),
        "awk" | "gawk" | "mawk" => matches!(option, "-v" | "-F"),
        "ssh" => matches!(option, "-p" | "-i" | "-o" | "-l" | "-J" | "-F"),
        _ => matches!(option, "-I" | "-t" | "--threads"),
    };
    let (mut code, mut operands, mut next) = (Vec::new(), 0, 0);
    let mut runs_operand = matches!(takes, Takes::Operand(_));
    while let Some(&word) = arguments.get(next) {
        let at = next;
        next += 1 + usize::from(word.starts_with('-') && has_value(word));
        match (takes, word.strip_prefix('-')) {
            (Takes::Rest(skipped), option)
                if operands >= skipped && (option.is_none() || !code.is_empty()) =>
            {
                code.push(at)
            }
            (Takes::Rest(_), None) => operands += 1,
            (_, None) => {
                code.extend(runs_operand.then_some(at));
                break;
            }
            (Takes::Operand(files), _) if files.contains(&word) => break,
            (Takes::Operand(_), Some("e")) => {
                code.push(next);
                (next, runs_operand) = (next + 1, false);
            }
            (Takes::Option(..), Some("m")) if is_python(name) => break,
            (Takes::Option(letters, long), Some(flags)) => {
                let is_short = flags.chars().all(|c| c.is_ascii_alphanumeric());
                let is_joined = flags.starts_with(|c| letters.contains(c)) && !is_short;
                if SHELLS.contains(&name) {
                    runs_operand |= is_short && flags.contains('c');
                } else if is_joined || word.split_once('=').is_some_and(|(option, _)| long.contains(&option))
                {
                    code.push(at);
                } else if long.contains(&word) || (is_short && flags.ends_with(|c| letters.contains(c))) {
                    code.push(next);
                    next += 1;
                }
                // What follows is the code's own.
                if is_python(name) && !code.is_empty() {
                    break;
                }
            }
            _ => {}
        }
    }
    code.retain(|&at| at < arguments.len());
    code
}

/// Whether `value` is just itself in any of these languages, in quotes or not.
pub fn is_inert(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || "_./+,:=@%-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_told_from_arguments() {
        for (command, expected) in [
            ("sh -c CODE sh x", 1),
            ("env A=1 /bin/bash -euo pipefail -lc CODE x", 1),
            ("bash -c -e CODE", 1),
            ("python3.12 -u -X dev -c CODE -c x", 1),
            ("python -c(CODE) x", 1),
            ("perl -lne CODE -e CODE x", 2),
            ("node --eval=CODE x", 1),
            ("matlab -nodisplay -batch CODE", 1),
            ("awk -F , -v a=x CODE x", 1),
            ("sed -e CODE x", 1),
            ("ssh -p 22 x CODE -CODE", 2),
            ("flock x -c CODE", 1),
            ("${PYTHON:-python} -c CODE", 1),
            ("bash job.sh -c x", 0),
            ("python -m fit -c x", 0),
            ("python fit.py eval -c x", 0),
            ("awk -f fit.awk x", 0),
        ] {
            let words = Vec::from_iter(command.split(' '));
            let code = code_in(&words);
            assert!(
                code.len() == expected && code.iter().all(|code| words[code.at].contains("CODE")),
                "{command}"
            );
        }
    }
}
