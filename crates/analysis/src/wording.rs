//! A finding in one sentence, and what it leaves unknown.

use wavetrap_model::{Access, Event, Finding, HOST, Kind, Note, Part, Role, Signal, Witness, note};

use crate::Knowledge;

pub const NO_REPORT: &str =
    "The launcher saw this process end first. The log holds no report of why it did.";
pub const ADD_OUTPUT: &str = "add that process's own stdout and stderr";

/// Longer names are cut in a summary. The whole is in the kernel's own field.
const LONGEST_NAME: usize = 100;

pub fn describe(finding: &mut Finding, vendors: &dyn Knowledge) {
    finding.summary =
        note!("summary", "{who}{rest}", who = own(""), rest = quote(summary(finding, vendors)));
    if finding.role == Role::Cause {
        for sentence in caveats(finding) {
            finding.event.note(sentence);
        }
    }
}

/// The subject of a sentence about a finding.
pub fn who(finding: &Finding) -> Part {
    Part::own(subject(finding))
}

fn subject(finding: &Finding) -> String {
    let process = &finding.event.process;
    let count = finding.occurrence_count.max(finding.pids.len() as u64);
    match (process.local_rank, &process.name, process.pid) {
        _ if finding.ranks.len() >= count && !finding.ranks.is_empty() => {
            finding.ranks.describe("rank")
        }
        _ if finding.occurrence_count > 1 && !finding.ranks.is_empty() => {
            format!("{count} processes, among them {},", finding.ranks.describe("rank"))
        }
        _ if !finding.ranks.is_empty() => finding.ranks.describe("rank"),
        _ if finding.pids.len() > 1 => format!("{} processes", finding.pids.len()),
        _ if count > 1 && finding.event.on_device() && finding.pids.len() == 1 => {
            format!("process {}", finding.pids[0])
        }
        _ if count > 1 => format!("{count} processes"),
        (Some(local_rank), ..) => format!("local rank {local_rank}"),
        (None, Some(name), _) => name.clone(),
        (None, None, Some(pid)) if finding.event.inferred.contains(&"pids") => {
            format!("thread {pid}")
        }
        (None, None, Some(pid)) => format!("process {pid}"),
        (None, None, None) => "a process".to_owned(),
    }
}

fn summary(finding: &Finding, vendors: &dyn Knowledge) -> String {
    let event = &finding.event;
    let who = subject(finding);
    let was = if finding.occurrence_count > 1 && who != "a process" && !who.starts_with("process ")
    {
        "were"
    } else {
        "was"
    };
    let is_nameless =
        finding.ranks.is_empty() && finding.pids.is_empty() && !event.process.is_known();
    let message = event.message.as_deref();
    let sentence = match (event.kind, &event.headline) {
        (Kind::Notice | Kind::Hang, None) if message.is_some() => {
            return message.unwrap_or_default().to_owned();
        }
        (Kind::Notice, None) => {
            return event.notes.first().map(ToString::to_string).unwrap_or_default();
        }
        (_, Some(headline)) if !headline.takes("who") => return headline.to_string(),
        (_, Some(headline)) => headline.clone().with("who", Part::own(&who)).to_string(),
        (Kind::TimeLimit, _) if event.signal.is_none() => {
            "the job reached its time limit".to_owned()
        }
        (Kind::NodeFailure, _) => match &finding.hosts[..] {
            [] => "a node of the job failed".to_owned(),
            hosts => format!("node {} failed", hosts.join(", ")),
        },
        (Kind::Killed, _) if event.signal.is_none() => {
            format!("the job was {}", message.unwrap_or("stopped"))
        }
        (Kind::ExitStatus, _) if message.is_some() => {
            format!("the job ended: {}", message.unwrap_or_default())
        }
        _ if event.witness == Witness::Exit || event.witness == Witness::Killed => {
            match (event.signal, &event.detail) {
                (Some(signal), _)
                    if signal.kind() == Kind::Killed || event.kind == Kind::Killed =>
                {
                    format!("{who} {was} killed by {signal}")
                }
                (Some(signal), _) => format!("{who} died of {signal}"),
                (None, Some(status)) => format!("{who} ended with {status}"),
                (None, None) => format!("{who} ended early"),
            }
        }
        (kind, _) => match device_trouble(kind) {
            Some(trouble) if is_nameless && finding.occurrence_count > 1 => {
                format!("{} devices {trouble}", finding.occurrence_count)
            }
            Some(trouble) if is_nameless => format!("a device {trouble}"),
            Some(trouble) => format!("the device of {who} {trouble}"),
            None => format!("{who} {}", predicate(event, was)),
        },
    };
    let went_on =
        if event.witness == Witness::Remark && event.went_on { ", and went on" } else { "" };
    format!("{sentence}{}{went_on}", place(event, vendors))
}

fn device_trouble(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::EccUncorrectable => "had an uncorrectable memory error",
        Kind::GpuHangReset => "stopped responding and had to be reset",
        Kind::FirmwareTimeout => "stopped answering the driver: its firmware timed out",
        Kind::DeviceLost => "fell off the bus",
        Kind::LinkError => "had an error on a link to another device",
        _ => return None,
    })
}

fn predicate(event: &Event, was: &str) -> String {
    let verb = match event.access {
        Some(Access::Read) => "read",
        Some(Access::Write) => "wrote to",
        Some(Access::Execute) => "jumped to",
        _ => "accessed",
    };
    let detail = event.detail.as_deref();
    let on_device = if event.on_device() && event.kernel.is_none() { " on the device" } else { "" };
    let plain = match event.kind {
        Kind::IllegalAddress => return format!("{verb} an illegal address{on_device}"),
        Kind::MisalignedAddress => return format!("{verb} a misaligned address{on_device}"),
        Kind::Exception => return format!("raised {}", detail.unwrap_or("an exception")),
        Kind::Sanitizer => return format!("had a {}", detail.unwrap_or("sanitizer report")),
        Kind::OutOfMemory if event.signal == Some(Signal::KILL) => {
            return format!("{was} killed for lack of host memory");
        }
        Kind::Segfault if event.signal.is_some_and(|signal| signal.0 == 7) => {
            "crashed with a bus error"
        }
        Kind::Segfault => "crashed with a segmentation fault",
        Kind::IllegalInstruction => "hit an illegal instruction",
        Kind::DeviceAssert => "failed an assertion",
        Kind::Trap => "hit a trap",
        Kind::Arithmetic => "hit an arithmetic exception",
        Kind::Abort => "aborted",
        Kind::MpiAbort => "aborted the MPI job",
        Kind::OutOfMemory if event.vendor != Some(HOST) => {
            return "ran out of device memory".to_owned();
        }
        Kind::OutOfMemory => "ran out of host memory",
        Kind::TimeLimit => "reached a time limit",
        Kind::Hang => "hung",
        Kind::Killed => return format!("{was} killed"),
        _ if event.on_device() => "hit an exception",
        Kind::DeviceException => "got an error from its device",
        _ => "failed",
    };
    format!("{plain}{on_device}")
}

fn place(event: &Event, vendors: &dyn Knowledge) -> String {
    let function = || {
        let mut users = event.frames.iter().filter(|frame| !vendors.is_runtime_frame(frame));
        let innermost = || event.frames.iter().find_map(|frame| frame.function.as_deref());
        users
            .next()
            .map_or_else(innermost, |frame| frame.function.as_deref())
            .filter(|name| !name.starts_with('<'))
    };
    let (noun, name) = match &event.kernel {
        Some(kernel) => ("kernel ", kernel.name.as_str()),
        None => ("", function().unwrap_or_default()),
    };
    if name.is_empty() { String::new() } else { format!(" in {noun}{}", short_name(name)) }
}

pub fn short_name(name: &str) -> String {
    match crate::signature::plain_name(name) {
        plain if name.len() > LONGEST_NAME && plain.len() < name.len() => plain + "<...>",
        _ => name.to_owned(),
    }
}

/// What the reader might wrongly take for granted.
fn caveats(finding: &Finding) -> Vec<Note> {
    let event = &finding.event;
    let mut caveats: Vec<Note> = Vec::new();
    if event.hardware {
        caveats.push(match &finding.hosts[..] {
            [] => {
                "This points at the hardware, not the program. The evidence does not name the node."
                    .into()
            }
            hosts => note!(
                "hardware",
                "This points at the hardware of {hosts}, not at the program.",
                hosts = list(hosts.iter().take(8).map(Part::host), ", ")
            ),
        });
    } else if event.on_device()
        && event.kernel.is_none()
        && event.frames.is_empty()
        && event.kind != Kind::OutOfMemory
        && event.headline.is_none()
        && device_trouble(event.kind).is_none()
    {
        caveats.push("The evidence names no kernel and no line of device code.".into());
    }
    if event.is_echo && event.witness == Witness::Fault {
        caveats.push(
            "This usually follows from another process's end or a lost link, but the evidence shows neither."
                .into(),
        );
    }
    if event.witness == Witness::Exit && finding.occurrence_count == 1 && event.process.is_known() {
        caveats.push(NO_REPORT.into());
    } else if event.witness == Witness::Fault
        && event.vendor == Some(HOST)
        && finding.occurrence_count > finding.ranks.len()
        && !finding.ranks.is_empty()
    {
        caveats.push("They all failed alike: the launcher names only whom it saw first.".into());
    }
    caveats
}

/// Next steps that hold for any vendor.
pub fn advice(event: &Event) -> Vec<Note> {
    let step = match event.kind {
        Kind::NodeFailure => "leave that node out of the next run, and tell the site's operators",
        _ if event.hardware => {
            "leave that node out of the next run (sbatch --exclude=NODE), and send its `dmesg -T` to the operators"
        }
        _ if event.is_echo && event.witness == Witness::Fault => {
            "add the logs of the other processes and each node's `dmesg -T`"
        }
        Kind::TimeLimit => {
            "raise the limit if the job was making progress; if its output had stopped, look for a hang"
        }
        Kind::Killed if event.signal == Some(Signal::KILL) => {
            "SIGKILL is usually the kernel's out-of-memory killer: add the node's `dmesg -T` to check"
        }
        Kind::ExitStatus if event.witness != Witness::Fault => ADD_OUTPUT,
        _ => return Vec::new(),
    };
    vec![step.into()]
}

pub fn dropped(events: u64) -> Note {
    note!(
        "dropped",
        "The logs hold too many distinct errors: the last {events} were not analysed.",
        events = own(events)
    )
}
