//! What a Python exception means for the job.

use wavetrap_logs::{around, number, pattern};
use wavetrap_model::{
    Action, Ending, Event, Facts, Fields, Frame, Kind, ProcessId, RelatedStack, Signal, Witness,
    note,
};

use crate::runtime::is_runtime_frame;

/// Fewer characters name a thing, and do not say what is wrong with it.
const SHORTEST_REASON: usize = 12;

/// Other output can come between a traceback's lines, and `INFO: text` has the same shape.
pub fn is_exception(name: &str) -> bool {
    let class = &name[name.bytes().rposition(|byte| byte == b'.').map_or(0, |dot| dot + 1)..];
    let is_level = class.chars().all(|letter| !letter.is_lowercase())
        || ["Warning", "Note", "Info"].contains(&class);
    let has_humps = class.chars().skip(1).any(char::is_uppercase);
    if class.starts_with(char::is_lowercase) {
        return name.contains('.') && (class.ends_with("error") || class == "timeout");
    }
    !is_level && (has_humps || name.contains('.') || class == "Exception")
}

/// Of two exceptions, the one that says why. One raised `from` another only passes it on. One raised
/// in a handler is new, unless it comes of cleaning up or only wraps the first.
pub fn chain(earlier: Event, mut later: Event, is_cause: bool) -> Event {
    note_reach(&mut later);
    let reach = later.details.get(Event::UNWOUND_TO).cloned();
    let (mut main, other, label, template) = match is_cause || gives_way(&later, &earlier) {
        true => (earlier, later, "raised_again_at", "It was passed on as {class}{words}"),
        false => (later, earlier, "first_raised_at", "It was raised while handling {class}{words}"),
    };
    let class = other.detail.as_deref().unwrap_or_default();
    let words = other.message.as_deref().map_or(String::new(), |words| format!(": {words}"));
    main.note(note!("python.chained", template, class = name(class), words = quote(words)));
    // A bare `TimeoutError`, or a `KeyError` of one word, is explained by what it was turned into.
    let is_terse = said(&main).len() < SHORTEST_REASON || is_lookup(&main);
    if label == "raised_again_at"
        && is_terse
        && !said(&other).is_empty()
        && !is_echo(class, said(&other))
    {
        let both = [said(&main), said(&other)].into_iter().filter(|it| !it.is_empty());
        main.words = Some(both.collect::<Vec<_>>().join("; "));
    }
    reach.into_iter().for_each(|reach| main.details.set(Event::UNWOUND_TO, reach));
    // The stack nearest to the origin is the likeliest to hold the line at fault.
    let has_own = |stack: &RelatedStack| stack.frames.iter().any(|it| !is_runtime_frame(it));
    main.related.retain(|related| {
        related.label != label || (label == "raised_again_at" && has_own(related))
    });
    if main.related.iter().all(|related| related.label != label) {
        main.related.push(RelatedStack { label, frames: other.frames });
    }
    main.notes.truncate(4);
    main.went_on |= other.went_on;
    main.last_line = main.last_line.max(other.last_line);
    main.evidence.extend(other.evidence.into_iter().take(3));
    main.evidence.truncate(8);
    main
}

fn said(event: &Event) -> &str {
    event.words.as_deref().or(event.message.as_deref()).unwrap_or_default().trim()
}

fn class_of(event: &Event) -> &str {
    event.detail.as_deref().and_then(|name| name.rsplit('.').next()).unwrap_or_default()
}

/// Programs raise and catch these to find something out.
fn is_lookup(event: &Event) -> bool {
    ["KeyError", "StopIteration", "Empty", "CancelledError"].contains(&class_of(event))
}

/// Whether an exception that was raised in a handler says less than the one being handled.
fn gives_way(later: &Event, earlier: &Event) -> bool {
    let cleans_up = pattern!(
        r"^(?:__a?exit__|__del__)$|close|clean_?up|shutdown|tear_?down|destroy|finali[sz]e"
    );
    let functions = || later.frames.iter().filter_map(|frame| frame.function.as_deref());
    let is_grave =
        pattern!(r"(?i)out of memory|No space left|quota exceeded|(?:CUDA|HIP|NPU function) error");
    let is_interrupt =
        |event| ["KeyboardInterrupt", "SystemExit", "SignalException"].contains(&class_of(event));
    let is_slip = ["UnboundLocalError", "NameError"].contains(&class_of(later));
    let wraps = said(earlier).len() >= SHORTEST_REASON && said(later).contains(said(earlier));
    !is_lookup(earlier)
        && (is_interrupt(later)
            || is_interrupt(earlier)
            || is_slip
            || wraps
            || (said(later).is_empty() && !said(earlier).is_empty())
            || (is_echo(class_of(later), said(later))
                && !is_echo(class_of(earlier), said(earlier)))
            || (is_grave.is_match(said(earlier)) && !is_grave.is_match(said(later)))
            || functions().any(|name| cleans_up.is_match(name)))
}

fn is_imported(frame: &Frame) -> bool {
    is_runtime_frame(frame) && frame.file.as_ref().is_some_and(|it| !it.ends_with("__main__.py"))
}

/// A traceback starts where its exception was caught.
fn note_reach(event: &mut Event) {
    let outermost = event.frames.last().and_then(|frame| frame.function.as_deref());
    let reach = match outermost {
        _ if event.inferred.contains(&"frames")
            || event.details.get(Event::UNWOUND_TO).is_some() =>
        {
            return;
        }
        None if pattern!("^(?:Syntax|Indentation|Tab)Error$").is_match(class_of(event)) => "top",
        None => return,
        // Only a script or a package's `__main__` is at the top. Any other module was being imported.
        Some("<module>") if event.frames.last().is_some_and(is_imported) => "handler",
        Some("<module>" | "_run_module_as_main" | "_bootstrap") => "top",
        Some("_bootstrap_inner") => "thread",
        Some(_) => "handler",
    };
    event.details.set(Event::UNWOUND_TO, reach);
}

/// Some exceptions are not this process's failure: they report a child's end, or a signal.
pub fn classify(mut event: Event, facts: &mut Facts) -> Option<Event> {
    let class = event.detail.as_deref()?.rsplit('.').next()?.to_owned();
    let message = event.message.clone().unwrap_or_default();
    note_reach(&mut event);
    let child_died = pattern!(
        r"DataLoader worker \(pid ([0-9]+)\) is killed by signal: ([A-Za-z ]+)|process ([0-9]+) terminated with signal (SIG[A-Z]+)|died with <Signals\.(SIG[A-Z]+)"
    );
    let ended_by = |event: Event, signal: Signal, witness| Event {
        kind: signal.kind(),
        witness,
        signal: Some(signal),
        detail: Some(signal.to_string()),
        message: None,
        words: None,
        ending: Some(Ending::Signal(signal)),
        went_on: false,
        ..event
    };
    if let Some(found) = child_died.captures(&message) {
        let signal = Signal::from_text(found.get(2).or(found.get(4)).or(found.get(5))?.as_str())?;
        let mut shared_memory = false;
        if let Some(worker) = number(&found, 1) {
            event.process = ProcessId { pid: Some(worker), ..event.process };
            event.note(note!(
                "python.loader-worker",
                "The process was a data loader's worker, pid {pid}.",
                pid = own(worker)
            ));
            if message.contains("out of shared memory") {
                event.note("PyTorch's guess is that the workers filled /dev/shm.");
                let step =
                    "check `df /dev/shm`; raise it (docker's --shm-size) or use fewer workers";
                event.next_steps.push(step.into());
                event.action = Some(Action::FixSetup);
                shared_memory = true;
            }
            facts.identify(&event.process, &Fields::new());
        }
        event.process.local_rank = number(&found, 3).or(event.process.local_rank);
        let witness = if signal == Signal::TERMINATE { Witness::Killed } else { Witness::Exit };
        let template = match event.process.rank {
            Some(_) => "a DataLoader worker of {who} was killed by {signal}",
            None => "a DataLoader worker was killed by {signal}",
        };
        let headline =
            found.get(1).map(|_| note!("torch.loader-died", template, signal = own(signal)));
        let words = shared_memory.then(|| "it may be out of shared memory".to_owned());
        return Some(Event {
            frames: [].into(),
            headline,
            words,
            ..ended_by(event, signal, witness)
        });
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
        _ if around!(&message, "PytorchStreamWriter failed writing").is_some() => {
            event.headline = Some(note!(
                "torch.cannot-save",
                "{who} could not write a file, as when the disk is full"
            ));
        }
        // XLA words it alike for every vendor's devices.
        _ if around!(&message, "RESOURCE_EXHAUSTED: Out of memory").is_some() => {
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
                words: None,
                detail: None,
                frames: [].into(),
                ..event
            });
        }
        _ => event.is_echo = is_echo(&class, said(&event)),
    }
    Some(event)
}

/// Whether it tells of another process's failure, or of a connection to one that has gone.
pub fn is_echo(class: &str, message: &str) -> bool {
    const CLASSES: [&str; 13] = [
        "CheckpointException",
        "ProcessRaisedException",
        "WorkerCrashedError",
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
        r"(?x)
[Ss]ee\ (?:root\ cause\ above|stack\ trace) | Connection\ reset\ by\ peer | Broken\ pipe
| Some\ NCCL\ operations\ have\ failed | store->get\(.*got\ error | NCCL\ error.*unhandled\ (?:system|cuda)\ error
| HCCL\ (?:function\ )?error | :\ Hccl\w+,\ error\ code | Socket\ Timeout | store\ based\ barrier
| (?i:(?:reported|shown|printed|logged)\ (?:as\ )?above | (?:check|see|refer\ to)\ .{0,30}(?:logs?|above|stack\ ?trace)\ for
| \b(?:worker|child|subprocess|process|engine|server|scheduler|actor|rank)s?\b[^:;]{0,40}
\b(?:died|is\ dead|exited|terminated|was\ killed|crashed|initialization\ failed)\b
| failed\ for\ [0-9]+\ | ^[0-9]+\ (?:\w+\ ){1,3}failed | non-zero\ exit | failed\ with\ (?:exit|return)\ ?code)"
    );
    // NCCL's last error may be this process's own.
    let is_own = pattern!(r"(?i)alloc|out of memory|Duplicate GPU|No space");
    (CLASSES.contains(&class) || words.is_match(message.lines().next().unwrap_or_default()))
        && !is_own.is_match(message)
}
