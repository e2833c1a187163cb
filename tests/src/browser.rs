//! Headless Chromium, driven through its DevTools pipe with real pointer and key events.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Its window is 1280 by 800.
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut child = Command::new("sh")
            .args(["-c", "exec chromium \"$@\" 3<&0 4>&1 >/dev/null 2>&1", "sh"])
            .args(FLAGS.split_whitespace())
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: Value::Null,
            calls: 0,
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        for domain in ["Page", "Runtime", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1280);
        browser
    }

    /// It fails if a script has thrown, opened a dialog or gone to the network.
    fn message(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.answers.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "chromium has exited");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        let is_fault = match message["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Page.javascriptDialogOpening") => true,
            Some("Network.requestWillBeSent") => {
                message["params"]["request"]["url"] != message["params"]["documentURL"]
            }
            _ => message.get("error").is_some(),
        };
        assert!(!is_fault, "{message}");
        message
    }

    fn send(&mut self, method: &str, params: Value) {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        let pipe = self.child.stdin.as_mut().unwrap();
        pipe.write_all(format!("{call}\0").as_bytes()).unwrap();
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        loop {
            let mut message = self.message();
            if message["id"] == self.calls {
                return message["result"].take();
            }
        }
    }

    pub fn resize(&mut self, width: u32) {
        let metrics =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Loads a file afresh. `choice` is what follows its name in the address.
    pub fn open(&mut self, path: &Path, choice: &str) {
        for url in [
            "about:blank".into(),
            format!("file://{}{choice}", path.display()),
        ] {
            self.send("Page.navigate", json!({"url": url}));
            while self.message()["method"] != "Page.loadEventFired" {}
        }
    }

    /// The same for a report, whose script unpacks its data first.
    pub fn open_report(&mut self, path: &Path, choice: &str) {
        self.open(path, choice);
        self.eval("new Promise(function look(done) { document.getElementById('totals').hidden ? done() : setTimeout(look, 5, done) })");
        self.settle();
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(
            answer.get("exceptionDetails").is_none(),
            "{script}: {answer}"
        );
        answer["result"]["value"].take()
    }

    /// Waits until the page has been painted with all that has been done to it.
    pub fn settle(&mut self) {
        self.eval(
            "new Promise(done => setTimeout(() => requestAnimationFrame(() => setTimeout(done))))",
        );
    }

    /// An expression of `it`, for each element that matches and is not hidden.
    #[track_caller]
    pub fn each(&mut self, selector: &str, expression: &str) -> Vec<Value> {
        let elements = format!(
            "[...document.querySelectorAll({})].filter(it => it.checkVisibility())",
            json!(selector)
        );
        serde_json::from_value(self.eval(&format!("{elements}.map(it => {expression})"))).unwrap()
    }

    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.each(selector, "it.textContent").into()).unwrap()
    }

    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// Brings the first element that matches and has some words into view, and returns its left, right and middle height.
    #[track_caller]
    pub fn find(&mut self, selector: &str, words: &str) -> [f64; 3] {
        let place = self.eval(&format!(
            "{{ const it = [...document.querySelectorAll({})].find(it => it.checkVisibility() && it.textContent.includes({}));
               it.scrollIntoView({{block: 'center'}});
               const box = it.getClientRects()[0]; [box.left, box.right, (box.top + box.bottom) / 2] }}",
            json!(selector),
            json!(words)
        ));
        self.settle();
        serde_json::from_value(place).unwrap()
    }

    fn mouse(&mut self, kind: &str, [x, y]: [f64; 2], button: &str) {
        let event = json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event);
    }

    pub fn point(&mut self, at: [f64; 2]) {
        self.mouse("mouseMoved", at, "none");
        self.settle();
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        self.mouse("mousePressed", from, "left");
        if from != to {
            self.mouse("mouseMoved", to, "left");
        }
        self.mouse("mouseReleased", to, "left");
        self.settle();
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, words: &str) {
        let [left, right, y] = self.find(selector, words);
        self.drag([left.midpoint(right), y], [left.midpoint(right), y]);
    }

    /// Such as `Tab Shift+ArrowRight Enter`. A word that is no key's name is typed.
    pub fn press(&mut self, keys: &str) {
        for word in keys.split(' ') {
            let (modifiers, key) = word
                .strip_prefix("Shift+")
                .map_or((0, word), |key| (8, key));
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                "/" => (191, "/"),
                _ if key.starts_with("Arrow") || ["Home", "End", "Escape"].contains(&key) => {
                    (0, "")
                }
                _ => {
                    self.call("Input.insertText", json!({"text": key}));
                    continue;
                }
            };
            for (kind, text) in [("keyDown", text), ("keyUp", "")] {
                let event = json!({"type": kind, "key": key, "text": text, "modifiers": modifiers, "windowsVirtualKeyCode": code});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
        self.settle();
    }

    pub fn back(&mut self) {
        self.eval("new Promise(done => { addEventListener('hashchange', () => done(), {once: true}); history.back() })");
        self.settle();
    }

    /// Whether it can be scrolled sideways.
    pub fn overflows(&mut self) -> bool {
        self.eval("document.documentElement.scrollWidth > innerWidth") == true
    }
}

impl Drop for Browser {
    /// It exits when its pipe closes.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
