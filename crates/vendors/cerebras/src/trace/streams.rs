//! The `simfab_traces` folder: which streams are this run's, and which of them hold a PE.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use wavetrap_binary::Bytes;
use wavetrap_model::{counted, thousands};

use super::records::{DISPATCH, Decoder, Names};
use super::{Record, Wanted};
use crate::Problem;
use crate::artifacts::{self, child, entries};
use crate::ctf::{self, Damage, Metadata};
use crate::fabric::{Fabric, Pe, Rect, describe};
use crate::simlog::Run;

const SUMMARY: &str = "global_simdata.json";
const MOST_STREAMS: u32 = 4096;
const LARGEST_METADATA: usize = 1 << 20;
const RUN_AGAIN: &str = "delete the folder and run again";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    xsize: u32,
    ysize: u32,
    trace_files: u32,
    ident: Option<String>,
    #[serde(default)]
    trace: Traced,
    #[serde(default)]
    stream_map: Vec<Placement>,
}

#[derive(Default, Deserialize)]
struct Traced {
    inst: Option<bool>,
    landing_wavelets: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    tile_id: u32,
    /// -1 for a tile that was not traced.
    stream_id: i32,
}

pub struct Streams {
    pub folder: PathBuf,
    summary: Option<Summary>,
    metadata: Result<Metadata, Problem>,
    /// The files that are there, with their numbers.
    files: Vec<(u32, PathBuf)>,
    other_run: Option<Problem>,
    unread_summary: Option<Problem>,
}

fn read_metadata(path: &Path, run: Option<&Run>) -> Result<Metadata, String> {
    let bytes = Bytes::open(path)
        .map_err(|error| format!("cannot be read: {error}; copy it with the streams"))?;
    let text = wavetrap_logs::decoded(&bytes[..bytes.len().min(LARGEST_METADATA)]);
    let metadata = Metadata::parse(&text)
        .map_err(|cause| format!("not the simulator's CTF metadata: {cause}; {RUN_AGAIN}"))?;
    // The simulator does not replace this file, and with fewer events the ids mean others.
    if run.is_some_and(|run| run.knows_switches)
        && metadata.event("switch_pos_trace_entry").is_none()
    {
        let date = metadata.date.map_or(String::new(), |date| format!(" (dated {date})"));
        return Err(format!(
            "stale: left from an older simulator{date}, it does not describe this run's events; \
             {RUN_AGAIN}"
        ));
    }
    Ok(metadata)
}

impl Streams {
    pub fn open(folder: PathBuf, run: Option<&Run>) -> Self {
        let path = child(&folder, SUMMARY);
        let summary = artifacts::read_json::<Summary>(&path);
        let unread_summary = summary.as_ref().err().map(|error| {
            let text = "so streams left from another run cannot be told apart; copy it with them";
            Problem::new(&path, format!("cannot be read: {error}, {text}"))
        });
        let numbered = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_prefix("stream")?;
            let number = name.trim_end_matches(".gz").trim_end_matches(".zst").parse().ok()?;
            path.is_file().then_some((number, path))
        };
        let path = child(&folder, "metadata");
        let mut streams = Self {
            summary: summary.ok(),
            metadata: read_metadata(&path, run).map_err(|text| Problem::new(&path, text)),
            files: entries(&folder).into_iter().filter_map(numbered).collect(),
            other_run: None,
            unread_summary,
            folder,
        };
        streams.other_run = run.and_then(|run| streams.mismatch(run)).map(|reason| {
            Problem::new(&streams.folder, format!("left from another run: {reason}; {RUN_AGAIN}"))
        });
        streams
    }

    fn key(&self) -> Option<&str> {
        self.summary.as_ref()?.ident.as_deref()
    }

    fn mismatch(&self, run: &Run) -> Option<String> {
        if self.key().zip(run.key.as_deref()).is_some_and(|(own, logged)| own != logged) {
            return Some("its ident is not the invocation key of the log's last run".into());
        }
        let (own, logged) = self.fabric().zip(run.fabric)?;
        (own != logged).then(|| format!("its fabric is {own}, not {logged}"))
    }

    /// Whether it is known to be that run's.
    pub fn is_of(&self, run: &Run) -> bool {
        self.key().is_some() && self.key() == run.key.as_deref()
    }

    pub fn is_of_other_run(&self) -> bool {
        self.other_run.is_some()
    }

    pub fn fabric(&self) -> Option<Fabric> {
        self.summary.as_ref().and_then(|summary| Fabric::new(summary.xsize, summary.ysize))
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let streams = self.files.iter().map(|(_, path)| path.clone());
        streams.chain([SUMMARY, "metadata"].map(|name| child(&self.folder, name)))
    }

    pub fn problems(&self) -> Vec<Problem> {
        if let Some(problem) = &self.other_run {
            return vec![problem.clone()];
        }
        let count = self.summary.as_ref().map_or(u32::MAX, |summary| summary.trace_files);
        let has_content = |path: &Path| path.metadata().is_ok_and(|file| file.len() > 0);
        let left = self.files.iter().filter(|(number, path)| *number >= count && has_content(path));
        let text = format!(
            "left from another run, since this one wrote {}; it is not read",
            counted(count.into(), "stream")
        );
        let left = left.map(|(_, path)| Problem::new(path, &text));
        self.metadata
            .as_ref()
            .err()
            .into_iter()
            .chain(&self.unread_summary)
            .cloned()
            .chain(left)
            .collect()
    }

    pub fn select(
        &self,
        fabric: Fabric,
        area: Rect,
        wanted: Wanted,
    ) -> Result<Selection<'_>, Problem> {
        if let Some(problem) = &self.other_run {
            return Err(problem.clone());
        }
        let (numbers, untraced) = self.numbers(fabric, area, wanted)?;
        let file = |number: &u32| self.files.iter().find(|(own, _)| own == number);
        let files: Vec<&Path> = numbers.iter().filter_map(|it| Some(&*file(it)?.1)).collect();
        let missing = numbers.iter().find(|number| file(number).is_none()).map(|number| {
            let what = if files.is_empty() { "the trace" } else { "part of the trace" };
            let text = format!("{what} is missing: this stream is not there; copy it from the run");
            Problem::new(&child(&self.folder, format!("stream{number}")), text)
        });
        if let (Some(problem), []) = (&missing, &files[..]) {
            return Err(problem.clone());
        }
        if files.iter().all(|path| path.metadata().is_ok_and(|file| file.len() == 0)) {
            let text = "the trace is missing: this stream is empty; let the simulator stop by \
                itself, so that it writes its trace out";
            return Err(Problem::new(files.first().unwrap_or(&&*self.folder), text));
        }
        let metadata = self.metadata.as_ref().map_err(Clone::clone)?;
        let decoder = Decoder::new(metadata, wanted).map_err(|cause| {
            let text = format!("{cause}, so it is stale or of an unknown SDK; {RUN_AGAIN}");
            Problem::new(&child(&self.folder, "metadata"), text)
        })?;
        let is_all = self.summary.as_ref().is_some_and(|it| it.trace_files as usize == files.len());

        Ok(Selection { folder: &self.folder, metadata, decoder, files, is_all, missing, untraced })
    }

    /// The streams that hold `area`, and those of its PEs that none holds.
    fn numbers(
        &self,
        fabric: Fabric,
        area: Rect,
        wanted: Wanted,
    ) -> Result<(BTreeSet<u32>, Vec<Pe>), Problem> {
        let Some(summary) = &self.summary else {
            return Ok((
                self.files.iter().map(|(number, _)| *number).chain([0]).collect(),
                Vec::new(),
            ));
        };
        let untraced = |what: &str| {
            let text = format!("the run did not trace {what}; turn that on in the simulator");
            Problem::new(&child(&self.folder, SUMMARY), text)
        };
        match (wanted, summary.trace.landing_wavelets, summary.trace.inst) {
            (Wanted::Wavelets, Some(false), _) => return Err(untraced("wavelets")),
            (Wanted::Dispatches | Wanted::Instructions, _, Some(false)) => {
                return Err(untraced("instructions"));
            }
            _ => {}
        }
        let (mut numbers, mut left_out) = (BTreeSet::new(), Vec::new());
        for Placement { tile_id, stream_id } in &summary.stream_map {
            let Some(pe) = fabric.pe((*tile_id).into()).filter(|pe| area.contains(*pe)) else {
                continue;
            };
            match u32::try_from(*stream_id) {
                Ok(number) => numbers.extend((number < summary.trace_files).then_some(number)),
                Err(_) => left_out.push(pe),
            }
        }
        if numbers.is_empty() && !left_out.is_empty() {
            return Err(untraced(&describe(left_out)));
        } else if numbers.is_empty() {
            numbers.extend(0..summary.trace_files.clamp(1, MOST_STREAMS));
        }
        left_out.sort_unstable();
        Ok((numbers, left_out))
    }
}

pub struct Selection<'a> {
    folder: &'a Path,
    metadata: &'a Metadata,
    decoder: Decoder<'a>,
    files: Vec<&'a Path>,
    /// These are all of the run's streams.
    is_all: bool,
    missing: Option<Problem>,
    pub untraced: Vec<Pe>,
}

impl Selection<'_> {
    /// `logged` is the number of dispatches that the log says were traced.
    pub fn read(
        &self,
        fabric: Fabric,
        area: Rect,
        logged: Option<u64>,
        visit: &mut dyn FnMut(Record),
    ) -> Vec<Problem> {
        let (mut problems, mut names) = (Vec::from_iter(self.missing.clone()), Names::default());
        let mut counts = vec![0_u64; self.metadata.events.len()];
        for path in &self.files {
            let event = |id: usize, _: &[u8], payload: &[u8]| {
                counts[id] += 1;
                if self.decoder.wants(id)
                    && let Some(record) =
                        self.decoder.decode((id, payload), (fabric, area), &mut names)
                {
                    visit(record);
                }
            };
            let file = artifacts::open(path);
            let texts = match file.and_then(|file| ctf::read_stream(self.metadata, file, event)) {
                Ok(damage) => sentences(&damage),
                Err(error) => vec![format!("cannot be read to its end: {error}; copy it again")],
            };
            problems.extend(texts.into_iter().map(|text| Problem::new(path, text)));
        }
        let count = |name| self.metadata.event(name).map_or(0, |(id, _)| counts[id]);
        // A stream that is cut between two packets looks whole.
        if let Some(logged) = logged.filter(|logged| count(DISPATCH) < *logged)
            && self.is_all
            && problems.is_empty()
        {
            let text = format!(
                "it holds {}, and the log counts {}, so it seems incomplete; copy it again",
                counted(count(DISPATCH), "instruction"),
                thousands(logged)
            );
            problems.push(Problem::new(self.folder, text));
        }
        if self.decoder.is_for_wavelets() && count("wavelet_entry") > 0 {
            let events = counted(count("wavelet_entry"), "wavelet_entry event");
            let text = format!("not shown, since their meaning is not public: {events}");
            problems.push(Problem::new(self.folder, text));
        }
        problems
    }
}

fn sentences(damage: &Damage) -> Vec<String> {
    let packets = counted(damage.abandoned_packets, "packet");
    let cut = damage.cut_at.map(|size| {
        format!(
            "cut short inside a packet, at byte {size}, so later events are missing; copy it \
             again, or let the simulator stop by itself"
        )
    });
    let lost = damage.lost_at.map(|offset| {
        format!("damaged: no CTF packet starts at byte {offset}, and the rest is not read; copy it again")
    });
    let discarded = (damage.discarded > 0).then(|| {
        let events = counted(damage.discarded, "event");
        format!("the simulator discarded {events}, so the trace has gaps; check for a full disk")
    });
    let abandoned = match damage.unknown_id {
        Some(id) => Some(format!(
            "event id {id} is not in the metadata, which is probably stale: the rest of {packets} \
             is lost, and what was read may be wrong; {RUN_AGAIN}"
        )),
        None => (damage.abandoned_packets > 0)
            .then(|| format!("damaged: the rest of {packets} is lost; copy it again")),
    };
    [cut, lost, discarded, abandoned].into_iter().flatten().collect()
}
