//! cuda-gdb, in which device threads are no threads of gdb's but a focus of their own.

use wavetrap_model::Fields;
use wavetrap_vendor::engine::{DeviceThreads, Engine, address, triple};
use wavetrap_vendor::mi::{Value, console};

const PHYSICAL: [&str; 4] = ["device", "sm", "warp", "lane"];
const LOGICAL: [&str; 4] = ["kernel", "grid", "block", "thread"];

pub struct CudaGdb;

impl Engine for CudaGdb {
    fn programs(&self) -> &'static [&'static str] {
        &["cuda-gdb", "/usr/local/cuda/bin/cuda-gdb"]
    }

    fn open_dump(&self, path: &str) -> String {
        console(&format!("target cudacore {path}"))
    }

    fn listing(&self, what: &str) -> Option<&'static str> {
        let listings = [
            ("devices", "info cuda devices"),
            ("kernels", "info cuda kernels"),
            ("units", "info cuda threads"),
        ];
        listings.into_iter().find(|(known, _)| *known == what).map(|(_, command)| command)
    }

    fn threads_command(&self) -> &'static str {
        "-cuda-info-threads"
    }

    fn device_threads(&self, answer: &Value) -> Vec<DeviceThreads> {
        let threads = |row: &Value| {
            let (block, thread) = (row.text("from_blockIdx")?, row.text("from_threadIdx")?);
            Some(DeviceThreads {
                axes: Fields::new()
                    .with_known("block", triple(block))
                    .with_known("thread", triple(thread)),
                count: row.text("count")?.parse().ok()?,
                pc: row.text("virtual_pc").and_then(address),
                select: console(&format!(
                    "cuda kernel {} block {block} thread {thread}",
                    row.text("kernel")?
                )),
            })
        };
        answer.items().flat_map(|table| table.list("body")).filter_map(threads).collect()
    }

    /// It takes the hardware's axes and the program's only in separate commands.
    fn focus(&self, axes: &[(&str, &str)], _: &[DeviceThreads]) -> Result<Vec<String>, String> {
        let known = [PHYSICAL, LOGICAL].concat();
        if let Some((name, _)) = axes.iter().find(|(name, _)| !known.contains(name)) {
            return Err(format!("no axis `{name}`; there are rank, {}", known.join(", ")));
        }
        let bracketed = |value: &str| {
            if value.contains(',') {
                format!("({})", value.trim_matches(['(', ')']))
            } else {
                value.into()
            }
        };
        let command = |names: [&str; 4]| {
            let given =
                names.iter().filter_map(|name| axes.iter().find(|(known, _)| known == name));
            let words: Vec<String> =
                given.map(|(name, value)| format!("{name} {}", bracketed(value))).collect();
            (!words.is_empty()).then(|| console(&format!("cuda {}", words.join(" "))))
        };
        Ok([LOGICAL, PHYSICAL].into_iter().filter_map(command).collect())
    }

    fn stopped_at(&self, stop: &Value) -> Fields {
        let Some(focus) = stop.get("CudaFocus") else { return Fields::new() };
        let numbers = PHYSICAL
            .into_iter()
            .fold(Fields::new(), |axes, name| axes.with_known(name, focus.text(name)));
        numbers
            .with_known("block", focus.text("blockIdx"))
            .with_known("thread", focus.text("threadIdx"))
    }
}
