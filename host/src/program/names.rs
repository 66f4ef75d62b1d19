//! What the name of a file, a flag or a variable says about it.

use std::path::Path;

const SCRIPTS: [&str; 17] = [
    "py", "pyz", "sh", "bash", "zsh", "csh", "r", "jl", "pl", "rb", "js", "mjs", "lua", "m", "awk", "tcl",
    "jar",
];
const CONFIGURATIONS: [&str; 11] =
    ["yaml", "yml", "toml", "ini", "cfg", "conf", "config", "gin", "env", "nml", "lock"];

/// Variables that describe a login, a node or a worker, and so differ without the job's being another.
const OF_THE_SESSION: [&str; 72] = [
    "_",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "HOST",
    "HOSTNAME",
    "MAIL",
    "EDITOR",
    "PAGER",
    "PS1",
    "TERM*",
    "COLOR*",
    "*_COLOR",
    "LS_COLORS",
    "COLUMNS",
    "LINES",
    "DISPLAY",
    "WAYLAND_*",
    "XAUTHORITY",
    "WINDOW*",
    "SSH_*",
    "XDG_*",
    "DBUS_*",
    "GPG_*",
    "KRB5*",
    "TMUX*",
    "STY",
    "VSCODE_*",
    "*SESSION*",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "*_PROXY",
    "TMPDIR",
    "TMP",
    "TEMP",
    "*_TMPDIR",
    "PATH",
    "LD_LIBRARY_PATH",
    "MANPATH",
    "PYTHONPATH",
    "MODULEPATH",
    "LMOD_*",
    "BASH*",
    "PYENV_*",
    "CONDA_*",
    "_CE_*",
    "_OLD_VIRTUAL_*",
    "VIRTUAL_ENV*",
    "TALLYHO_*",
    "SLURM*",
    "SBATCH_*",
    "SRUN_*",
    "PMI_*",
    "PMIX_*",
    "OMPI_*",
    "*_VISIBLE_DEVICES",
    "*_NUM_THREADS",
    "MASTER_*",
    "PET_*",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "NCCL_*",
    "JPY_*",
    "INVOCATION_ID",
    "PYTEST_*",
    "PYTHONUNBUFFERED",
];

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
    has_extension(path, &["env"])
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

/// A format that programs read their settings from, and also write their results in.
pub fn may_be_configuration(path: &Path) -> bool {
    has_extension(path, &CONFIGURATIONS) || has_extension(path, &["json", "xml"])
}

pub fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    has_extension(path, &["log", "err"])
        || (has_word(&name, &["log", "tfevents"]) && !has_extension(path, &CONFIGURATIONS))
}

/// Whether a flag introduces a file that is written.
pub fn is_output_flag(flag: &str) -> bool {
    let says_so = has_word(flag, &["o", "out", "output", "outfile", "log", "logfile", "save"]);
    says_so && !is_configuration(Path::new(""), flag)
}

/// Whether what has this name is a token or a password. A language model's tokens are none.
pub fn is_secret(name: &str) -> bool {
    let words = words(name);
    let (last, before) = match &words[..] {
        [.., before, last] => (last.as_str(), before.as_str()),
        [last] => (last.as_str(), ""),
        [] => return false,
    };
    const OF_TEXT: [&str; 17] = [
        "eos",
        "bos",
        "pad",
        "unk",
        "mask",
        "sep",
        "cls",
        "max",
        "min",
        "per",
        "start",
        "stop",
        "end",
        "special",
        "class",
        "placeholder",
        "no",
    ];
    const OF_OTHER_KEYS: [&str; 12] = [
        "api",
        "access",
        "secret",
        "private",
        "license",
        "auth",
        "account",
        "app",
        "wandb",
        "openai",
        "hf",
        "encryption",
    ];
    match last {
        "token" => !OF_TEXT.contains(&before),
        "key" => OF_OTHER_KEYS.contains(&before),
        "secret" | "passwd" | "passphrase" | "apikey" | "credential" | "credentials" | "auth" => {
            before != "no"
        }
        _ => last.ends_with("password") && before != "no",
    }
}

/// Whether a file or a variable is likely to hold a secret, which changes without the job's being another.
pub fn holds_secret(name: &str) -> bool {
    let marks =
        ["token", "secret", "secrets", "password", "credential", "credentials", "apikey", "netrc", "pem"];
    let words = words(name);
    is_secret(name)
        || has_word(name, &marks)
        || words.last().is_some_and(|last| ["key", "pass", "pat", "jwt"].contains(&last.as_str()))
        || words.windows(2).any(|pair| is_secret(&pair.join("_")))
}

pub fn is_of_the_session(variable: &str) -> bool {
    let variable = variable.to_uppercase();
    OF_THE_SESSION
        .iter()
        .any(|pattern| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(&variable)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_what_only_sounds_like_one() {
        for name in ["--token", "--hf-token", "--api-key", "apiKey", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"] {
            assert!(is_secret(name), "{name}");
        }
        for name in
            ["--max-tokens", "--tokenizer", "--eos-token", "--token-file", "--key", "--sort-key", "--no-auth"]
        {
            assert!(!is_secret(name), "{name}");
        }
    }
}
