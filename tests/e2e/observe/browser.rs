//! Headless Chromium, driven through its debugging pipe. It resolves no name, so it is offline.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::support::{Scratch, skip, wait_until};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--user-data-dir=browser",
    "--remote-debugging-pipe",
];

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    sent: u64,
    session: Option<Value>,
    /// Exceptions, and what the page logged or was refused.
    pub complaints: Vec<Value>,
}

impl Browser {
    /// None, said aloud, where there is no Chromium.
    pub fn start(scratch: &Scratch, flags: &[&str]) -> Option<Self> {
        let names = ["chromium", "chromium-browser", "google-chrome"];
        let Some(program) = names.into_iter().find_map(|name| which::which(name).ok()) else {
            skip("Chromium is not installed");
            return None;
        };
        let mut command = scratch.program("sh");
        command
            .args([
                "-c",
                r#"exec timeout --signal KILL 600 "$@" 3<&0 4>&1 </dev/null >browser.log 2>&1"#,
                "sh",
            ])
            .arg(program);
        command.args(FLAGS).args(flags).args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, sent: 0, session: None, complaints: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        Some(browser)
    }

    pub fn open(&mut self, page: &Path) {
        self.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        wait_until("the page has loaded", || {
            self.eval("location.protocol + document.readyState") == "file:complete"
        });
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let reply = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true}),
        );
        assert!(reply.get("exceptionDetails").is_none(), "{reply}");
        reply["result"]["value"].clone()
    }

    /// The text of each element that `selector` matches and that is shown.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let shown =
            format!("[...document.querySelectorAll({selector:?})].filter((e) => e.checkVisibility())");
        serde_json::from_value(self.eval(&format!("{shown}.map((e) => e.textContent.trim())"))).unwrap()
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut message = json!({"id": self.sent, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let reply: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").expect("Chromium has ended")).unwrap();
            if reply["id"] == self.sent {
                assert!(reply.get("error").is_none(), "{method}: {reply}");
                return reply["result"].clone();
            }
            if reply["method"] == "Runtime.exceptionThrown" || reply["method"] == "Log.entryAdded" {
                self.complaints.push(reply);
            }
        }
    }
}

impl Drop for Browser {
    /// It ends, with all its children, when its pipe closes.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
