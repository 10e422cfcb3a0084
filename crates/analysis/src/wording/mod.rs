//! A finding in one line: who, what, the failure's own words, and where.

mod quote;

use wavetrap_model::{
    Access, Event, Finding, HOST, Kind, Note, Part, Role, Signal, Value, Witness, note,
};

use crate::Knowledge;
pub use quote::brief;

const LONGEST_LINE: usize = 200;
/// The source line is left out rather than cut the failure's words below this many characters.
const LEAST_ROOM: usize = 110;
/// Longer names are cut in a summary. The whole is in the kernel's own field.
const LONGEST_NAME: usize = 100;

pub fn describe(finding: &mut Finding, vendors: &dyn Knowledge) {
    finding.summary = summary(finding, vendors);
    if finding.role == Role::Cause {
        caveats(finding).into_iter().for_each(|caveat| finding.event.note(caveat));
    }
}

/// Where several processes failed, and all on one node or device of a larger job, says so.
pub fn say_shared(finding: &mut Finding, job_hosts: usize) {
    let all = &finding.occurrences;
    let is_one_host = finding.hosts.len() == 1 && all.iter().all(|it| it.process.host.is_some());
    if finding.occurrence_count < 2 || all.len() < 2 || !is_one_host {
        return;
    }
    // Every process may call its own device number 0, so only a bus address tells.
    let pci = all[0]
        .device
        .get("pci")
        .filter(|pci| all.iter().all(|it| it.device.get("pci") == Some(pci)));
    let template = match pci {
        Some(_) => ", all on device {pci} of {host}",
        None if job_hosts > 1 => ", all on {host}",
        None => return,
    };
    let pci = pci.map(ToString::to_string).unwrap_or_default();
    let shared = note!("shared", template, host = part(hosts(finding)), pci = name(pci));
    finding.summary = std::mem::take(&mut finding.summary).with("end", Part::note(shared));
}

/// The subject of a sentence about a finding.
pub fn who(finding: &Finding) -> Part {
    subject(finding).0
}

/// Also whether it is a plural.
fn subject(finding: &Finding) -> (Part, bool) {
    let (process, ranks, pids) = (&finding.event.process, &finding.ranks, &finding.pids);
    let count = finding.occurrence_count.max(pids.len() as u64);
    let one = |text: String| (Part::own(text), false);
    let several = |text: String| (Part::own(text), true);
    match (process.local_rank, &process.name, process.pid) {
        _ if finding.occurrence_count > ranks.len() && !ranks.is_empty() => {
            several(format!("{count} processes, among them {},", ranks.describe("rank")))
        }
        _ if !ranks.is_empty() => (Part::own(ranks.describe("rank")), ranks.len() > 1),
        _ if pids.len() > 1 => several(format!("{} processes", pids.len())),
        _ if count > 1 && finding.event.on_device() && pids.len() == 1 => {
            one(format!("process {}", pids[0]))
        }
        _ if count > 1 => several(format!("{count} processes")),
        (Some(local_rank), ..) => one(format!("local rank {local_rank}")),
        (None, Some(name), _) => (Part::name(name), false),
        (None, None, Some(pid)) if finding.event.inferred.contains(&"pids") => {
            one(format!("thread {pid}"))
        }
        (None, None, Some(pid)) => one(format!("process {pid}")),
        (None, None, None) => one("a process".to_owned()),
    }
}

fn summary(finding: &Finding, vendors: &dyn Knowledge) -> Note {
    let event = &finding.event;
    let (who, is_plural) = subject(finding);
    let was = Part::own(if is_plural { "were" } else { "was" });
    let deed = event.headline.clone().unwrap_or_else(|| deed(finding));
    let deed = deed.with("who", who).with("was", was);
    let is_about_process = deed.takes("who");
    let place = place(event, vendors).filter(|_| is_about_process || event.headline.is_none());
    let went_on = event.witness == Witness::Remark && event.went_on;
    let end = if went_on { ", and went on" } else { "" };
    finish(deed, own_words(event), place, end.into())
}

/// Puts the failure's words after what happened, as far as a line has room for them.
pub fn finish(deed: Note, words: Option<&str>, place: Option<Note>, end: Note) -> Note {
    let said = deed.to_string();
    let length = |note: &Note| note.to_string().chars().count();
    let free = LONGEST_LINE.saturating_sub(length(&deed) + length(&end) + 4);
    let beside_place = free.saturating_sub(place.as_ref().map_or(0, length));
    let words = words.map(|words| {
        brief(
            words,
            if beside_place < LEAST_ROOM { free.max(LEAST_ROOM / 2) } else { beside_place },
        )
    });
    let is_news = |word: &str| !said.split(' ').any(|own| own.eq_ignore_ascii_case(word));
    let words = words.filter(|words| words.split_whitespace().any(is_news));
    let place =
        place.filter(|_| words.as_ref().is_none_or(|it| it.chars().count() <= beside_place));
    // These placeholders must differ from any in a reader's headline. A kernel's name goes before
    // the words, which may be long.
    let tail = match (&words, &place) {
        (None, None) => "{end}",
        (None, Some(_)) => " {where}{end}",
        (Some(_), None) => ": {quoted}{end}",
        (Some(_), Some(place)) if place.is("in-kernel") => " {where}: {quoted}{end}",
        (Some(_), Some(_)) => ": {quoted}, {where}{end}",
    };
    let words = words.map_or(Part::own(""), Part::quote);
    deed.followed_by(tail)
        .with("quoted", words)
        .with("where", Part::note(place))
        .with("end", Part::note(end))
}

/// For a failure that gave no reason. The lines are shown, and not blamed.
pub fn with_last_output(summary: Note, lines: &str) -> Note {
    const LEAD: &str = "; the last output was: {last}";
    let room = LONGEST_LINE.saturating_sub(summary.to_string().chars().count() + LEAD.len());
    summary.followed_by(LEAD).with("last", Part::quote(brief(lines, room.max(LEAST_ROOM / 2))))
}

/// The words to quote. For some kinds `message` only repeats our wording, so only `words` counts.
pub fn own_words(event: &Event) -> Option<&str> {
    use Kind::*;
    let has_own_sentence = event.headline.as_ref().is_some_and(|it| it.takes("words"));
    let is_exact = matches!(
        event.kind,
        IllegalAddress
            | MisalignedAddress
            | IllegalInstruction
            | Segfault
            | Arithmetic
            | TimeLimit
            | NodeFailure
            | Killed
            | Notice
            | Hang
            | DeviceLost
            | EccUncorrectable
            | FabricCollision
    ) || (event.kind == OutOfMemory && event.signal.is_some());
    let is_vague = event.kind == DeviceException && event.headline.is_none();
    let names_the_call = |words: &&str| event.kind == MpiAbort && words.contains("MPI_Abort");
    let reason =
        event.details.get("reason").and_then(Value::text).filter(|_| event.kind == MpiAbort);
    let message = reason.or(event.message.as_deref()).filter(|it| !is_exact && !names_the_call(it));
    let words = event.words.as_deref().or(message).or(event.detail.as_deref().filter(|_| is_vague));
    words.filter(|_| !has_own_sentence)
}

fn deed(finding: &Finding) -> Note {
    let event = &finding.event;
    let message = event.message.as_deref();
    match event.kind {
        Kind::Notice | Kind::Hang if message.is_some() => {
            note!("remark", "{remark}", remark = quote(message.unwrap_or_default()))
        }
        Kind::Notice => event.notes.first().cloned().unwrap_or_default(),
        Kind::TimeLimit if event.signal.is_none() => "the job reached its time limit".into(),
        Kind::NodeFailure if finding.hosts.is_empty() => "a node of the job failed".into(),
        Kind::NodeFailure => {
            note!("node-failed", "node {nodes} failed", nodes = part(hosts(finding)))
        }
        Kind::Killed if event.signal.is_none() => {
            note!("stopped", "the job was {how}", how = quote(message.unwrap_or("stopped")))
        }
        Kind::ExitStatus if message.is_some() => "the job ended".into(),
        _ if matches!(event.witness, Witness::Exit | Witness::Killed)
            || event.kind == Kind::ExitStatus =>
        {
            ended(event)
        }
        kind => match device_trouble(kind) {
            Some(trouble) => of_device(finding, trouble),
            None => failed(event),
        },
    }
}

fn ended(event: &Event) -> Note {
    match (event.signal, &event.detail) {
        (Some(signal), _) if signal.kind() == Kind::Killed || event.kind == Kind::Killed => {
            note!("killed", "{who} {was} killed by {signal}", signal = own(signal))
        }
        (Some(signal), _) => note!("died", "{who} died of {signal}", signal = own(signal)),
        (None, Some(status)) => note!("exited", "{who} ended with {status}", status = name(status)),
        (None, None) if event.words.is_some() => "{who} failed".into(),
        (None, None) => "{who} ended early".into(),
    }
}

fn device_trouble(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::EccUncorrectable => "had an uncorrectable ECC error in its memory",
        Kind::GpuHangReset => "stopped responding and had to be reset",
        Kind::FirmwareTimeout => "stopped answering the driver: its firmware timed out",
        Kind::DeviceLost => "fell off the bus",
        Kind::LinkError => "had an error on a link to another device",
        _ => return None,
    })
}

fn of_device(finding: &Finding, trouble: &str) -> Note {
    let is_named =
        !finding.ranks.is_empty() || !finding.pids.is_empty() || finding.event.process.is_known();
    let template = match finding.occurrence_count {
        _ if is_named => "the device of {who} {trouble}",
        0 | 1 => "a device {trouble}",
        _ => "{count} devices {trouble}",
    };
    note!("device", template, count = own(finding.occurrence_count), trouble = own(trouble))
}

fn failed(event: &Event) -> Note {
    let detail = event.detail.as_deref();
    let side = if event.on_device() && event.kernel.is_none() { " on the device" } else { "" };
    let verb = match event.access {
        Some(Access::Read) => "read",
        Some(Access::Write) => "wrote to",
        Some(Access::Execute) => "jumped to",
        _ => "accessed",
    };
    let template = match event.kind {
        Kind::IllegalAddress => "{who} {verb} an illegal address{side}",
        Kind::MisalignedAddress => "{who} {verb} a misaligned address{side}",
        Kind::Exception if detail.is_some() => "{who} raised {name}",
        Kind::Exception => "{who} raised an exception",
        Kind::Sanitizer => "{who} had a {name}",
        Kind::OutOfMemory if event.signal == Some(Signal::KILL) => {
            "{who} {was} killed for lack of host memory"
        }
        Kind::OutOfMemory if event.vendor != Some(HOST) => "{who} ran out of device memory",
        Kind::OutOfMemory => "{who} ran out of host memory",
        Kind::Segfault if event.signal == Some(Signal(7)) => "{who} crashed with a bus error{side}",
        Kind::Segfault => "{who} crashed with a segmentation fault{side}",
        Kind::IllegalInstruction => "{who} hit an illegal instruction{side}",
        Kind::DeviceAssert => "{who} failed an assertion{side}",
        Kind::Trap => "{who} hit a trap{side}",
        Kind::Arithmetic => "{who} hit an arithmetic exception{side}",
        Kind::Abort => "{who} aborted{side}",
        Kind::MpiAbort => "{who} aborted the MPI job",
        Kind::TimeLimit => "{who} reached a time limit{side}",
        Kind::Hang => "{who} hung{side}",
        Kind::Deadlock => "{who} deadlocked",
        Kind::Killed => "{who} {was} killed",
        Kind::DeviceException if event.on_device() => "{who} hit an exception{side}",
        Kind::DeviceException => "{who} got an error from its device",
        _ => "{who} failed{side}",
    };
    let name = class_name(detail.unwrap_or("sanitizer report"));
    note!("failed", template, verb = own(verb), side = own(side), name = name(name))
}

/// Without its modules, unless it would say nothing alone, as `socket.timeout` or `queue.Empty`.
fn class_name(name: &str) -> &str {
    let last = name.rsplit('.').next().unwrap_or(name);
    if last.chars().filter(char::is_ascii_uppercase).count() > 1 { last } else { name }
}

fn place(event: &Event, vendors: &dyn Knowledge) -> Option<Note> {
    if let Some(kernel) = &event.kernel {
        return Some(note!("in-kernel", "in kernel {name}", name = name(short_name(&kernel.name))));
    }
    let mut users = event.frames.iter().filter(|frame| !vendors.is_library_frame(frame));
    let innermost = || event.frames.iter().find_map(|frame| frame.function.as_deref());
    let function = users.next().map_or_else(innermost, |frame| frame.function.as_deref())?;
    (!function.starts_with('<'))
        .then(|| note!("in", "in {name}", name = name(short_name(function))))
}

/// Also without the hash that some compilers give each variant of a kernel.
pub fn short_name(name: &str) -> String {
    let is_hash = |part: &str| part.len() >= 32 && part.bytes().all(|it| it.is_ascii_hexdigit());
    let name = name.split('_').filter(|part| !is_hash(part)).collect::<Vec<_>>().join("_");
    match crate::signature::plain_name(&name) {
        plain if name.len() > LONGEST_NAME && plain.len() < name.len() => plain + "<...>",
        _ => name,
    }
}

pub fn hosts(finding: &Finding) -> Part {
    Part::list(finding.hosts.iter().take(8).map(Part::host), ", ")
}

/// What the reader might wrongly take for granted.
fn caveats(finding: &Finding) -> Vec<Note> {
    let event = &finding.event;
    let is_unplaced = event.on_device()
        && event.kernel.is_none()
        && event.frames.is_empty()
        && event.kind != Kind::OutOfMemory
        && event.headline.is_none()
        && device_trouble(event.kind).is_none();
    let is_unexplained = event.witness == Witness::Exit
        && finding.occurrence_count == 1
        && event.process.is_known()
        && (event.words.is_none() && event.headline.is_none() && finding.source.is_none());
    let is_one_of_many = event.witness == Witness::Fault
        && event.vendor == Some(HOST)
        && (1..finding.occurrence_count).contains(&finding.ranks.len());
    let hardware = match finding.hosts.is_empty() {
        true => {
            "This points at the hardware, not the program. The evidence does not name the node."
                .into()
        }
        false => note!(
            "hardware",
            "This points at the hardware of {hosts}, not at the program.",
            hosts = part(hosts(finding))
        ),
    };
    let caveats = [
        (event.hardware, hardware),
        (is_unplaced && !event.hardware, "The evidence names no kernel and no line of device code.".into()),
        (
            event.is_echo && event.witness == Witness::Fault,
            "This usually follows from another process's end or a lost link, but the evidence shows neither.".into(),
        ),
        (is_unexplained, "The launcher saw this process end first. The log holds no report of why it did.".into()),
        (is_one_of_many, "They all failed alike: the launcher names only whom it saw first.".into()),
    ];
    caveats.into_iter().filter_map(|(holds, caveat)| holds.then_some(caveat)).collect()
}
