//! ROCgdb, in which each wave is a thread.

use wavetrap_model::Fields;
use wavetrap_vendor::engine::{DeviceThreads, Engine, address, triple};
use wavetrap_vendor::mi::{Value, console};

const AXES: [&str; 5] = ["device", "wave", "block", "wave_in_block", "lane"];

pub struct Rocgdb;

/// `AMDGPU Wave agent:queue:dispatch:wave (x,y,z)/wave-in-group`, with `?` for what is unknown.
fn axes_of(target_id: &str) -> Option<Fields> {
    let (ids, place) = target_id.strip_prefix("AMDGPU Wave ")?.split_once(' ')?;
    let (block, in_block) = place.split(' ').next()?.split_once('/')?;
    let number = |text: Option<&str>| text?.parse::<u64>().ok();
    Some(
        Fields::new()
            // Its agents count from 1.
            .with_known(
                "device",
                number(ids.split(':').next()).and_then(|agent| agent.checked_sub(1)),
            )
            .with_known("wave", number(ids.rsplit(':').next()))
            .with_known("block", triple(block))
            .with_known("wave_in_block", number(Some(in_block))),
    )
}

impl Engine for Rocgdb {
    fn programs(&self) -> &'static [&'static str] {
        &["rocgdb", "/opt/rocm/bin/rocgdb"]
    }

    fn listing(&self, what: &str) -> Option<&'static str> {
        let listings =
            [("devices", "info agents"), ("kernels", "info dispatches"), ("units", "info threads")];
        listings.into_iter().find(|(known, _)| *known == what).map(|(_, command)| command)
    }

    fn device_threads(&self, answer: &Value) -> Vec<DeviceThreads> {
        let wave = |thread: &Value| {
            Some(DeviceThreads {
                axes: axes_of(thread.text("target-id")?)?,
                count: 1,
                pc: thread.get("frame").and_then(|frame| address(frame.text("addr")?)),
                select: format!("-thread-select {}", thread.text("id")?),
            })
        };
        answer.list("threads").filter_map(wave).collect()
    }

    fn focus(&self, axes: &[(&str, &str)], waves: &[DeviceThreads]) -> Result<Vec<String>, String> {
        if let Some((name, _)) = axes.iter().find(|(name, _)| !AXES.contains(name)) {
            return Err(format!("no axis `{name}`; there are rank, {}", AXES.join(", ")));
        }
        let (lanes, of_wave): (Vec<_>, Vec<_>) = axes.iter().partition(|(name, _)| *name == "lane");
        let meets = |wave: &&DeviceThreads| {
            of_wave.iter().all(|(name, wanted): &&(&str, &str)| {
                let padded = |text: &str| {
                    triple(text).map(|parts| [parts, vec![0; 2]].concat()[..3].to_vec())
                };
                wave.axes
                    .get(name)
                    .is_some_and(|value| padded(&value.to_string()) == padded(wanted))
            })
        };
        let wave = (!of_wave.is_empty())
            .then(|| waves.iter().find(meets).ok_or("no wave is there; `info units` lists them"));
        let select = wave.transpose()?.map(|wave| wave.select.clone());
        Ok(select
            .into_iter()
            .chain(lanes.iter().map(|(_, lane)| console(&format!("lane {lane}"))))
            .collect())
    }

    fn stopped_at(&self, stop: &Value) -> Fields {
        Fields::new()
            .with_known("lane", stop.text("lane-id"))
            .with_known("hit_lanes", stop.text("hit-lanes"))
    }
}
