//! Runs the `gale` binary in a temporary directory.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// A temporary working directory for `gale`.
pub struct TestDirectory(tempfile::TempDir);

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    pub fn new() -> Self {
        TestDirectory(tempfile::tempdir().unwrap())
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.resolve_path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Writes a Topology named `job` with `spec` to `job.yaml`.
    pub fn write_manifest(&self, spec: Value) -> &Self {
        let topology = json!({"apiVersion": "gale.dev/v1alpha1", "kind": "Topology", "metadata": {"name": "job"}, "spec": spec});
        self.write_file("job.yaml", topology.to_string());
        self
    }

    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gale"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn run_gale(&self, arguments: &str) -> CommandOutput {
        let output = self.build_command(arguments).output().unwrap();
        CommandOutput {
            exit_code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Returns the rows that the `file` sink has published in `output_directory`.
    pub fn read_published_rows(&self, output_directory: &str) -> Vec<Value> {
        let entries = self.resolve_path(output_directory).read_dir().into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        files.sort();
        files.iter().flat_map(|path| parse_rows(&std::fs::read_to_string(path).unwrap())).collect()
    }
}

impl CommandOutput {
    /// Asserts the exit code, and that standard error contains `expected_message`.
    #[track_caller]
    pub fn assert_exit(self, expected_code: i32, expected_message: &str) -> Self {
        assert!(
            self.exit_code == expected_code && self.stderr.contains(expected_message),
            "expected exit code {expected_code} and {expected_message:?}, got {}: {}",
            self.exit_code,
            self.stderr
        );
        self
    }

    /// Asserts success, and parses standard output as JSON lines.
    #[track_caller]
    pub fn into_rows(self) -> Vec<Value> {
        parse_rows(&self.assert_exit(0, "").stdout)
    }
}

pub fn parse_rows(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn send_signal(name: &str, process_id: u32) {
    let status = Command::new("sh")
        .args(["-c", r#"kill -s "$0" "$1""#, name, &process_id.to_string()])
        .status();
    assert!(status.unwrap().success());
}

/// A child process that is killed when this is dropped.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition is still false after {WAIT_TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
