//! PyTorch's allocator words its failure alike for every vendor's devices.

use wavetrap_model::{Action, Event, Facts, Fields, Kind, Witness, note};

use crate::{Grammar, Level, Line, number, pattern, text_of};

pub struct OutOfMemory {
    /// Such as `CUDA out of memory`.
    pub trigger: &'static str,
    pub vendor: &'static str,
}

impl Grammar for OutOfMemory {
    fn triggers(&self) -> Vec<&'static str> {
        vec![self.trigger]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        self.event(line).into_iter().for_each(|event| facts.add(event));
    }
}

impl OutOfMemory {
    fn event(&self, line: &Line<'_>) -> Option<Event> {
        let text = &line.text[line.text.find(self.trigger)?..];
        let said = pattern!(
            r"^(.*?[Tt]ried to allocate ((?:more than )?[0-9.]+ ?[A-Za-z]+))(?:.{1,3}[GN]PU ([0-9]+))?"
        );
        let found = said.captures(text)?;
        let mut event = line.event(Kind::OutOfMemory, Witness::Fault, Some(self.vendor));
        event.message = text_of(&found, 1).map(str::to_owned);
        event.device = Fields::new().with_known("ordinal", number::<u32>(&found, 3));
        event.went_on =
            line.is_handled() || !(line.text.contains("Error") || line.level == Level::Error);
        event.action = Some(Action::MoreMemory);

        let mut words = format!("tried to allocate {}", &found[2]);
        let total =
            size(pattern!(r"capac[it]*y of ([0-9.]+ \w+)|([0-9.]+ \w+) total capacity"), text);
        let free = size(pattern!(r"([0-9.]+ \w+) (?:is )?free"), text);
        if let Some(((total, _), (free, _))) = total.zip(free) {
            words += &format!(" with {free} of {total} free");
        }
        let own = size(pattern!(r"this process has ([0-9.]+ \w+)"), text);
        let allocated = size(pattern!(r"([0-9.]+ \w+) is allocated by PyTorch"), text);
        let unused = size(pattern!(r"([0-9.]+ \w+) is reserved by PyTorch but"), text);
        let least_own = allocated.zip(unused).map(|(one, other)| one.1 + other.1);
        if let Some((pid, held, bytes)) = other_holder(text, own.is_some(), least_own)
            && total.is_some_and(|(_, total)| bytes > total / 10.0)
        {
            words += &format!("; another process ({pid}) holds {held}");
            if own.map(|it| it.1).or(least_own).is_some_and(|own| bytes > own) {
                event.action = Some(Action::FixSetup);
                event.next_steps.push(note!(
                    "memory.other-process",
                    "see what process {pid} is on that node: a leftover job, or a rank on the wrong device",
                    pid = own(pid),
                ));
            }
        }
        event.words = Some(words);
        Some(event)
    }
}

/// The pid that holds most, apart from the failing process. In a container that one is listed
/// under a pid too, and is the smallest that can hold what PyTorch has reserved.
fn other_holder(text: &str, names_own: bool, least_own: Option<f64>) -> Option<(&str, &str, f64)> {
    let holders = pattern!(r"Process ([0-9]+) has ([0-9.]+ \w+) memory in use").captures_iter(text);
    let holder = |it| Some((text_of(&it, 1)?, text_of(&it, 2)?, bytes(text_of(&it, 2)?)?));
    let mut holders: Vec<_> = holders.filter_map(holder).collect();
    holders.sort_by(|one, other| one.2.total_cmp(&other.2));
    if !names_own {
        let least = least_own? * 0.99;
        holders.remove(holders.iter().position(|it| it.2 >= least)?);
    }
    holders.pop()
}

/// As it is written, and in bytes.
fn size<'a>(pattern: &regex::Regex, text: &'a str) -> Option<(&'a str, f64)> {
    let found = pattern.captures(text)?;
    let written = text_of(&found, 1).or(text_of(&found, 2))?;
    Some((written, bytes(written)?))
}

fn bytes(size: &str) -> Option<f64> {
    let (number, unit) = size.split_once(' ')?;
    let power = ["bytes", "KiB", "MiB", "GiB", "TiB"].iter().position(|known| *known == unit)?;
    Some(number.parse::<f64>().ok()? * 1024_f64.powi(power as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_and_the_holder_are_told() {
        let start = "Error: GPU out of memory. Tried to allocate 2.00 GiB";
        let device = ". GPU 3 has a total capacity of 40.00 GiB of which 1.00 GiB is free. ";
        let torchs = "Of the allocated memory 7.00 GiB is allocated by PyTorch, and 1.00 GiB is reserved by PyTorch but unallocated.";
        let holder = |pid, size| format!("Process {pid} has {size}.00 GiB memory in use. ");
        for (rest, held, action) in [
            (
                " (NPU 3; 40.00 GiB total capacity; 1.00 GiB free)".to_owned(),
                "",
                Action::MoreMemory,
            ),
            (format!("{device}{}{torchs}", holder(7, 39)), "", Action::MoreMemory),
            (
                format!("{device}{}{}{torchs}", holder(7, 30), holder(8, 9)),
                "; another process (7) holds 30.00 GiB",
                Action::FixSetup,
            ),
            (
                format!("{device}{}this process has 33.00 GiB memory in use.", holder(7, 6)),
                "; another process (7) holds 6.00 GiB",
                Action::MoreMemory,
            ),
        ] {
            let (text, path, speaker) =
                (format!("{start}{rest}"), "log".into(), Default::default());
            let grammar = OutOfMemory { trigger: "GPU out of memory", vendor: "any" };
            let event = grammar.event(&Line::plain(&text, &speaker, &path, 1)).unwrap();
            let words = format!("tried to allocate 2.00 GiB with 1.00 GiB of 40.00 GiB free{held}");
            assert_eq!((event.words, event.action), (Some(words), Some(action)));
            assert_eq!(event.device.to_string(), "ordinal 3");
        }
    }
}
