//! What a Python exception means for the job.

use wavetrap_logs::{number, pattern};
use wavetrap_model::{Event, Facts, Fields, Kind, ProcessId, RelatedStack, Signal, Witness};

/// Other output can come between a traceback's lines, and `INFO: text` has the same shape.
pub fn is_exception(name: &str) -> bool {
    let class = name.rsplit('.').next().unwrap_or(name);
    let is_level = class.chars().all(|letter| !letter.is_lowercase())
        || ["Warning", "Note", "Info"].contains(&class);
    let has_humps = class.chars().skip(1).any(char::is_uppercase);
    if class.starts_with(char::is_lowercase) {
        return name.contains('.') && (class.ends_with("error") || class == "timeout");
    }
    !is_level && (has_humps || name.contains('.') || class == "Exception")
}

/// An exception raised `from` another only passes it on. One raised in a handler is new.
pub fn chain(earlier: Event, later: Event, is_cause: bool) -> Event {
    let (mut main, other, label, words) = match is_cause {
        true => (earlier, later, "raised_again_at", "It was passed on as"),
        false => (later, earlier, "first_raised_at", "It was raised while handling"),
    };
    let message = other.message.as_deref().map_or(String::new(), |message| format!(": {message}"));
    main.note(format!("{words} {}{message}", other.detail.as_deref().unwrap_or_default()));
    main.related.retain(|related| related.label != label);
    main.related.push(RelatedStack { label, frames: other.frames });
    main.notes.truncate(4);
    main.went_on |= other.went_on;
    main.evidence.extend(other.evidence.into_iter().take(3));
    main.evidence.truncate(8);
    main
}

/// Some exceptions are not this process's failure: they report a child's end, or a signal.
pub fn classify(mut event: Event, facts: &mut Facts) -> Option<Event> {
    let class = event.detail.as_deref()?.rsplit('.').next()?.to_owned();
    let message = event.message.clone().unwrap_or_default();
    let child_died = pattern!(
        r"DataLoader worker \(pid ([0-9]+)\) is killed by signal: ([A-Za-z ]+)|process ([0-9]+) terminated with signal (SIG[A-Z]+)|died with <Signals\.(SIG[A-Z]+)"
    );
    let ended_by = |event: Event, signal: Signal, witness| Event {
        kind: signal.kind(),
        witness,
        signal: Some(signal),
        detail: Some(signal.to_string()),
        message: None,
        went_on: false,
        ..event
    };
    if let Some(found) = child_died.captures(&message) {
        let signal = Signal::from_text(found.get(2).or(found.get(4)).or(found.get(5))?.as_str())?;
        if let Some(worker) = number(&found, 1) {
            event.process = ProcessId { pid: Some(worker), ..event.process };
            event.note(format!("The process was a data loader's worker, pid {worker}."));
            if message.contains("out of shared memory") {
                event.note("PyTorch's guess is that the workers filled /dev/shm.");
                let step =
                    "check `df /dev/shm`; raise it (docker's --shm-size) or use fewer workers";
                event.next_steps.push(step.into());
            }
            facts.identify(&event.process, &Fields::new());
        }
        event.process.local_rank = number(&found, 3).or(event.process.local_rank);
        let witness = if signal == Signal::TERMINATE { Witness::Killed } else { Witness::Exit };
        return Some(Event { frames: [].into(), ..ended_by(event, signal, witness) });
    }
    match &*class {
        "ChildFailedError" | "SystemExit" => return None,
        "KeyboardInterrupt" => return Some(ended_by(event, Signal(2), Witness::Killed)),
        "SignalException" => {
            let signal = pattern!("got signal: ([0-9]+)").captures(&message);
            let signal =
                signal.and_then(|found| number(&found, 1)).map_or(Signal::TERMINATE, Signal);
            return Some(Event { frames: [].into(), ..ended_by(event, signal, Witness::Killed) });
        }
        "MemoryError" | "_ArrayMemoryError" => event.kind = Kind::OutOfMemory,
        _ if pattern!("DefaultCPUAllocator: |node running low on memory").is_match(&message) => {
            event.kind = Kind::OutOfMemory
        }
        // XLA words it alike for every vendor's devices.
        _ if message.contains("RESOURCE_EXHAUSTED: Out of memory") => {
            (event.kind, event.vendor) = (Kind::OutOfMemory, None);
        }
        "CalledProcessError"
            if event.frames.iter().any(|frame| {
                frame.file.as_deref().is_some_and(|file| file.ends_with("launch.py"))
            }) =>
        {
            return Some(Event {
                kind: Kind::ExitStatus,
                witness: Witness::Exit,
                message: None,
                detail: None,
                frames: [].into(),
                ..event
            });
        }
        _ => event.is_echo = is_echo(&class, &message),
    }
    Some(event)
}

/// Whether it tells of another process's failure, or of a connection to one that has gone.
pub fn is_echo(class: &str, message: &str) -> bool {
    const CLASSES: [&str; 10] = [
        "BrokenPipeError",
        "ConnectionResetError",
        "ConnectionRefusedError",
        "BrokenProcessPool",
        "CalledProcessError",
        "ProcessExitedException",
        "EngineDeadError",
        "AsyncEngineDeadError",
        "RayActorError",
        "ActorDiedError",
    ];
    let words = pattern!(
        r"[Ss]ee (?:root cause above|stack trace)|Connection reset by peer|Broken pipe|store->get\(.*got error|NCCL error.*unhandled (?:system|cuda) error|HCCL (?:function )?error|: Hccl\w+, error code|Socket Timeout|store based barrier|DataLoader worker .* exited unexpectedly"
    );
    CLASSES.contains(&class) || words.is_match(message)
}
