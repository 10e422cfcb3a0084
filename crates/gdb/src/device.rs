//! Call stacks as gdb gives them, of the host and of every thread of a device.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use wavetrap_model::{Frame, ProcessId, Sample};
use wavetrap_vendor::engine::{DeviceThreads, address};
use wavetrap_vendor::mi::Value;

use crate::{Gdb, Jobs};

/// Distinct PCs of one rank. A kernel that runs freely has threads at every instruction.
const MOST_PLACES: usize = 256;

/// Of a `frame={...}`, or of each in the answer to `-stack-list-frames`.
pub fn frames(answer: &Value) -> Vec<Frame> {
    let frame = |frame: &Value| Frame {
        function: frame.text("func").filter(|name| *name != "??").map(str::to_owned),
        file: frame.text("fullname").or(frame.text("file")).map(str::to_owned),
        line: frame.text("line").and_then(|line| line.parse().ok()).filter(|line| *line != 0),
        module: frame.text("from").map(str::to_owned),
        pc: frame.text("addr").and_then(address),
        ..Frame::default()
    };
    answer.list("stack").chain(answer.get("frame")).map(frame).collect()
}

/// The stacks on the devices of a running job, and what kept any from being read.
///
/// Threads at one PC are taken to have one stack, that of the first.
pub fn device_stacks(
    target: &wavetrap_collect::Job,
    gdb: Gdb,
    vendor: &'static str,
    patience: Duration,
) -> (Vec<Sample>, Vec<String>) {
    // Dropping it releases the job.
    let mut jobs = Jobs::default();
    jobs.patience = patience;
    let (mut samples, never, engine) = (Vec::new(), AtomicBool::new(false), gdb.engine);
    let (ranks, mut problems) = match jobs.attach("job", gdb, target, &never) {
        Ok((job, problems)) => (jobs.of_job(job), problems),
        Err(why) => (Vec::new(), vec![format!("no device stacks: {why}")]),
    };
    let Some(engine) = engine else { return (samples, problems) };
    let mut places: Vec<(usize, DeviceThreads)> = Vec::new();
    for (rank, answer) in ranks.iter().zip(jobs.ask(&ranks, engine.threads_command(), &never)) {
        let (first, number) = (places.len(), jobs.processes[*rank].rank);
        let threads =
            answer.map_err(|why| problems.push(format!("rank {number}: no device stacks: {why}")));
        for threads in
            threads.map(|answer| engine.device_threads(&answer.fields)).unwrap_or_default()
        {
            match places[first..].iter_mut().find(|(_, known)| known.pc == threads.pc) {
                Some((_, known)) => known.count += threads.count,
                None => places.push((*rank, threads)),
            }
        }
        if places.len() > first + MOST_PLACES {
            places[first..].sort_by_key(|(_, threads)| std::cmp::Reverse(threads.count));
            places.truncate(first + MOST_PLACES);
            problems.push(format!(
                "rank {number}: only the {MOST_PLACES} PCs with the most device threads are shown"
            ));
        }
    }
    let questions = places.iter().flat_map(|(rank, threads)| {
        [(*rank, threads.select.clone()), (*rank, "-stack-list-frames".to_owned())]
    });
    let answers = jobs.ask_each(&questions.collect::<Vec<_>>(), &never);
    for ((rank, threads), answers) in places.into_iter().zip(answers.chunks(2)) {
        let process = &jobs.processes[rank];
        let [Ok(_), Ok(stack)] = answers else {
            problems.push(format!(
                "rank {}: the stack of {} could not be read",
                process.rank, threads.axes
            ));
            continue;
        };
        samples.push(Sample {
            process: ProcessId {
                pid: process.pid,
                host: Some(process.host.clone()),
                ..ProcessId::of_rank(process.rank)
            },
            vendor: Some(vendor),
            frames: frames(&stack.fields).into(),
            count: threads.count,
            unit: threads.axes,
            ..Sample::default()
        });
    }
    (samples, problems)
}
