//! A log has the faulting page and a dump has the registers. Together they name the guilty lanes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavetrap_model::{Argument, Event, Fields, RankSet, Target, Thread, Value, byte_size};

use crate::Dump;
use crate::incident::Incident;

const PAGE: u64 = 4096;
/// Bounds the search in a dump where the whole device faulted.
const MOST_UNITS: usize = 512;

/// What one register holds in each lane of a unit.
type Lanes = Vec<(Option<u32>, u64)>;

/// The register of a unit that points into the page in the most lanes.
struct Suspect {
    unit: usize,
    register: String,
    inside: Lanes,
    /// The same register in the lanes that did not fault.
    outside: Vec<u64>,
}

impl Suspect {
    fn among(
        unit: usize,
        registers: impl IntoIterator<Item = (String, Lanes)>,
        address: u64,
    ) -> Option<Self> {
        let suspects = registers.into_iter().map(|(register, lanes)| {
            let (inside, outside): (Lanes, Lanes) =
                lanes.into_iter().partition(|(_, value)| value / PAGE == address / PAGE);
            Self {
                unit,
                register,
                inside,
                outside: outside.into_iter().map(|(_, value)| value).collect(),
            }
        });
        suspects
            .filter(|suspect| !suspect.inside.is_empty())
            .min_by_key(|suspect| Reverse(suspect.inside.len()))
    }

    fn lanes(&self) -> RankSet {
        self.inside.iter().filter_map(|(lane, _)| *lane).collect()
    }

    fn place(&self, unit: Fields) -> Fields {
        unit.with_known("lanes", Some(self.lanes().to_string()).filter(|lanes| !lanes.is_empty()))
    }

    fn describe(&self, event: &mut Event, thread: Option<&Value>) {
        let (lanes, register, value) = (self.lanes(), &self.register, self.inside[0].1);
        let holder = match (lanes.len(), thread) {
            (0, _) => "It holds".to_owned(),
            (1, Some(thread)) => format!("Lane {lanes}, thread {thread}, holds"),
            (1, None) => format!("Lane {lanes} holds"),
            _ => format!("{} hold addresses from", lanes.describe("Lane")),
        };
        event.infer("units");
        // This replaces what the dump's reader could only guess of the same address.
        event.notes.retain(|note| !note.contains(&format!("{value:#x}")));
        event.note(format!("{holder} {value:#x} in {register}, in the page that faulted."));
        let pointer = Fields::new().with("register", &**register).with("value", Value::Hex(value));
        event.details.set("pointer", pointer);
        relate_to_argument(event, value, &self.outside);
    }
}

pub fn describe(incident: &mut Incident, dumps: &[Dump]) {
    let event = &mut incident.event;
    // Any small number lies in page 0.
    let Some(address) = event.address.filter(|address| *address >= PAGE && event.on_device())
    else {
        return;
    };
    let described = match &incident.dumped {
        Some(dumped) => from_dump(event, &*dumps[dumped.dump].target, &dumped.units, address),
        None => from_log(event, address),
    };
    if described.is_none() {
        relate_to_argument(event, address, &[]);
    }
}

fn from_dump(
    event: &mut Event,
    target: &dyn Target,
    units: &[(usize, Option<u64>)],
    address: u64,
) -> Option<()> {
    let suspect = |&(unit, mask): &(usize, Option<u64>)| {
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
        Suspect::among(unit, registers, address)
    };
    let suspects: Vec<Suspect> =
        units.iter().take(MOST_UNITS).filter_map(suspect).take(Event::MOST_UNITS).collect();
    let first = suspects.first()?;
    let place =
        |suspect: &Suspect| suspect.place(target.coordinates(Thread::of_unit(suspect.unit)));
    event.units = suspects.iter().map(place).collect();
    let lone = target.coordinates(Thread { unit: first.unit, lane: first.inside[0].0 });
    let thread = lone.get("thread").filter(|_| first.inside.len() == 1);
    thread.into_iter().for_each(|thread| event.units[0].set("thread", thread.clone()));
    first.describe(event, thread);
    Some(())
}

/// A log that prints registers has no arguments, but a scalar pair often holds a buffer's start.
fn from_log(event: &mut Event, address: u64) -> Option<()> {
    let of_unit = |unit: usize| event.pointers.iter().filter(move |held| held.unit == unit);
    let suspect = (0..event.units.len()).find_map(|unit| {
        let registers = of_unit(unit).map(|held| (held.register.clone(), held.values.clone()));
        Suspect::among(unit, registers, address)
    })?;
    let page = address / PAGE * PAGE;
    let starts = of_unit(suspect.unit).filter_map(|held| match held.values[..] {
        [(None, start)] if start >= PAGE && (1..1 << 32).contains(&page.wrapping_sub(start)) => {
            Some((start, held.register.clone()))
        }
        _ => None,
    });
    let start = starts.max();
    let unit = event.units.remove(suspect.unit);
    event.units.insert(0, suspect.place(unit));
    suspect.describe(event, None);
    if let Some((start, register)) = start {
        let offset = byte_size(page - start);
        event.note(format!("The page is {offset} past {start:#x} in {register}, the nearest scalar pointer below it."));
    }
    Some(())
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
