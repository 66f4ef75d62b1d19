//! Finds the file that a command starts, and says why it could not be started.

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use tallyho_core::model::{Program, Refusal, text};

use super::template::{Template, is_name};

/// As it was typed.
pub fn name(program: &Program) -> String {
    program.command.first().and_then(|name| Template::parse(name).literal()).unwrap_or_default()
}

pub fn find(name: &str, cwd: &Path) -> Result<PathBuf, Refusal> {
    if !cwd.is_dir() {
        return Err(Refusal::new(format!("the program's working folder, {}, is gone", cwd.display())));
    }
    let path = which::which_in(name, env::var_os("PATH"), cwd).map_err(|_| not_found(name, cwd))?;
    let start = first_bytes(&path);
    if let Some(line) = start.strip_prefix(b"#!") {
        let line = String::from_utf8_lossy(line.split(|&byte| byte == b'\n').next().unwrap_or_default());
        if line.ends_with('\r') {
            return Err(Refusal::new(format!(
                "the program {name} has Windows line ends, so its #! line fails"
            ))
            .hint(format!("convert it: sed -i 's/\\r$//' {}", text::shell_word(name))));
        }
        if let Some(interpreter) = line.split_whitespace().next().filter(|path| !cwd.join(path).exists()) {
            return Err(Refusal::new(format!(
                "the program {name} needs {interpreter}, which does not exist"
            ))
            .hint("correct its #! line"));
        }
    } else if !start.is_empty() && !start.contains(&0) {
        return Err(Refusal::new(format!("the program {name} is text with no #! line"))
            .hint("add one, or put its interpreter before it"));
    }
    Ok(cwd.join(path))
}

fn not_found(name: &str, cwd: &Path) -> Refusal {
    let (here, quoted) = (cwd.join(name), text::shell_word(name));
    if here.is_file() && name.contains('/') {
        return Refusal::new(format!("the program {name} is not executable"))
            .hint(format!("run chmod +x {quoted}, or put its interpreter before it"));
    }
    let hint = if here.is_file() {
        format!("for the file in this folder, write ./{name} or put its interpreter before it")
    } else if name.split_once('=').is_some_and(|(variable, _)| is_name(variable)) {
        format!("no shell is involved; to set a variable, write: -- env {quoted} PROGRAM")
    } else if name.contains(' ') {
        super::command::SEPARATE_WORDS.to_owned()
    } else if name.contains('/') {
        format!("a relative path starts from {}", cwd.display())
    } else {
        "it is in no folder of PATH; activate its environment first, or give its full path".to_owned()
    };
    Refusal::new(format!("the program {name:?} does not exist")).hint(hint)
}

/// As much as the kernel looks at to tell how a file is run. Empty if it cannot be read.
pub fn first_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut bytes));
    bytes
}

pub fn is_of_the_system(path: &Path) -> bool {
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin"].iter().any(|folder| path.starts_with(folder))
}
