//! What every end-to-end test needs: a folder, the binary, and its results.

pub mod pages;
use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tallyho");

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where the tools that tests need are installed, outside the checkout.
pub fn tools() -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cache/tallyho-tests");
    std::env::var_os("TALLYHO_TEST_CACHE").map_or_else(default, PathBuf::from)
}

/// A guest of the workspace, built for the sandbox.
pub fn build_guest(name: &str) -> Vec<u8> {
    let mut build = Command::new(checkout().join("workloads/cargo"));
    build.args(["build", "--target", "wasm32-unknown-unknown", "-p", name]);
    Finished::from(build.finish()).exits(0);
    fs::read(checkout().join(format!("target/guests/wasm32-unknown-unknown/release/{name}.wasm"))).unwrap()
}

/// The public images and expected results, or `None`, said aloud, where they are absent.
pub fn shared_data() -> Option<PathBuf> {
    let path = checkout().join("../shared/subtraction").canonicalize().ok();
    if path.is_none() {
        say_skipped("../shared/subtraction is absent");
    }
    path
}

/// Says that the current test cannot run, which in CI is a failure.
#[track_caller]
pub fn skip(why: &str) {
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{why}");
    say_skipped(why);
}

/// It writes past the harness's capture of output.
fn say_skipped(why: &str) {
    use std::io::Write;
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Waits until `condition` holds. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Gives what `wait` gives. The limit, which only keeps a broken test from hanging, leaves time for a cold build.
#[track_caller]
pub fn within_limit<T: Send + 'static>(process: u32, wait: impl FnOnce() -> T + Send + 'static) -> T {
    let (tell, told) = mpsc::channel();
    thread::spawn(move || tell.send(wait()));
    let Ok(result) = told.recv_timeout(Duration::from_mins(10)) else {
        send(process, rustix::process::Signal::KILL);
        panic!("gave up waiting for process {process}");
    };
    result
}

pub trait Finish {
    /// As `Command::output`, but with a limit.
    fn finish(&mut self) -> Output;
}

impl Finish for Command {
    #[track_caller]
    fn finish(&mut self) -> Output {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        within_limit(child.id(), || child.wait_with_output().unwrap())
    }
}

/// Undoes what `nohup` or a shell's `&` did to the tests' own signals.
#[allow(unsafe_code)]
fn restore_signals(command: &mut Command) {
    // SAFETY: `signal` is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
                libc::signal(number, libc::SIG_DFL);
            }
            Ok(())
        });
    }
}

/// A temporary folder in which commands run.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Any program, set up to run here with the tests' own compile cache.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        restore_signals(&mut command);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command.env("TALLYHO_CACHE", tools().join("compiled")).env_remove("RUST_BACKTRACE");
        command.env("TALLYHO_NVRTC", tools().join("venv"));
        // The runs of one test are neighbours, and those of others are not.
        command.env("TALLYHO_NEIGHBOURS", self.0.path());
        // Tests that are run inside somebody's allocation must not spread over it.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SLURM_"))
        {
            command.env_remove(name);
        }
        command
    }

    /// `tallyho` on emulated GPUs, yet to be given its arguments. `gpus` are those of `tallyho emulate`.
    pub fn emulated(&self, gpus: &str) -> Command {
        let mut command = self.command(&format!("emulate {gpus} --"));
        command.env_remove("CUDA_VISIBLE_DEVICES").arg(BINARY);
        command
    }

    /// `tallyho` with `arguments`, which are split as a shell would split them.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    pub fn tallyho(&self, arguments: &str) -> Finished {
        self.command(arguments).finish().into()
    }

    /// Runs Python `code` that has NumPy, and must succeed.
    #[track_caller]
    pub fn python(&self, code: &str) {
        let mut python = self.program(tools().join("venv/bin/python"));
        Finished::from(python.args(["-B", "-c", &format!("import numpy\n{code}")]).finish()).exits(0);
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn summary(&self, run: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{run}/summary.json"))).unwrap()
    }

    #[track_caller]
    pub fn records(&self, run: &str) -> Vec<Value> {
        let printed = self.tallyho(&format!("records {run}")).exits(0);
        printed.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A command in the background. It is killed if the test ends first.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        send(self.pid(), signal);
    }

    /// Its children with this name, such as `tallyho-worker` or `tallyho-checker`.
    pub fn children(&self, name: &str) -> Vec<u32> {
        let wanted = |pid: &u32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            let fields = stat.split_once(&format!("({name}) ")).map(|(_, fields)| fields.split(' '));
            fields.is_some_and(|mut f| f.next() != Some("Z") && f.next() == Some(&self.pid().to_string()))
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(wanted).collect()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let child = self.0.take().unwrap();
        within_limit(child.id(), || child.wait_with_output().unwrap().into())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Signals a process that the test started, unless it has just ended.
pub fn send(pid: u32, signal: rustix::process::Signal) {
    let _ = rustix::process::kill_process(rustix::process::Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}

pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `text` was printed, on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "{text:?} is not in:\n{}\n{}", self.stdout, self.stderr);
        self
    }
}
