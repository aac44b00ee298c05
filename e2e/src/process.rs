//! Child processes, and the sandbox that ends them whatever becomes of their parent.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::wait::eventually;
use crate::web;

/// Waits for its input to close, as it does however our process ends, and then cleans up.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

/// Whoever listens on this port of `127.a.0.1` owns all of `127.a.0.0/16`.
const CLAIM_PORT: u16 = 20999;

/// A temporary folder, a block of loopback addresses and a process group. They go when this value
/// is dropped or the process ends, by SIGKILL too.
pub struct Sandbox {
    folder: PathBuf,
    address: Ipv4Addr,
    numbers_given: AtomicU32,
    _claim: TcpListener,
    /// Leads the process group, and so keeps its id from being reused.
    anchor: Child,
    janitor: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let (address, claim) = (77..u8::MAX)
            .map(|block| Ipv4Addr::new(127, block, 0, 1))
            .find_map(|address| Some((address, TcpListener::bind((address, CLAIM_PORT)).ok()?)))
            .context("no free block of loopback addresses")?;
        let folder = tempfile::Builder::new().prefix("descheduler-e2e-").tempdir()?.keep();
        let detached = |command: &mut Command, input: Stdio| {
            command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
        };
        let anchor = detached(Command::new("sleep").arg(i32::MAX.to_string()), Stdio::null())?;
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "janitor", &anchor.id().to_string()]).arg(&folder);
        let janitor = detached(&mut janitor, Stdio::piped())?;
        Ok(Self { folder, address, numbers_given: AtomicU32::new(0), _claim: claim, anchor, janitor })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The address of the control plane and the stand-ins.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// A port of [`Self::address`] that nothing listens on.
    pub fn free_port(&self) -> Result<SocketAddr> {
        Ok(TcpListener::bind((self.address, 0))?.local_addr()?)
    }

    /// A number that this sandbox has not given before.
    pub fn next_number(&self) -> u32 {
        self.numbers_given.fetch_add(1, Ordering::Relaxed)
    }

    /// An address for one process, so that it can listen on its usual ports. A soak starts hundreds, and
    /// the first may still be running.
    pub fn next_address(&self) -> Ipv4Addr {
        let offset = 1 + self.next_number() % 65_000;
        Ipv4Addr::from_bits(self.address.to_bits() + offset)
    }

    /// Writes a file in the folder atomically, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().context("a file needs a name")?)?;
        let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        fs::write(&draft, content)?;
        draft.persist(&path)?;
        Ok(path.display().to_string())
    }

    /// A command that ends with the sandbox. It inherits no environment, and so none of the user's clusters.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.folder).current_dir(&self.folder).stdin(Stdio::null());
        command.process_group(self.anchor.id().cast_signed());
        command
    }

    /// Starts `command`, appending its output to the log called `name`.
    pub fn start(&self, name: &str, command: &mut Command, address: Ipv4Addr) -> Result<Process> {
        fs::create_dir_all(self.folder.join("logs"))?;
        let log = self.folder.join(format!("logs/{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {name}"))?;
        Ok(Process { name: name.to_owned(), log, address, child: Arc::new(Owned(Mutex::new(child))) })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

/// A running or finished child. It is killed when the last clone is dropped.
#[derive(Clone)]
pub struct Process {
    name: String,
    log: PathBuf,
    address: Ipv4Addr,
    child: Arc<Owned>,
}

struct Owned(Mutex<Child>);

impl Drop for Owned {
    fn drop(&mut self) {
        if let Ok(child) = self.0.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Process {
    /// Where the descheduler serves `/healthz` and `/metrics` unless told otherwise.
    pub const SECURE_PORT: u16 = 10258;

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The loopback address that it was told to bind.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub fn id(&self) -> u32 {
        self.child.0.lock().unwrap().id()
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.0.lock().unwrap();
        if child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.0.lock().unwrap().try_wait().ok().flatten()
    }

    /// Waits until it ends.
    pub async fn exited(&self) -> Result<ExitStatus> {
        let ended = async {
            loop {
                match self.exit_status() {
                    Some(status) => return status,
                    None => tokio::time::sleep(Duration::from_millis(25)).await,
                }
            }
        };
        let status = tokio::time::timeout(crate::wait::PATIENCE, ended).await;
        status.with_context(|| format!("{} did not end:\n{}", self.name, self.last_lines(20)))
    }

    /// Sends a signal and waits until the process ends.
    pub async fn stop(&self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.exited().await
    }

    /// Standard output and error so far. A pod's log spans its restarts.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn last_lines(&self, count: usize) -> String {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    /// Waits for a log line that contains `text`, and returns it.
    pub async fn logged(&self, text: &str) -> Result<String> {
        eventually(&format!("{} logs {text:?}", self.name), async || {
            let line = self.logs().lines().find(|line| line.contains(text)).map(str::to_owned);
            line.with_context(|| format!("its log ends:\n{}", self.last_lines(20)))
        })
        .await
    }

    /// The body of a successful HTTPS GET.
    pub async fn get(&self, port: u16, path: &str) -> Result<String> {
        web::get(&web::client(&format!("https://{}:{port}", self.address))?, path).await
    }

    /// What a descheduler's `/healthz` says.
    pub async fn health(&self) -> Result<String> {
        self.get(Self::SECURE_PORT, "/healthz").await
    }

    /// The sum of a descheduler's series called `name` that have all these labels; 0 if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let page = self.get(Self::SECURE_PORT, "/metrics").await?;
        let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| {
                labels.iter().all(|(key, value)| series.contains(&format!("{key}={value:?}")))
            })
            .map(|(_, value)| Ok(value.parse::<f64>()?))
            .sum()
    }

    /// Waits until a descheduler has run `count` more whole cycles.
    pub async fn cycles(&self, count: u32) -> Result<()> {
        let finished = async || self.metric("descheduler_loop_duration_seconds_count", &[]).await;
        // The cycle under way may have begun before the call.
        let goal = eventually("its metrics are served", finished).await? + f64::from(count + 1);
        eventually(&format!("{} has run {count} more cycles", self.name), async || {
            let seen = finished().await?;
            ensure!(seen >= goal, "at {seen} of {goal}; its log ends:\n{}", self.last_lines(20));
            Ok(())
        })
        .await
    }

    /// A memory figure of `/proc/<id>/status` in bytes, such as `VmRSS` or `VmHWM`.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(value.with_context(|| format!("{} has no {field}", self.name))?.parse::<u64>()? * 1024)
    }
}

/// A server that can be stopped and started again on the same port and data.
pub struct Daemon {
    sandbox: Arc<Sandbox>,
    tool: &'static str,
    args: Vec<String>,
    process: Mutex<Option<Process>>,
}

impl Daemon {
    pub(crate) fn launch(sandbox: &Arc<Sandbox>, tool: &'static str, args: Vec<String>) -> Result<Self> {
        let daemon = Self { sandbox: sandbox.clone(), tool, args, process: Mutex::default() };
        daemon.start()?;
        Ok(daemon)
    }

    /// Starts it, unless it runs.
    pub fn start(&self) -> Result<()> {
        let mut process = self.process.lock().unwrap();
        if process.is_none() {
            let mut command = self.sandbox.command(crate::paths::tool(self.tool)?);
            // These servers are short-lived, so trade memory for less garbage collection, up to a point.
            command.args(&self.args).env("GOGC", "300").env("GOMEMLIMIT", "10GiB");
            *process = Some(self.sandbox.start(self.tool, &mut command, self.sandbox.address())?);
        }
        Ok(())
    }

    /// What it has logged, while it runs.
    pub fn logs(&self) -> String {
        self.process.lock().unwrap().as_ref().map(Process::logs).unwrap_or_default()
    }

    /// Kills it.
    pub fn stop(&self) {
        self.process.lock().unwrap().take();
    }

    /// Waits until `path` answers, and fails at once if the server ends instead.
    pub(crate) async fn ready(&self, client: &kube::Client, path: &str) -> Result<()> {
        let deadline = tokio::time::Instant::now() + 2 * crate::wait::PATIENCE;
        while let Err(error) = web::get(client, path).await {
            let process = self.process.lock().unwrap().clone().context("it is stopped")?;
            let hopeful = process.exit_status().is_none() && tokio::time::Instant::now() < deadline;
            ensure!(hopeful, "{} did not start: {error:#}\n{}", self.tool, process.last_lines(20));
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
