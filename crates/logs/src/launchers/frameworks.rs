//! The launchers of DeepSpeed and Lightning.

use wavetrap_model::{Facts, ProcessId};

use super::{Status, exit};
use crate::{Line, Rule, number, pattern};

pub const RULES: &[Rule] =
    &[(" exits with return code = ", deepspeed), ("Child process with PID ", lightning)];

/// The command that it prints is the last one started, so its `--local_rank` is not the culprit's.
fn deepspeed(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"\] exits with return code = (-?[1-9][0-9]*)").captures(line.text)?;
    facts.add(exit(line, ProcessId::default(), Status::of_return_code(number(&found, 1))));
    Some(())
}

/// What it calls the rank counts the processes of one node.
fn lightning(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"\[rank: ([0-9]+)\] Child process with PID ([0-9]+) terminated with code (-?[0-9]+)"
    )
    .captures(line.text)?;
    let process =
        ProcessId { local_rank: number(&found, 1), pid: number(&found, 2), ..ProcessId::default() };
    facts.add(exit(line, process, Status::of_return_code(number(&found, 3))));
    Some(())
}
