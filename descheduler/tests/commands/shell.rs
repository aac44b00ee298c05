//! A folder in which to run the binary.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::Value;

/// It is named after the test and outlives it, so that a failure can be looked into.
pub struct Shell(PathBuf);

impl Shell {
    pub fn new() -> Self {
        let test = std::thread::current().name().unwrap().replace("::", "-");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// With no environment, and a kubeconfig that does not exist, so it can reach no cluster.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_descheduler"));
        command.args(line.split(' ')).current_dir(&self.0).env_clear().env("KUBECONFIG", self.path("absent"));
        command
    }

    /// Standard output and standard error of a command that must end with `status`.
    #[track_caller]
    pub fn run(&self, status: i32, line: &str) -> (String, String) {
        let Output { status: ended, stdout, stderr } = self.command(line).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(ended.code(), Some(status), "{line}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        self.run(0, line).0
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} -o json"))).unwrap()
    }

    /// The message of a command that must fail and print no data.
    #[track_caller]
    pub fn refusal(&self, line: &str) -> String {
        let (stdout, stderr) = self.run(1, line);
        assert_eq!(stdout, "");
        stderr
    }
}

/// Asserts that `text` holds each part, however wide the gaps between its columns are.
#[track_caller]
pub fn says(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "{part:?} is not in:\n{text}");
    }
}
