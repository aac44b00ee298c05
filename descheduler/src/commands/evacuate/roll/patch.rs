//! Runs the admin's command for one host, so that a later run can learn how it ended.
//!
//! The command outlives us, as a patch must not be cut short. The shell around it holds a lock on a file, and
//! writes there that it has begun and how it has ended.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use jiff::Timestamp;
use tokio::process::Command;

/// Its standard input is the file.
const WRAPPER: &str = r#"echo begun >&0 && { sh -c "$1" sh "$2" </dev/null; echo $? >&0; }"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandOutcome {
    NotBegun,
    Running,
    Exited(u8),
    /// It ran on another machine, or was killed.
    Unknown,
}

pub struct PatchCommand {
    node: String,
    file: PathBuf,
}

impl PatchCommand {
    /// `since` is the time in the node's mark.
    pub fn of(node: &str, since: Timestamp) -> Self {
        let name = format!("descheduler-roll-{}-{node:.100}", since.as_nanosecond());
        Self { node: node.to_owned(), file: std::env::temp_dir().join(name) }
    }

    /// Comes before the node is marked, so that a mark never lacks its file.
    pub fn prepare(&self) -> io::Result<File> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&self.file)?;
        file.lock()?;
        Ok(file)
    }

    pub fn start(&self, command: &str, prepared: File) -> io::Result<()> {
        let mut shell = Command::new("sh");
        shell.args(["-c", WRAPPER, "sh", &format!("{command} \"$1\""), &self.node]);
        // Our standard output is for the result, and Ctrl-C is for us alone.
        shell.stdin(prepared).stdout(io::stderr()).process_group(0).spawn().map(drop)
    }

    pub fn outcome(&self) -> io::Result<CommandOutcome> {
        let mut file = match File::open(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(CommandOutcome::Unknown),
            file => file?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => return Ok(CommandOutcome::Running),
            locked => locked?,
        }
        let mut written = String::new();
        file.read_to_string(&mut written)?;
        Ok(match written.lines().last() {
            None => CommandOutcome::NotBegun,
            Some(line) => line.parse().map_or(CommandOutcome::Unknown, CommandOutcome::Exited),
        })
    }

    /// Once the node's mark says how it ended. A file that stays does no harm.
    pub fn forget(self) {
        let _ = fs::remove_file(self.file);
    }
}

/// The node's name is put at its end, where it must be an argument and not a command.
pub fn command(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if text.is_empty() || text.ends_with([';', '&', '|', '>', '<']) {
        return Err("write a command that can take the node's name as its last argument");
    }
    Ok(text.to_owned())
}
