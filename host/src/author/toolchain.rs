//! Finds the tools that build guests, and says how to get those that are missing.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tallyho_core::model::Refusal;

pub const TARGET: &str = "wasm32-unknown-unknown";
const CARGO_VARIABLE: &str = "TALLYHO_GUEST_CARGO";

/// A cargo whose compiler has the Wasm target.
pub struct Rust {
    pub cargo: PathBuf,
    /// Set only if the user chose the cargo.
    rustc: Option<PathBuf>,
}

impl Rust {
    pub fn find() -> Result<Self, Refusal> {
        let rust = match env::var_os(CARGO_VARIABLE).filter(|cargo| !cargo.is_empty()) {
            Some(chosen) => Self::chosen(Path::new(&chosen))?,
            None => Self { cargo: which::which("cargo").map_err(|_| no_cargo())?, rustc: None },
        };
        let library = first_line(rust.rustc().args(["--print", "target-libdir", "--target", TARGET]))?;
        if Path::new(&library).is_dir() {
            return Ok(rust);
        }
        Err(Refusal::new(format!("the Rust of {} lacks the target {TARGET}", rust.cargo.display())).hint(
            format!(
                "run `rustup target add {TARGET}` (with conda, install rust-std-{TARGET}), \
             or set {CARGO_VARIABLE} to a cargo that has it"
            ),
        ))
    }

    fn chosen(chosen: &Path) -> Result<Self, Refusal> {
        let missing = |what: &str| {
            Refusal::new(format!("{CARGO_VARIABLE} is {}, {what}", chosen.display()))
                .hint(format!("unset it, or set it to the path of a cargo that has the target {TARGET}"))
        };
        let cargo = which::which(chosen).map_err(|_| missing("which is not a program"))?;
        let rustc =
            which::which(cargo.with_file_name("rustc")).map_err(|_| missing("with no rustc beside it"))?;
        Ok(Self { cargo, rustc: Some(rustc) })
    }

    /// Such as "rustc 1.95.0".
    pub fn version(&self) -> Result<String, Refusal> {
        let line = first_line(self.rustc().arg("--version"))?;
        Ok(line.split(" (").next().unwrap_or_default().to_owned())
    }

    fn rustc(&self) -> Command {
        Command::new(self.rustc.clone().or(env::var_os("RUSTC").map(PathBuf::from)).unwrap_or("rustc".into()))
    }

    pub fn cargo(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(&self.cargo);
        if let Some(rustc) = &self.rustc {
            let inherited = env::var_os("PATH").unwrap_or_default();
            let path = std::iter::once(rustc.with_file_name("")).chain(env::split_paths(&inherited));
            command.env("RUSTC", rustc).env("PATH", env::join_paths(path)?);
        }
        Ok(command)
    }
}

fn no_cargo() -> Refusal {
    Refusal::new("cargo is not on PATH").hint(format!(
        "install Rust from https://rustup.rs and run `rustup target add {TARGET}`, \
         or run `conda install -c conda-forge rust rust-std-{TARGET}`"
    ))
}

pub struct Python {
    pub componentize: PathBuf,
}

impl Python {
    pub fn find() -> Result<Self, Refusal> {
        let missing = |_| {
            Refusal::new("componentize-py is not on PATH").hint("run `pip install 'componentize-py==0.25.*'`")
        };
        // The wheel's extra puts it beside this binary.
        let beside = env::current_exe().ok().map(|own| own.with_file_name("componentize-py"));
        let found =
            which::which("componentize-py").or_else(|error| beside.filter(|it| it.is_file()).ok_or(error));
        Ok(Self { componentize: found.map_err(missing)? })
    }

    /// Such as "componentize-py 0.25.1".
    pub fn version(&self) -> Result<String, Refusal> {
        first_line(Command::new(&self.componentize).arg("--version"))
    }
}

fn first_line(command: &mut Command) -> Result<String, Refusal> {
    let output = command.stdin(Stdio::null()).output();
    let broken = |cause: &str| {
        let message = format!("{} does not work: {}", command.get_program().display(), cause.trim());
        Refusal::new(message).hint("install it again")
    };
    let output = output.map_err(|error| broken(&error.to_string()))?;
    if !output.status.success() {
        return Err(broken(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().to_owned())
}
