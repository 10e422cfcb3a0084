//! A loop that polls MPI (the "question") and then sleeps (the "pause") is one wait, whichever half
//! of it a sample catches.

use wavetrap_model::{Frame, Granularity::Line, Wait};

use crate::Knowledge;

/// The most source lines between a loop's poll and its sleep.
const MOST_LINES: u32 = 3;
const QUESTIONS: [&str; 5] = ["test", "iprobe", "improbe", "request_get_status", "win_test"];
const PAUSES: [&str; 3] = ["sleep", "sched_yield", "select"];

/// Whether the call polls, and so returns at once.
pub fn is_question(wait: &Wait) -> bool {
    let name = wait.call.rsplit('.').next().unwrap_or_default().to_lowercase();
    QUESTIONS.iter().any(|start| name.trim_start_matches("mpi_").starts_with(start))
}

/// Whether the user's code has called a sleep.
pub fn is_pause(frames: &[Frame], vendors: &dyn Knowledge) -> bool {
    let inner = frames.iter().take_while(|it| !it.is_known() || vendors.is_runtime_frame(it));
    let mut names = inner.filter_map(|frame| frame.function.as_deref());
    names.any(|name| PAUSES.iter().any(|pause| name.contains(pause)))
}

/// Whether `frames` are the sleep of the loop that asks at `question`.
pub fn is_pause_after(frames: &[Frame], question: &[Frame], vendors: &dyn Knowledge) -> bool {
    let is_users = |frame: &&Frame| frame.is_known() && !vendors.is_runtime_frame(frame);
    let (mut own, mut asker) = (frames.iter().filter(is_users), question.iter().filter(is_users));
    let (Some(here), Some(there)) = (own.next(), asker.next()) else { return false };
    let apart = here.line.zip(there.line).map(|(here, there)| here.abs_diff(there));
    apart.is_some_and(|lines| lines <= MOST_LINES)
        && (&here.function, &here.file) == (&there.function, &there.file)
        && is_pause(frames, vendors)
        && own.map(|it| it.key(Line)).eq(asker.map(|it| it.key(Line)))
}
