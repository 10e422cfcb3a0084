//! msDebug's `ascend` commands, with its tables.

use wavetrap_model::{RankSet, Thread, table};
use wavetrap_vendor::{Answer, Command};

use super::Dump;
use super::contents::RegionKind;
use crate::core_id::{CoreId, CoreType};

const SUMMARY: &str = "ascend info summary";
const CUBE: &str = "ascend aic";
const VECTOR: &str = "ascend aiv";

pub const COMMANDS: &[Command] = &[
    Command {
        name: SUMMARY,
        arguments: "",
        help: "List the cores and the regions of global memory",
    },
    Command { name: CUBE, arguments: "N", help: "Focus on a cube core" },
    Command { name: VECTOR, arguments: "N", help: "Focus on a vector core" },
    Command {
        name: "ascend thread",
        arguments: "N | (X,Y,Z)",
        help: "Focus on a SIMT thread of this A5 core",
    },
];

impl Dump {
    pub(super) fn msdebug(
        &self,
        name: &str,
        arguments: &str,
        focus: Thread,
    ) -> Result<Answer, String> {
        match name {
            SUMMARY => Ok(Answer { lines: self.summary(focus), focus: None }),
            CUBE => self.switch(CoreType::Cube, arguments),
            VECTOR => self.switch(CoreType::Vector, arguments),
            _ => self.switch_thread(focus.unit, arguments),
        }
    }

    fn summary(&self, focus: Thread) -> Vec<String> {
        let chip = self.contents.chip;
        let or_na = |text: Option<String>| text.unwrap_or_else(|| "NA".to_owned());
        let cores = self.cores.iter().enumerate().map(|(unit, core)| {
            vec![
                if unit == focus.unit { "*" } else { "" }.to_owned(),
                core.id.number.to_string(),
                core.id.kind.name().to_owned(),
                or_na(core.stop.pc().map(|pc| format!("{pc:#x}"))),
                or_na(self.contents.device.map(|device| device.to_string())),
                chip.name().trim_start_matches("Ascend ").to_owned(),
                core.id.index(chip).to_string(),
            ]
        });
        let mut kinds: Vec<&str> = self.cores.iter().map(|core| core.id.kind.name()).collect();
        kinds.dedup();
        let regions = self.contents.regions.iter().enumerate().map(|(id, region)| {
            let owner = region.owner.map(|index| CoreId::from_index(chip, index));
            let runs_on = (region.kind == RegionKind::KERNEL_IMAGE && !kinds.is_empty())
                .then(|| kinds.join("/"));
            let is_cached = [RegionKind::ARGUMENTS, RegionKind::STACK, RegionKind::TILING]
                .contains(&region.kind);
            vec![
                String::new(),
                id.to_string(),
                region.kind.name(),
                if is_cached { "GM/DCACHE" } else { "GM" }.to_owned(),
                format!("{:#x}{}", region.address, if region.valid { "" } else { "(invalid)" }),
                region.size.to_string(),
                or_na(owner.map(|core| core.number.to_string())),
                or_na(owner.map(|core| core.kind.name().to_owned()).or(runs_on)),
                or_na((!region.shape.is_empty()).then(|| format!("{:?}", region.shape))),
            ]
        });
        let mut lines =
            table(&["", "CoreId", "CoreType", "PC", "DeviceId", "ChipType", "DumpId"], cores);
        lines.push(String::new());
        lines.extend(table(
            &["", "Id", "DataType", "MemType", "Addr", "Size", "CoreId", "CoreType", "Dim"],
            regions,
        ));
        lines
    }

    fn switch(&self, kind: CoreType, number: &str) -> Result<Answer, String> {
        let of_kind = || self.cores.iter().enumerate().filter(|(_, core)| core.id.kind == kind);
        let wanted = number.parse::<u32>().ok();

        let found = of_kind().find(|(_, core)| Some(core.id.number) == wanted);
        let (unit, core) = found.ok_or_else(|| {
            let (name, known) =
                (kind.name(), of_kind().map(|(_, core)| core.id.number).collect::<RankSet>());
            match known.is_empty() {
                true => format!("the dump holds no {name} core"),
                false => format!("the dump holds no {name} `{number}`; it holds {name} {known}"),
            }
        })?;
        let line = format!(
            "[Switching to focus on CoreId {}, Type {}]",
            core.id.number,
            kind.name().to_lowercase()
        );
        Ok(Answer { lines: vec![line], focus: Some(Thread::of_unit(unit)) })
    }

    fn switch_thread(&self, unit: usize, which: &str) -> Result<Answer, String> {
        let core = &self.cores[unit];
        let size = self.registers_of(core).simt_threads();
        let [x, y, z] = size.ok_or_else(|| {
            format!("{} ran no SIMT code: only A5's vector cores have threads", core.id)
        })?;
        let numbers = which.trim_matches(['(', ')']).split(',').map(|it| it.trim().parse().ok());
        let thread = match numbers.collect::<Option<Vec<u32>>>().as_deref() {
            Some(&[thread]) if thread < x * y * z => thread,
            Some(&[i, j, k]) if i < x && j < y && k < z => (k * y + j) * x + i,
            _ => {
                return Err(format!(
                    "{} has no thread `{which}`; it has ({x},{y},{z}) threads",
                    core.id
                ));
            }
        };
        Ok(Answer { lines: Vec::new(), focus: Some(Thread { unit, lane: Some(thread) }) })
    }
}
