//! Headless Chromium, driven over the DevTools protocol on a pipe, so that no port is opened.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{TempDir, tempdir, tool};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    events: Vec<Value>,
    session: Option<String>,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    /// `None`, having said so, if Chromium is not installed.
    pub fn start() -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let (program, profile) = (tool("chromium-headless-shell")?, tempdir().unwrap());
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let mut child = Command::new("sh")
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#])
            .arg(program)
            .args(["--remote-debugging-pipe", "--disable-gpu", "--no-first-run", "--disable-sync"])
            .args(["--disable-background-networking", "--disable-component-update"])
            .args(["--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"])
            .args([
                "--window-size=1200,900",
                &format!("--user-data-dir={}", profile.path().display()),
            ])
            .args(is_root.then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, messages) = channel();
        let output = BufReader::new(child.stdout.take().unwrap()).split(0).map_while(Result::ok);
        let parsed = output.map_while(|message| serde_json::from_slice(&message).ok());
        std::thread::spawn(move || parsed.into_iter().try_for_each(|it| sender.send(it)));
        let mut browser = Self {
            child,
            messages,
            events: Vec::new(),
            session: None,
            calls: 0,
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = browser.call("Target.attachToTarget", tab);
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for domain in ["Page", "Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Some(browser)
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        self.session.iter().for_each(|session| request["sessionId"] = json!(session));
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.next();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn next(&self) -> Value {
        let message = self.messages.recv_timeout(PATIENCE).expect("Chromium stopped answering");
        assert_ne!(message["method"], "Page.javascriptDialogOpening", "{message}");
        message
    }

    /// Loads a file, which must fetch nothing and log nothing.
    #[track_caller]
    pub fn open(&mut self, page: &Path) {
        self.assert_quiet();
        self.events.clear();
        if let Some(folder) = std::env::var_os("WAVETRAP_KEEP_PAGES") {
            let test = std::thread::current().name().unwrap_or_default().replace("::", "-");
            std::fs::copy(page, Path::new(&folder).join(format!("{test}-{}.html", self.calls)))
                .unwrap();
        }
        self.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        while !self.events.iter().any(|event| event["method"] == "Page.loadEventFired") {
            self.events.push(self.next());
        }
        self.assert_quiet();
    }

    /// Since the page was opened there was no message, exception or request, but for the page.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        self.eval("0");
        let is_noise = |event: &&Value| match event["method"].as_str().unwrap_or_default() {
            "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => true,
            "Network.requestWillBeSent" => {
                event["params"]["request"]["url"] != event["params"]["documentURL"]
                    || !event["params"]["documentURL"].as_str().unwrap().starts_with("file:")
            }
            _ => false,
        };
        assert_eq!(self.events.iter().find(is_noise), None);
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", request);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// The text of each element that matches and that a reader can see.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            format!("{all}.filter(it => it.checkVisibility()).map(it => it.innerText.trim())");
        serde_json::from_value(self.eval(&texts)).unwrap()
    }

    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// With the mouse, this far from the element's top left corner.
    #[track_caller]
    pub fn click(&mut self, selector: &str, (x, y): (u32, u32)) {
        let place = self.eval(&format!(
            "{{const it = document.querySelector({}); it.scrollIntoView({{block: 'center'}});
              const box = it.getBoundingClientRect(); [box.x + {x}, box.y + {y}]}}",
            json!(selector)
        ));
        for step in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": step, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// A character, or a key's name such as `Tab` or `ArrowDown`.
    pub fn press(&mut self, key: &str) {
        let (text, code) = match key {
            "Enter" => ("\r", 13),
            "Tab" => ("", 9),
            "Escape" => ("", 27),
            _ if key.len() == 1 => (key, 0),
            _ => ("", 0),
        };
        for step in ["keyDown", "keyUp"] {
            let event =
                json!({"type": step, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Browser {
    /// Chromium ends, with its children, when its pipe closes.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(5)).is_ok() {}
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
