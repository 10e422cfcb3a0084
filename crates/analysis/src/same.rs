//! The rules by which two witnesses tell of one failure.

use wavetrap_model::{Event, Fields, Kind, Signal, Value, Witness};

use crate::incident::Incident;
use crate::why::Reason;

/// Shorter words turn up inside others by chance.
const SHORTEST_QUOTED: usize = 12;

struct Pair<'a> {
    failure: &'a Incident,
    witness: &'a Incident,
    known: &'a Event,
    new: &'a Event,
    /// Where the two are not known to be of one process, only a close match will do.
    same_process: bool,
}

struct Rule {
    reason: Reason,
    /// The second witness.
    of: fn(&Event) -> bool,
    when: fn(&Pair<'_>) -> bool,
}

const RULES: &[Rule] = &[
    Rule {
        reason: Reason::new("context", "a line of the same vendor adds to it"),
        of: |new| new.witness == Witness::Context && new.collective.is_none(),
        when: |it| it.is_fault() && it.new.vendor.is_none_or(|_| it.new.vendor == it.known.vendor),
    },
    Rule {
        reason: Reason::new("own-kill", "the same process was then killed"),
        of: |new| new.witness == Witness::Killed,
        when: |it| it.same_process,
    },
    Rule {
        reason: Reason::new("own-exit", "a launcher saw the same process end"),
        of: |new| new.witness == Witness::Exit,
        when: |it| it.same_process && !it.crashed_before_kill(),
    },
    Rule {
        reason: Reason::new(
            "matching-exit",
            "a launcher saw a process end in the way that this would",
        ),
        of: |new| new.witness == Witness::Exit,
        when: |it| {
            !it.same_process
                && (it.is_fault() || it.known.witness == Witness::Exit)
                && ends_with(it.known, it.new)
        },
    },
    Rule {
        reason: Reason::new("own-wait", "the same process then gave up on the others"),
        of: |new| matches!(new.witness, Witness::Waited | Witness::PeerLost),
        when: |it| it.same_process && (it.known.on_device() || !it.is_fault() || it.follows()),
    },
    Rule {
        reason: Reason::new(
            "same-device-fault",
            "another layer reports the same fault of the device",
        ),
        of: |new| new.witness == Witness::Noticed || new.on_device(),
        when: is_same_device_failure,
    },
    Rule {
        reason: Reason::new("quoted-exception", "another exception only repeats its words"),
        of: |new| on_host(new) && new.kind == Kind::Exception,
        when: quotes_it,
    },
    Rule {
        reason: Reason::new(
            "wrapper",
            "the same process raised an exception that only points to another",
        ),
        of: |new| on_host(new) && new.kind == Kind::Exception && new.is_echo,
        when: |it| it.same_process && it.is_fault() && !it.known.is_echo,
    },
    Rule {
        reason: Reason::new("raised-for-it", "the same process raised an exception for it"),
        of: |new| on_host(new) && new.kind == Kind::Exception,
        when: |it| it.same_process && (it.known.on_device() || (it.has_given_up() && it.follows())),
    },
    Rule {
        reason: Reason::new("aborted-for-it", "the process then aborted"),
        of: |new| on_host(new) && matches!(new.kind, Kind::Abort | Kind::MpiAbort),
        when: aborted_for_it,
    },
    Rule {
        reason: Reason::new("same-crash", "another handler or a core reports the same crash"),
        of: |new| on_host(new) && !matches!(new.kind, Kind::Sanitizer | Kind::Exception),
        when: is_same_crash,
    },
];

/// Why `witness` can be another telling of `failure`, or its direct outcome.
pub fn reason(failure: &Incident, witness: &Incident, same_process: bool) -> Option<Reason> {
    let (known, new) = (&failure.event, &witness.event);
    let pair = Pair { failure, witness, known, new, same_process };
    let mut rules = RULES.iter().filter(|_| known.witness.is_failure());
    rules.find(|rule| (rule.of)(new) && (rule.when)(&pair)).map(|rule| rule.reason)
}

fn on_host(event: &Event) -> bool {
    event.witness == Witness::Fault && !event.on_device()
}

impl Pair<'_> {
    fn is_fault(&self) -> bool {
        self.known.witness <= Witness::Noticed
    }

    fn has_given_up(&self) -> bool {
        matches!(self.known.witness, Witness::Waited | Witness::PeerLost)
    }

    fn follows(&self) -> bool {
        !self.failure.is_after(self.witness)
    }

    /// A crash signal is the process's own, even if the launcher was about to end it anyway.
    fn crashed_before_kill(&self) -> bool {
        self.known.witness == Witness::Killed
            && self.new.signal.is_some_and(|signal| signal.kind() != Kind::Killed)
            && !self.witness.is_after(self.failure)
    }
}

/// Whether a launcher could report `failure` as `exit`.
fn ends_with(failure: &Event, exit: &Event) -> bool {
    if matches!(failure.kind, Kind::TimeLimit | Kind::NodeFailure) {
        return false;
    }
    match (failure.signal.filter(|_| !failure.on_device()), exit.signal) {
        (Some(own), Some(seen)) => own == seen,
        (None, Some(_)) if failure.witness == Witness::Exit => failure.detail.is_none(),
        (None, Some(seen)) => seen == Signal::ABORT,
        // Shells and some runtimes turn a signal into a status.
        (_, None) => {
            failure.witness != Witness::Exit
                || !exit.process.is_known()
                || failure.signal.is_none() && exit.detail.is_none()
        }
    }
}

fn is_same_device_failure(pair: &Pair<'_>) -> bool {
    let Pair { failure, witness, known, new, same_process } = *pair;
    if !known.on_device()
        || known.vendor != new.vendor
        || devices_differ(&known.device, &new.device)
    {
        return false;
    }
    let kinds = [known.kind, new.kind];
    let is_memory = kinds.map(|kind| kind == Kind::OutOfMemory);
    let kinds_agree = known.kind == new.kind
        || (kinds.contains(&Kind::DeviceException) && is_memory == [false; 2])
        || kinds.iter().all(|kind| matches!(kind, Kind::Trap | Kind::DeviceAssert));
    if new.witness == Witness::Noticed {
        return kinds_agree || (same_process && is_memory == [false; 2]);
    }
    fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
        one.zip(other).is_some_and(|(one, other)| one != other)
    }
    let page = |event: &Event| event.address.map(|address| address >> 12);
    let kernel = |event: &Event| {
        event.kernel.as_ref().map(|kernel| crate::signature::plain_name(&kernel.name))
    };
    let both_dumped = failure.dumped.is_some() && witness.dumped.is_some();
    let both_placed = differ(known.pc, new.pc) && failure.dumped.is_none();
    let is_other_source =
        known.detail != new.detail || failure.dumped.is_some() || known.pc.is_some();
    kinds_agree
        && !both_dumped
        && !both_placed
        && !differ(kernel(known), kernel(new))
        && (same_process || (is_other_source && !differ(page(known), page(new))))
}

/// A dump may know a PCI address only without its domain.
fn devices_differ(one: &Fields, other: &Fields) -> bool {
    let bus_differs = |whole: &Fields, part: &Fields| {
        let text =
            |fields: &Fields, name| fields.get(name).and_then(Value::text).map(str::to_owned);
        text(whole, "pci").zip(text(part, "pci_bus")).is_some_and(|(pci, bus)| !pci.ends_with(&bus))
    };
    one.contradicts(other) || bus_differs(one, other) || bus_differs(other, one)
}

fn quotes_it(pair: &Pair<'_>) -> bool {
    let Pair { known, new, .. } = pair;
    let Some((quoted, whole)) = known.message.as_ref().zip(new.message.as_ref()) else {
        return false;
    };
    // Equal words at two places are two ranks' own exceptions.
    let is_wrapped = quoted.len() >= SHORTEST_QUOTED && whole.len() > quoted.len() + 4;
    whole.contains(quoted) && (known.kind != Kind::Exception || (is_wrapped && pair.follows()))
}

fn aborted_for_it(pair: &Pair<'_>) -> bool {
    let Pair { known, new, same_process, .. } = *pair;
    if new.kind == Kind::MpiAbort || known.kind == Kind::Abort {
        return same_process && known.on_device();
    }
    let aborts = known.on_device()
        || (known.signal.is_none_or(|signal| signal == Signal::ABORT) && !pair.has_given_up());
    (same_process && (pair.follows() || known.on_device()))
        || (aborts && pair.follows() && known.kind != Kind::TimeLimit)
}

fn is_same_crash(pair: &Pair<'_>) -> bool {
    let Pair { failure, witness, known, new, same_process } = *pair;
    let is_other_source = failure.dumped.is_some() != witness.dumped.is_some()
        || known.frames.is_empty()
        || new.frames.is_empty()
        || known.message.is_some() != new.message.is_some();
    let same_address = known.address.zip(new.address).is_none_or(|(one, other)| one == other);
    let is_same_kind = known.kind == new.kind || (known.kind == Kind::Sanitizer && same_process);
    is_same_kind && !known.on_device() && (same_process || (is_other_source && same_address))
}
