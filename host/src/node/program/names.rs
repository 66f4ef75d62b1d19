//! What the name of a file, a flag or a variable says about it.

use std::{ffi::OsStr, path::Path};

use crate::node::process::mark;

const SCRIPTS: [&str; 17] = [
    "py", "pyz", "sh", "bash", "zsh", "csh", "r", "jl", "pl", "rb", "js", "mjs", "lua", "m", "awk", "tcl",
    "jar",
];
const CONFIGURATIONS: [&str; 11] =
    ["yaml", "yml", "toml", "ini", "cfg", "conf", "config", "gin", "env", "nml", "lock"];

/// Variables that describe a login, a node or a worker, and so differ without the job's being another.
const OF_THE_SESSION: &str = "\
    _ HOME USER LOGNAME SHELL PWD OLDPWD SHLVL HOST HOSTNAME MAIL EDITOR PAGER PS1 COLOR* *_COLOR \
    LS_COLORS COLUMNS LINES DISPLAY WAYLAND_* XAUTHORITY WINDOW* SSH_* XDG_* DBUS_* GPG_* KRB5* TMUX* \
    STY VSCODE_* *SESSION* LANG LANGUAGE LC_* *_PROXY TMPDIR TMP TEMP *_TMPDIR PATH LD_LIBRARY_PATH \
    MANPATH PYTHONPATH MODULEPATH LMOD_* BASH* PYENV_* CONDA_* _CE_* _OLD_VIRTUAL_* VIRTUAL_ENV* \
    TALLYHO_* SLURM* SBATCH_* SRUN_* PMI_* PMIX_* OMPI_* *_VISIBLE_DEVICES *_NUM_THREADS MASTER_* PET_* \
    RANK LOCAL_RANK WORLD_SIZE NCCL_* JPY_* INVOCATION_ID PYTEST_* PYTHONUNBUFFERED TERM TERM_PROGRAM* \
    TERMINFO* TERMCAP PBS_* LSB_* SGE_* JOB_ID";

/// The words of `HF_TOKEN`, `--api-key` or `apiKey`, in small letters.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced
        .to_lowercase()
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).iter().any(|word| wanted.contains(&word.as_str()))
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('.')
        .is_some_and(|(_, found)| known.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

pub fn is_script(path: &Path) -> bool {
    has_extension(path, &SCRIPTS)
}

pub fn is_variable_list(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    has_extension(path, &["env", "envrc"]) || name.starts_with(".env.") || name == "env.sh"
}

/// `flag` is the one that introduces it, if any.
pub fn is_configuration(path: &Path, flag: &str) -> bool {
    const WORDS: [&str; 11] = [
        "config",
        "conf",
        "cfg",
        "params",
        "parameters",
        "hparams",
        "settings",
        "options",
        "prompt",
        "weights",
        "model",
    ];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    has_extension(path, &CONFIGURATIONS) || has_word(flag, &WORDS) || has_word(&name, &WORDS)
}

/// A file that programs read their settings or weights from, and may also write their results in.
pub fn may_be_read(path: &Path) -> bool {
    const FORMATS: [&str; 12] = [
        "json",
        "xml",
        "pt",
        "pth",
        "ckpt",
        "safetensors",
        "onnx",
        "gguf",
        "keras",
        "joblib",
        "pkl",
        "pickle",
    ];
    is_configuration(path, "") || has_extension(path, &FORMATS)
}

pub fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    has_extension(path, &["log", "err"])
        || (has_word(&name, &["log", "tfevents"]) && !has_extension(path, &CONFIGURATIONS))
}

/// Whether a file that a program keeps open is a log, a lock or a cache, or a database that outlives a crash.
pub fn is_incidental(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_aside = |step: &OsStr| {
        let step = step.to_string_lossy();
        [".cache", ".nv", ".triton", "wandb"].contains(&&*step) || mark::is_temporary_folder(&step)
    };
    is_log(path)
        || path.starts_with("/dev")
        || path.starts_with("/proc")
        || path.iter().any(is_aside)
        || has_word(&name, &["lock", "pid", "db", "sqlite", "sqlite3", "mdb"])
}

/// Whether a flag introduces a file that is written.
pub fn is_output_flag(flag: &str) -> bool {
    let says_so = has_word(flag, &["o", "out", "output", "outfile", "log", "logfile", "save"]);
    says_so && !is_configuration(Path::new(""), flag)
}

/// How likely it is, by its name, that something is a token or a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Secrecy {
    None,
    /// As `--key` is, which may be one to sort by.
    Possible,
    /// As `--my-token` is, which may be a language model's.
    Likely,
    Certain,
}

fn secrecy(words: &[String]) -> Secrecy {
    let (last, before) = match words {
        [.., before, last] => (last.as_str(), before.as_str()),
        [last] => (last.as_str(), ""),
        [] => return Secrecy::None,
    };
    let follows = |list: &str| list.split(' ').any(|word| word == before);
    let is_of_a_service = follows(
        "api access secret private license auth account app wandb openai hf hub encryption github gh gitlab \
         slack bearer refresh db user admin",
    );
    let is_of_a_text =
        follows("eos bos pad unk mask sep cls max min per start stop end special class placeholder next");
    match last {
        _ if before == "no" => Secrecy::None,
        "token" if is_of_a_text => Secrecy::None,
        "token" if !is_of_a_service && !before.is_empty() => Secrecy::Likely,
        "key" | "pass" | "pwd" | "pat" | "sig" | "signature" if !is_of_a_service => Secrecy::Possible,
        "token" | "key" | "pass" | "pwd" | "pat" | "jwt" | "bearer" | "auth" => Secrecy::Certain,
        "secret" | "secrets" | "passwd" | "passphrase" | "apikey" | "credential" | "credentials" => {
            Secrecy::Certain
        }
        _ if last.ends_with("password") => Secrecy::Certain,
        _ => Secrecy::None,
    }
}

/// Whether `value`, under this name, is a token or a password.
pub fn is_secret(name: &str, value: &str) -> bool {
    let is_word = value.len() < 16 && !value.contains(|c: char| c.is_ascii_digit()) || value.starts_with('<');
    match secrecy(&words(name)) {
        Secrecy::None => false,
        Secrecy::Possible => looks_random(value),
        Secrecy::Likely => !is_word,
        Secrecy::Certain => true,
    }
}

/// Whether a variable or a setting changes without the job's being another.
pub fn is_rotated(name: &str, value: &str) -> bool {
    is_secret(name, value) || secrecy(&words(name)) == Secrecy::Likely || holds_secret(name)
}

pub fn looks_random(value: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| value.as_bytes().iter().any(kind);
    value.len() >= 16
        && has(u8::is_ascii_digit)
        && has(u8::is_ascii_alphabetic)
        && !value.contains([' ', '/'])
}

/// Whether a file, or the flag that introduces one, is named for a secret.
pub fn holds_secret(name: &str) -> bool {
    let mut words = words(name);
    words.retain(|word| {
        !["file", "path", "id", "txt", "json", "yaml", "yml", "toml"].contains(&word.as_str())
    });
    secrecy(&words) == Secrecy::Certain
        || has_word(name, &["secret", "secrets", "credentials", "netrc", "pem"])
}

pub fn is_of_the_session(variable: &str) -> bool {
    let variable = variable.to_uppercase();
    OF_THE_SESSION
        .split(' ')
        .any(|pattern| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(&variable)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_what_only_sounds_like_one() {
        for name in ["--token", "--hf-token", "--api-key", "apiKey", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"] {
            assert!(is_secret(name, "person"), "{name}");
        }
        for name in [
            "--max-tokens",
            "--tokenizer",
            "--eos-token",
            "--token-file",
            "--key",
            "--sort-key",
            "--no-auth",
            "--instance_token",
        ] {
            assert!(!is_secret(name, "person"), "{name}");
        }
    }
}
