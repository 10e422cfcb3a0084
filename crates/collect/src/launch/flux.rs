//! Flux's jobs.

use std::process::Command;
use std::time::Duration;

use super::{Job, Route, ask};
use crate::Selection;

const BASE_58: &str = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/// A job id in decimal or hex, or as Flux prints it: base 58 after `ƒ`, or `f` in an ASCII locale.
pub fn id(text: &str) -> Option<u64> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let Some(digits) = text.strip_prefix(['ƒ', 'f']).filter(|digits| !digits.is_empty()) else {
        return text.parse().ok();
    };
    let add = |id: u64, digit| id.checked_mul(58)?.checked_add(BASE_58.find(digit)? as u64);
    digits.chars().try_fold(0, add)
}

pub fn exec(job: u64) -> Command {
    let mut flux = Command::new("flux");
    flux.args(["exec", &format!("--jobid={job}")]);
    flux
}

pub fn job(text: &str, timeout: Duration) -> Result<Job, String> {
    let failure = |cause: String| format!("Flux job {text}: {cause}; `flux jobs` lists your jobs");
    let job = id(text).ok_or_else(|| failure("give its id as ƒ21A, or as a number".to_owned()))?;
    // Without a limit this waits for a pending job to start.
    let pairs = ask("flux", &["job", "hostpids", "-t", "10s", &job.to_string()], timeout);
    let pairs = pairs.map_err(failure)?;
    let host = |pair: &str| {
        let (host, pid) = pair.rsplit_once(':')?;
        pid.parse::<u32>().ok().map(|_| host.to_owned())
    };
    let mut nodes: Vec<String> =
        pairs.iter().flat_map(|line| line.split(',')).filter_map(host).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let routes = vec![Route::Flux(job)];
    Ok(Job { routes, nodes, ..Job::new(format!("Flux job {text}"), Selection::Flux(job)) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_is_one_id() {
        for text in ["ƒ21A", "f21A", "3373", "0xd2d"] {
            assert_eq!(super::id(text), Some(58 * 58 + 9));
        }
        assert_eq!(["f", "f0", "fzzzzzzzzzzzzzz"].map(super::id), [None; 3]);
    }
}
