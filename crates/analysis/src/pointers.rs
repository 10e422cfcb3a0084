//! A log has the faulting page and a dump has the registers. Together they name the guilty lanes.

use std::collections::BTreeMap;

use wavetrap_model::{Argument, Event, Fields, RankSet, Target, Thread, Value, byte_size};

use crate::Dump;
use crate::incident::Incident;

const PAGE: u64 = 4096;
/// Bounds the search in a dump where the whole device faulted.
const MOST_UNITS: usize = 512;

/// What one register holds in each lane of a unit.
type Lanes = Vec<(Option<u32>, u64)>;

struct Suspect {
    unit: usize,
    register: String,
    inside: Lanes,
    /// The same register in the lanes that did not fault.
    outside: Vec<u64>,
}

pub fn describe(incident: &mut Incident, dumps: &[Dump]) {
    let event = &mut incident.event;
    let (Some(address), Some(dumped), true) = (event.address, &incident.dumped, event.on_device())
    else {
        return;
    };
    let target = &*dumps[dumped.dump].target;
    let units = dumped.units.iter().take(MOST_UNITS);
    let suspects: Vec<Suspect> =
        units.filter_map(|(unit, lanes)| suspect(target, *unit, *lanes, address)).collect();
    let Some(first) = suspects.first() else {
        return relate_to_argument(event, address, &[]);
    };
    let lanes = |suspect: &Suspect| {
        suspect.inside.iter().filter_map(|(lane, _)| *lane).collect::<RankSet>()
    };
    let unit_of = |suspect: &Suspect| {
        let lanes = Some(lanes(suspect)).filter(|lanes| !lanes.is_empty());
        target
            .coordinates(Thread::of_unit(suspect.unit))
            .with_known("lanes", lanes.map(|lanes| lanes.to_string()))
    };
    let (lane, value) = first.inside[0];
    let thread = target.coordinates(Thread { unit: first.unit, lane }).get("thread").cloned();
    event.units = suspects.iter().take(Event::MOST_UNITS).map(unit_of).collect();
    if let (Some(thread), 1) = (&thread, first.inside.len()) {
        event.units[0].set("thread", thread.clone());
    }
    event.infer("units");
    let holder = match (lanes(first), thread) {
        (lanes, _) if lanes.is_empty() => "It".to_owned(),
        (lanes, Some(thread)) if lanes.len() == 1 => format!("Lane {lanes}, thread {thread},"),
        (lanes, _) => lanes.describe("Lane"),
    };
    note_holder(event, &holder, &first.register, value, first.inside.len());
    relate_to_argument(event, value, &first.outside);
}

fn note_holder(event: &mut Event, holder: &str, register: &str, value: u64, lanes: usize) {
    let holds = if lanes > 1 { "hold addresses from" } else { "holds" };
    event.note(format!("{holder} {holds} {value:#x} in {register}, in the page that faulted."));
    event
        .details
        .set("pointer", Fields::new().with("register", register).with("value", Value::Hex(value)));
}

/// The register that points into the page in the most lanes.
fn suspect(target: &dyn Target, unit: usize, mask: Option<u64>, address: u64) -> Option<Suspect> {
    let lanes: Vec<Option<u32>> = match mask.or(target.unit(unit).lanes) {
        Some(mask) => RankSet::from_mask(mask).iter().map(Some).collect(),
        None => vec![None],
    };
    let mut registers: BTreeMap<String, Lanes> = BTreeMap::new();
    for lane in lanes {
        for (register, value) in target.pointers(Thread { unit, lane }) {
            registers.entry(register).or_default().push((lane, value));
        }
    }
    best_register(unit, registers, address)
}

fn best_register(
    unit: usize,
    registers: impl IntoIterator<Item = (String, Lanes)>,
    address: u64,
) -> Option<Suspect> {
    // Any small number lies in page 0.
    if address < PAGE {
        return None;
    }
    let suspects = registers.into_iter().map(|(register, lanes)| {
        let (inside, outside): (Lanes, Lanes) =
            lanes.into_iter().partition(|(_, value)| value / PAGE == address / PAGE);
        Suspect {
            unit,
            register,
            inside,
            outside: outside.into_iter().map(|(_, value)| value).collect(),
        }
    });
    suspects
        .filter(|suspect| !suspect.inside.is_empty())
        .min_by_key(|suspect| std::cmp::Reverse(suspect.inside.len()))
}

/// The nearest buffer below a wild address need not be the one that was indexed. The lanes that
/// did not fault show which was.
fn relate_to_argument(event: &mut Event, address: u64, neighbours: &[u64]) {
    const FAR: u64 = 1 << 44;
    let below = |address: u64| {
        let distance = |argument: &Argument| {
            address.checked_sub(argument.pointer.filter(|pointer| *pointer >= PAGE)?)
        };
        let bases =
            event.arguments.iter().filter_map(|argument| Some((distance(argument)?, argument)));
        bases
            .filter(|(distance, _)| *distance < FAR)
            .min_by_key(|(distance, _)| *distance)
            .map(|(_, argument)| argument)
    };
    let indexed = neighbours.iter().min().and_then(|neighbour| below(*neighbour));
    let indexed = indexed.filter(|argument| argument.pointer <= Some(address));
    let Some(argument) = indexed.or_else(|| below(address)) else { return };
    let offset = address - argument.pointer.unwrap_or(0);
    let name = argument.name.as_ref().map_or(String::new(), |name| format!(", `{name}`"));
    let size = argument
        .buffer_size
        .map_or(String::new(), |size| format!(", a buffer of {}", byte_size(size)));
    let why = if indexed.is_some() {
        "which the other lanes point into"
    } else {
        "the nearest pointer argument below it"
    };
    let sentence = format!(
        "That is {} past argument {}{name}{size}, {why}.",
        byte_size(offset),
        argument.position
    );
    let past =
        Fields::new().with("position", argument.position).with_known("name", argument.name.clone());
    event.details.set("past_argument", past.with("offset", offset));
    event.note(sentence);
}
