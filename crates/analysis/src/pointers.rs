//! A log has the faulting page and a dump has the registers. Together they name the guilty lanes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavetrap_model::{Event, Fields, Kind, RankSet, Target, Thread, Value, byte_size, note};

use crate::Dump;
use crate::bad_pointer::{self, PAGE};
use crate::incident::Incident;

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
            // Prefer a register that differs by lane: a uniform one may be only the buffer's base.
            .min_by_key(|suspect| {
                let is_uniform = suspect.inside.iter().all(|it| it.1 == suspect.inside[0].1);
                (Reverse(suspect.inside.len()), is_uniform)
            })
    }

    fn lanes(&self) -> RankSet {
        self.inside.iter().filter_map(|(lane, _)| *lane).collect()
    }

    fn place(&self, unit: Fields) -> Fields {
        unit.with_known("lanes", Some(self.lanes().to_string()).filter(|lanes| !lanes.is_empty()))
    }

    fn describe(&self, event: &mut Event, thread: Option<&Value>, target: Option<&dyn Target>) {
        let (lanes, register, value) = (self.lanes(), &self.register, self.inside[0].1);
        let holder = match (lanes.len(), thread) {
            (0, _) => "It holds".to_owned(),
            (1, Some(thread)) => format!("Lane {lanes}, thread {thread}, holds"),
            (1, None) => format!("Lane {lanes} holds"),
            _ => format!("{} hold addresses from", lanes.describe("Lane")),
        };
        event.infer("units");
        // This replaces what the dump's reader could only guess.
        event.details.remove("inferred_suspect");
        event.notes.retain(|note| !note.is(Event::GUESSED_POINTER));
        event.note(note!(
            "pointer.held",
            "{holder} {value} in {register}, in the page that faulted.",
            holder = own(holder),
            value = hex(value),
            register = own(register)
        ));
        let pointer = Fields::new().with("register", &**register).with("value", Value::Hex(value));
        event.details.set("pointer", pointer);
        bad_pointer::describe(event, value, &self.outside, target);
    }
}

pub fn describe(incident: &mut Incident, dumps: &[Dump]) {
    let event = &mut incident.event;
    let guessed = match event.details.get("inferred_suspect") {
        Some(Value::Map(suspect)) if event.kind == Kind::IllegalAddress => {
            suspect.get("address").and_then(Value::number)
        }
        _ => None,
    };
    let Some(address) = event.address.or(guessed).filter(|_| event.on_device()) else { return };
    let target = incident.dumped.as_ref().map(|dumped| &*dumps[dumped.dump].target);
    let described = match incident.dumped.as_ref().zip(target) {
        // Any small number lies in page 0.
        _ if address < PAGE || event.address.is_none() => None,
        Some((dumped, target)) => from_dump(event, target, &dumped.units, address),
        None => from_log(event, address),
    };
    if described.is_none() {
        bad_pointer::describe(event, address, &[], target);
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
    let page = address / PAGE * PAGE;
    target.reconsider(first.unit, page..page.saturating_add(PAGE), event);
    first.describe(event, thread, Some(target));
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
    suspect.describe(event, None, None);
    if let Some((start, register)) = start {
        let offset = byte_size(page - start);
        event.note(note!(
            "pointer.past-scalar",
            "The page is {offset} past {start} in {register}, the nearest scalar pointer below it.",
            offset = own(offset),
            start = hex(start),
            register = own(register)
        ));
    }
    Some(())
}
