//! `info queues`: what each rank has asked of MPI, and which messages have found no match.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use wavetrap_debuginfo::mpi;
use wavetrap_gdb::Jobs;
use wavetrap_model::{MpiState, RankSet, table};

use crate::live::Live;
use crate::{Console, Debugger, Result};

const UNRECORDED: &str = "MPI's calls are recorded only in a job that is started under \
    `wavetrap run`, on Open MPI or MPICH's ABI";

fn show(states: &[(RankSet, Arc<MpiState>)], console: &mut Console<'_>) -> Result<()> {
    let rows = wavetrap_analysis::queues(states).ok_or(UNRECORDED)?;
    match rows.is_empty() {
        true => console
            .lines(["no rank is in a call that waits, and no message is unmatched".to_owned()]),
        false => console.lines(table(&["Rank", "State", "Peer", "Tag", "Communicator"], rows)),
    }
}

pub fn of_dumps(debugger: &mut Debugger, _: &str, console: &mut Console<'_>) -> Result<()> {
    let dumps = debugger.dumps()?;
    let own = |dump: &crate::dumps::Dump| {
        let state = dump.mpi.clone().or_else(|| dump.target.mpi().map(Arc::new))?;
        Some((dump.process.rank.into_iter().collect(), state))
    };
    show(&dumps.all.iter().filter_map(own).collect::<Vec<_>>(), console)
}

struct UnderGdb<'a> {
    jobs: RefCell<&'a mut Jobs>,
    process: usize,
    interrupted: &'a AtomicBool,
}

impl mpi::Process for UnderGdb<'_> {
    fn read(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let range = [(self.process, (address, size as u64))];
        self.jobs.borrow_mut().read_memory(&range, self.interrupted).pop()?.ok()
    }
}

pub fn of_job(live: &mut Live, arguments: &str, console: &mut Console<'_>) -> Result<()> {
    let processes = live.stopped(&live.addressed(arguments)?.0, console)?;
    let question =
        format!("-data-evaluate-expression --language c \"(unsigned long)&{}\"", mpi::VARIABLE);
    let answers = live.jobs.ask(&processes, &question, console.interrupted());
    let mut states = Vec::new();
    for (process, answer) in processes.into_iter().zip(answers) {
        let record = answer.ok().and_then(|it| it.fields.text("value")?.parse().ok());
        let rank = live.jobs.processes[process].rank;
        let jobs = RefCell::new(&mut live.jobs);
        let under_gdb = UnderGdb { jobs, process, interrupted: console.interrupted() };
        let state = record.and_then(|record| mpi::read(&under_gdb, record));
        states.extend(state.map(|state| (RankSet::from(rank..=rank), Arc::new(state))));
    }
    show(&states, console)
}
