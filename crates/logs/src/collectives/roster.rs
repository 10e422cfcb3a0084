//! Start-up lines that tie ranks to hosts, pids and devices, and give the job's size.

use wavetrap_model::{Facts, Fields, ProcessId, RankSet};

use crate::{Grammar, Line, number, pattern};

pub struct Roster;

impl Grammar for Roster {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["Init COMPLETE", "[Gloo] Rank "]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        communicator(line, facts).or_else(|| gloo_peers(line, facts));
    }
}

/// Every group makes a communicator with ranks of its own, so only the largest has global ones.
fn communicator(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(
        r"([A-Za-z0-9._-]+):([0-9]+):[0-9]+ \[[0-9]+\] NCCL INFO .* rank ([0-9]+) n[rR]anks ([0-9]+) .*?cudaDev ([0-9]+) .*?busId ([0-9a-f]+)"
    )
    .captures(line.text)?;
    let size: u32 = number(&found, 4).filter(|size| *size <= RankSet::MAX_RANK)?;
    let mut process = line.speaker.clone();
    (process.host, process.pid) = (Some(found[1].to_owned()), number(&found, 2));
    let bus = u64::from_str_radix(&found[6], 16).ok()?;
    let pci = format!("{:04x}:{:02x}:{:02x}", bus >> 20, bus >> 12 & 0xff, bus >> 4 & 0xff);
    let device = Fields::new().with_known("ordinal", number::<u32>(&found, 5)).with("pci", pci);
    facts.identify(&process, &device);
    process.short_host().into_iter().for_each(|host| facts.announce(host));
    facts.job_size = facts.job_size.max(Some(size));
    let rank = number(&found, 3).filter(|rank| *rank < size)?;
    facts.add_member(size, ProcessId { rank: Some(rank), ..process });
    Some(())
}

fn gloo_peers(line: &Line<'_>, facts: &mut Facts) -> Option<()> {
    let found = pattern!(r"connected peer ranks is : ([0-9]{1,7})$").captures(line.text)?;
    facts.job_size = facts.job_size.max(Some(number::<u32>(&found, 1)? + 1));
    Some(())
}
