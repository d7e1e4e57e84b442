//! Headless Chromium with one tab, driven over the DevTools protocol's pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use telewarp_tests::paths::tool;
use tempfile::TempDir;

/// The longest wait for an answer, or for the page to change. It only guards against hangs.
const PATIENCE: Duration = Duration::from_secs(90);

/// Chromium reads commands from descriptor 3 and answers on 4. Its sandbox does not start for root
/// or in most containers, and no name resolves, so it reaches only the test's own server.
const START: &str = r#"exec "$0" --headless --no-sandbox --disable-gpu --disable-dev-shm-usage \
    --disable-quic --disable-sync \
    --disable-background-networking --disable-component-update --no-first-run --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir="$HOME/profile" \
    --remote-debugging-pipe about:blank 3<&0 4>&1 </dev/null >"$HOME/log" 2>&1"#;

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    sent: u64,
    tab: Option<Value>,
    events: Vec<Value>,
    home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let home = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", START])
            .arg(tool("chromium/bin/chromium"));
        command.env("HOME", home.path()).process_group(0);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut texts = output.split(0).map_while(Result::ok);
            texts.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser = Self {
            process,
            messages,
            sent: 0,
            tab: None,
            events: Vec::new(),
            home,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let target = json!({"targetId": target["targetId"], "flatten": true});
        browser.tab = Some(browser.call("Target.attachToTarget", target)["sessionId"].take());
        for domain in ["Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut answer = self.attempt(method, parameters);
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    fn attempt(&mut self, method: &str, parameters: Value) -> Value {
        self.sent += 1;
        let mut message = json!({"id": self.sent, "method": method, "params": parameters});
        if let Some(tab) = &self.tab {
            message["sessionId"] = tab.clone();
        }
        let input = self.process.stdin.as_mut().unwrap();
        // If it has ended, the wait below says why.
        drop(input.write_all(format!("{message}\0").as_bytes()));
        loop {
            let message = self.messages.recv_timeout(PATIENCE).unwrap_or_else(|why| {
                let log = std::fs::read_to_string(self.home.path().join("log"));
                panic!("{method}: {why}\n{}", log.unwrap_or_default())
            });
            if message["id"] == self.sent {
                return message;
            }
            self.events.push(message);
        }
    }

    /// The value of a JavaScript expression in the page, or null while it throws or a page loads.
    pub fn value(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true});
        self.attempt("Runtime.evaluate", parameters)["result"]["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.value(condition) != true {
            if Instant::now() > deadline {
                let (text, thrown) = (self.text("body"), self.events("Runtime.exceptionThrown"));
                panic!("waited in vain until {condition}\n{text}\n{thrown:?}");
            }
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until an element is visible and has `text` in it.
    #[track_caller]
    pub fn wait_for(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        self.wait_until(&format!(
            "[...document.querySelectorAll({selector})]
                .some((e) => e.checkVisibility() && e.textContent.includes({text}))"
        ));
    }

    /// The text of an element, whether it is visible or not.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.value(&format!("{}.textContent", element(selector)));
        text.as_str().expect(selector).into()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let clicked = self.value(&format!("{}.click(), true", element(selector)));
        assert_eq!(clicked, true, "{selector}");
    }

    /// Types `text` over what a field holds.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        let field = element(selector);
        let focused = self.value(&format!("{field}.focus(), {field}.select(), true"));
        assert_eq!(focused, true, "{selector}");
        self.call("Input.insertText", json!({"text": text}));
    }

    /// The parameters of every event of this kind so far.
    pub fn events(&self, method: &str) -> Vec<Value> {
        let events = self.events.iter().filter(|event| event["method"] == method);
        events.map(|event| event["params"].clone()).collect()
    }
}

fn element(selector: &str) -> String {
    format!("document.querySelector({})", json!(selector))
}

impl Drop for Browser {
    fn drop(&mut self) {
        // SAFETY: the group's leader is our child and has not been reaped, so the id is its own.
        unsafe { libc::killpg(self.process.id() as libc::pid_t, libc::SIGKILL) };
        drop(self.process.wait());
    }
}
