//! Drives Chromium through the DevTools protocol, over a pipe.

use std::process::Stdio;

use e2e::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// Chromium reads commands from descriptor 3 and answers on 4. It can resolve no name.
const START: &str = "exec chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
    --disable-sync --disable-background-networking --disable-component-update --ignore-certificate-errors \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.*' --user-data-dir=profile --remote-debugging-pipe \
    3<&0 4>&1 >/dev/null 2>&1";

pub struct Browser {
    _process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    calls: u32,
    session: Value,
    /// Each script error, and each thing that the content security policy refused.
    pub complaints: Vec<String>,
}

impl Browser {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let mut command = Command::from(cluster.sandbox().command("/bin/sh"));
        command.args(["-c", START]).env("PATH", std::env::var("PATH")?).kill_on_drop(true);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut browser = Self {
            commands: process.stdin.take().context("no pipe")?,
            replies: BufReader::new(process.stdout.take().context("no pipe")?),
            _process: process,
            calls: 0,
            session: Value::Null,
            complaints: Vec::new(),
        };
        let mut tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await?;
        let wanted = json!({"targetId": tab["targetId"].take(), "flatten": true});
        browser.session = browser.call("Target.attachToTarget", wanted).await?["sessionId"].take();
        browser.call("Log.enable", json!({})).await?;
        browser.call("Runtime.enable", json!({})).await?;
        browser.resize(1280).await?;
        Ok(browser)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if self.session.is_string() {
            call["sessionId"] = self.session.clone();
        }
        self.commands.write_all(format!("{call}\0").as_bytes()).await?;
        loop {
            let mut line = Vec::new();
            self.replies.read_until(0, &mut line).await?;
            line.pop().context("Chromium has ended; is it on the PATH?")?;
            let mut message: Value = serde_json::from_slice(&line)?;
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(message["params"].to_string());
            }
            if message["id"] == self.calls {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
        }
    }

    pub async fn evaluate(&mut self, script: &str) -> Result<Value> {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.call("Runtime.evaluate", params).await?;
        ensure!(reply["exceptionDetails"].is_null(), "{script}: {}", reply["exceptionDetails"]);
        Ok(reply["result"]["value"].take())
    }

    /// Returns the page's text.
    pub async fn open(&mut self, url: &str) -> Result<String> {
        self.evaluate("window.isLeft = true").await?;
        self.call("Page.navigate", json!({"url": url})).await?;
        self.shows("").await
    }

    /// Waits, without loading the page again, until it has this text. Returns all of its text.
    pub async fn shows(&mut self, wanted: &str) -> Result<String> {
        let script = "!window.isLeft && document.readyState == 'complete' ? document.body.innerText : null";
        eventually(&format!("the page shows {wanted:?}"), async || {
            let shown = self.evaluate(script).await?;
            ensure!(shown.as_str().is_some_and(|shown| shown.contains(wanted)), "{}", text(&shown));
            Ok(text(&shown).to_owned())
        })
        .await
    }

    pub async fn fill(&mut self, name: &str, value: &str) -> Result<()> {
        let script = format!("document.querySelector('main [name={name}]').value = {}", json!(value));
        self.evaluate(&script).await.map(drop)
    }

    /// Goes to a button or a link with the Tab key, once it is there and on, and presses Enter.
    pub async fn press(&mut self, label: &str) -> Result<String> {
        let is_it = format!("(it => it.innerText.trim() == {} && !it.ariaDisabled)", json!(label));
        eventually(&format!("{label} has the focus"), async || {
            for _ in 0..60 {
                self.key("Tab", 9, "").await?;
                if self.evaluate(&format!("{is_it}(document.activeElement)")).await? == true {
                    return Ok(());
                }
            }
            bail!("{}", text(&self.evaluate("document.body.innerText").await?))
        })
        .await?;
        self.evaluate("window.isLeft = true").await?;
        self.key("Enter", 13, "\r").await?;
        self.shows("").await
    }

    async fn key(&mut self, key: &str, code: u8, typed: &str) -> Result<()> {
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": typed});
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    pub async fn resize(&mut self, width: u32) -> Result<()> {
        let screen = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen).await.map(drop)
    }

    pub async fn prefer(&mut self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features).await.map(drop)
    }

    /// Leaves a picture in the folder that `E2E_PICTURES` names, if it names one.
    pub async fn picture(&mut self, name: &str) -> Result<()> {
        use base64::prelude::*;
        let Some(folder) = std::env::var_os("E2E_PICTURES") else { return Ok(()) };
        let shot = self.call("Page.captureScreenshot", json!({})).await?;
        let path = std::path::Path::new(&folder).join(name).with_extension("png");
        Ok(std::fs::write(path, BASE64_STANDARD.decode(text(&shot["data"]))?)?)
    }
}
