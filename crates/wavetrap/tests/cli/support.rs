//! Running the program.

use std::ffi::OsStr;
use std::process::Command;

use serde_json::Value;

pub fn wavetrap() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wavetrap"));
    command.env_remove("DEBUGINFOD_URLS");
    command
}

/// The JSON report of `explain`, which must succeed.
pub fn explain(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Value {
    let report = wavetrap_testkit::run(wavetrap().args(["explain", "--json"]).args(arguments));
    serde_json::from_str(&report).unwrap()
}

/// The text report of `explain`, which must succeed.
pub fn explain_text(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    wavetrap_testkit::run(wavetrap().arg("explain").args(arguments))
}

pub fn causes(report: &Value) -> Vec<&Value> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["role"] == "cause")
        .collect()
}

/// A scratch folder of evidence.
pub struct Job(wavetrap_testkit::TempDir);

impl Job {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let job = Self(wavetrap_testkit::tempdir().unwrap());
        for (name, content) in files {
            job.write(name, content.as_bytes());
        }
        job
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: &[u8]) -> std::path::PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn explain(&self) -> Value {
        explain([self.path()])
    }
}
