//! Choosing threads by named axes: `rank=3 sm=124 lane=5`.

use wavetrap_model::{Fields, RankSet, Target, Thread, Value};

use super::{Dump, Dumps, Focus};
use crate::{Error, Result, spelling};

const OF_DUMP: [&str; 5] = ["rank", "pid", "host", "vendor", "dump"];

pub struct Axis {
    name: String,
    wanted: String,
}

impl Axis {
    /// A number may be given as a set, and a triple by its first numbers.
    fn accepts(&self, value: &Value) -> bool {
        let wanted = self.wanted.trim_matches(['(', ')']);
        match value {
            Value::Number(number) => {
                wanted.parse() == Ok(*number)
                    || RankSet::parse(wanted).is_some_and(|set| set.contains(*number as u32))
            }
            Value::List(parts) => {
                let mut given = wanted.split(',');
                parts.iter().all(|part| given.next().unwrap_or("0") == part.to_string())
                    && given.next().is_none()
            }
            _ => value.to_string().eq_ignore_ascii_case(wanted),
        }
    }

    fn is_met_by(&self, fields: &Fields) -> bool {
        fields.get(&self.name).is_some_and(|value| self.accepts(value))
    }
}

pub fn parse(text: &str) -> Result<Vec<Axis>> {
    let text = text.replace(" =", "=").replace("= ", "=").replace(", ", ",");
    let axis = |word: &str| {
        let (name, wanted) =
            word.split_once('=').ok_or(format!("`{word}` is not AXIS=VALUE, such as lane=5"))?;
        Ok(Axis { name: name.to_lowercase(), wanted: wanted.to_owned() })
    };
    text.split_whitespace().map(axis).collect()
}

/// Its ordinal, or failing that its place in the dump.
pub fn device_number(target: &dyn Target, index: usize) -> u64 {
    let ordinal = target.devices().get(index).and_then(|device| device.get("ordinal")?.number());
    ordinal.unwrap_or(index as u64)
}

fn of_dump(index: usize, dump: &Dump) -> Fields {
    Fields::new()
        .with("dump", index + 1)
        .with("vendor", dump.target.vendor())
        .with_known("rank", dump.process.rank)
        .with_known("pid", dump.process.pid)
        .with_known("host", dump.process.short_host())
}

fn of_thread(dump: &Dump, thread: Thread) -> Fields {
    let unit = dump.target.unit(thread.unit);
    (dump.target.coordinates(thread).with_known("lane", thread.lane))
        .with_known("device", unit.device.map(|index| device_number(&*dump.target, index)))
        .with_known("kernel", unit.kernel.map(|kernel| kernel.name))
}

pub fn names(dumps: &Dumps) -> Vec<&'static str> {
    let mut names = Vec::new();
    for (index, dump) in dumps.all.iter().enumerate() {
        for fields in [of_dump(index, dump), of_thread(dump, dump.start())] {
            names.extend(
                fields
                    .iter()
                    .map(|(name, _)| name)
                    .filter(|name| !names.contains(name))
                    .collect::<Vec<_>>(),
            );
        }
    }
    names
}

/// The thread of each unit that meets all the axes, with `lane` if the axes leave that open.
pub fn threads<'a>(
    dump: &'a Dump,
    axes: &'a [Axis],
    lane: Option<u32>,
) -> impl Iterator<Item = Thread> + 'a {
    let axes: Vec<&Axis> =
        axes.iter().filter(|axis| !OF_DUMP.contains(&axis.name.as_str())).collect();
    let target = &dump.target;
    let (has, lane_axis) = (
        |name| axes.iter().any(|axis| axis.name == name),
        axes.iter().find(|it| it.name == "lane").copied(),
    );
    let (by_thread, by_launch) = (has("thread"), has("device") || has("kernel"));
    let devices: Vec<u64> =
        (0..target.devices().len()).map(|index| device_number(&**target, index)).collect();
    // A search may cover every lane of a full GPU, so the cheap tests come first.
    (0..target.unit_count()).filter_map(move |unit| {
        let mut fields = target.coordinates(Thread::of_unit(unit));
        let contradicts = |fields: &Fields| {
            axes.iter().any(|it| fields.get(&it.name).is_some_and(|value| !it.accepts(value)))
        };
        if contradicts(&fields) {
            return None;
        }
        let about = target.unit(unit);
        if by_launch {
            fields = fields.with_known("device", about.device.map(|index| devices[index]));
            fields = fields.with_known("kernel", about.kernel.map(|kernel| kernel.name));
        }
        let is_per_lane =
            |axis: &Axis| about.lanes.is_some() && ["lane", "thread"].contains(&axis.name.as_str());
        axes.iter().all(|axis| is_per_lane(axis) || axis.is_met_by(&fields)).then_some(())?;
        let Some(lanes) = about.lanes.filter(|lanes| *lanes != 0) else {
            return Some(Thread::of_unit(unit));
        };
        let mut candidates =
            lane.into_iter().chain(0..64).filter(|lane| *lane < 64 && lanes >> lane & 1 == 1);
        let meets = |lane: &u32| {
            lane_axis.is_none_or(|axis| axis.accepts(&(*lane).into()))
                && !(by_thread && {
                    let fields = target.coordinates(Thread { unit, lane: Some(*lane) });
                    axes.iter().any(|axis| axis.name == "thread" && !axis.is_met_by(&fields))
                })
        };
        Some(Thread { unit, lane: Some(candidates.find(meets)?) })
    })
}

pub fn check(dumps: &Dumps, axes: &[Axis]) -> Result<()> {
    let known = names(dumps);
    match axes.iter().find(|axis| !known.contains(&axis.name.as_str())) {
        Some(axis) => Err(spelling::unknown(
            "axis",
            &axis.name,
            &known,
            &format!("there are {}", known.join(", ")),
        )),
        None => Ok(()),
    }
}

/// Of the threads that meet the axes, the one most like the focus.
pub fn select(dumps: &Dumps, axes: &[Axis]) -> Result<Focus> {
    check(dumps, axes)?;
    let (now, current) = (dumps.focus, dumps.current());
    let mut candidates: Vec<(usize, &Dump)> = (dumps.all.iter().enumerate())
        .filter(|(index, dump)| {
            axes.iter().all(|axis| {
                !OF_DUMP.contains(&axis.name.as_str()) || axis.is_met_by(&of_dump(*index, dump))
            })
        })
        .collect();
    candidates.sort_by_key(|(index, dump)| {
        (
            *index != now.dump,
            dump.process.rank != current.process.rank,
            dump.target.vendor() != current.target.vendor(),
        )
    });
    let found = candidates.iter().find_map(|&(index, dump)| {
        let near = if index == now.dump { now.thread } else { dump.start() };
        let thread = nearest(dump, axes, near)?;
        // Another lane of the same stack is looked at in the same frame.
        let is_alike =
            index == now.dump && dump.target.frames(thread) == dump.target.frames(now.thread);
        Some(Focus { dump: index, thread, frame: if is_alike { now.frame } else { 0 } })
    });
    found.ok_or_else(|| {
        let wanted: Vec<String> =
            axes.iter().map(|axis| format!("{}={}", axis.name, axis.wanted)).collect();
        let listing = if candidates.is_empty() { "info dumps" } else { "info units" };
        Error::new(format!("no thread has {}; `{listing}` shows what there is", wanted.join(" ")))
    })
}

fn nearest(dump: &Dump, axes: &[Axis], near: Thread) -> Option<Thread> {
    let own = of_thread(dump, near);
    if axes.iter().all(|axis| OF_DUMP.contains(&axis.name.as_str()) || axis.is_met_by(&own)) {
        return Some(near);
    }
    // With the axes that were not given held still, the search is short.
    let place = dump.target.coordinates(Thread::of_unit(near.unit));
    let is_free = |name: &str| axes.iter().all(|axis| axis.name != name);
    let held: Vec<(&str, &Value)> = place.iter().filter(|(name, _)| is_free(name)).collect();
    let tries = [held.clone(), held.iter().copied().filter(|(name, _)| *name == "block").collect()]
        .into_iter();
    let singly = held.iter().map(|axis| vec![*axis]);
    tries.chain(singly).filter(|held| !held.is_empty()).chain([Vec::new()]).find_map(|held| {
        let held = held
            .iter()
            .map(|(name, value)| Axis { name: (*name).to_owned(), wanted: value.to_string() });
        let given =
            axes.iter().map(|axis| Axis { name: axis.name.clone(), wanted: axis.wanted.clone() });
        threads(dump, &given.chain(held).collect::<Vec<_>>(), near.lane).next()
    })
}
