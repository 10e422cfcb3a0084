//! A baseline is a JSON report, of which only `schema` and the findings' `signature` are needed.

use std::path::Path;

use serde_json::Value;
use wavetrap_command::Failure;

pub fn signatures(path: &Path, text: &str) -> Result<Vec<String>, Failure> {
    let fail = |cause: String| {
        let remedy = "make a baseline with `wavetrap explain --json LOG > FILE`";
        Failure(format!("{}: {cause}; {remedy}", path.display()))
    };
    let report: Value =
        serde_json::from_str(text).map_err(|error| fail(format!("this is not JSON ({error})")))?;
    let findings = match (report["schema"].as_u64(), report["findings"].as_array()) {
        (Some(1), Some(findings)) => findings,
        (Some(schema), Some(_)) => {
            return Err(fail(format!("its schema is {schema}, and this release reads 1")));
        }
        _ => {
            return Err(fail(
                "it needs a whole number as `schema`, and a list as `findings`".to_owned(),
            ));
        }
    };
    // A report that was made with a baseline lists the old bugs as notes.
    let is_bug = |finding: &&Value| {
        finding["role"].as_str().is_none_or(|role| !["consequence", "note"].contains(&role))
            || finding["details"]["known"] == true
    };
    let signature = |finding: &Value| match finding["signature"].as_str() {
        Some(signature) if wavetrap_analysis::is_current_signature(signature) => {
            Ok(signature.to_owned())
        }
        Some(other) => Err(fail(format!("`{other}` is no signature of this release"))),
        None => Err(fail("a finding has no `signature`".to_owned())),
    };
    findings.iter().filter(is_bug).map(signature).collect()
}
