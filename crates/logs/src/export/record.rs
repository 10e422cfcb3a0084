//! A message as a log service or a container runtime keeps it, and the forms that have one on each
//! line.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use serde_json::Value;

use crate::pattern;

#[derive(Debug, Default)]
pub struct Record {
    pub time: Option<Timestamp>,
    pub writer: Writer,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    #[default]
    Unknown,
    Host(String),
    /// A service's name for one container or machine. It serves only to keep writers apart.
    Stream(String),
    /// As `journalctl` prints it: `node1 python[7]`.
    Unit(String),
}

impl Writer {
    pub fn of_stream(name: &str) -> Self {
        Self::Stream(name.rsplit(['/', ']']).next().unwrap_or(name).to_owned())
    }

    /// By Loki's labels, or the fields that a collector adds in Kubernetes.
    pub fn of_labels(labels: &Value) -> Self {
        let label = |names: &[&str]| names.iter().find_map(|name| labels[name].as_str());
        let host = label(&["pod", "pod_name", "k8s_pod_name", "host", "hostname", "host_name"]);
        let stream = || label(&["instance", "container", "container_name"]).map(Self::of_stream);
        host.map(|host| Self::Host(host.to_owned())).or_else(stream).unwrap_or_default()
    }
}

impl Record {
    /// A service often holds the records of a container runtime, as they were.
    pub fn new(time: Option<Timestamp>, writer: Writer, text: String) -> Self {
        match text.starts_with("{\"").then(|| Form::Docker.read(&text)).flatten() {
            Some(inner) if inner.writer == Writer::Unknown => Self { time, writer, ..inner },
            Some(inner) => Self { time, ..inner },
            None => Self { time, writer, text },
        }
    }

    /// Its time and writer, as prefixes that a plain log could have.
    pub fn prefix(&self, names_streams: bool) -> String {
        let stamp = |zone| {
            self.time.map_or(String::new(), |time| format!("{}{zone} ", time.strftime("%FT%T")))
        };
        let pod =
            |name: &str| format!("{}[pod/{}/] ", stamp("Z"), name.replace([']', '/', '\n'], ""));
        match &self.writer {
            Writer::Unit(unit) if self.time.is_some() => format!("{}{unit}: ", stamp("+00:00")),
            Writer::Host(name) => pod(name),
            Writer::Stream(name) if names_streams => pod(name),
            _ => stamp("Z"),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.strip_suffix('\n').unwrap_or(&self.text).split('\n')
    }
}

pub fn has_several_streams<'a>(records: impl Iterator<Item = &'a Record>) -> bool {
    records.map(|record| &record.writer).collect::<BTreeSet<_>>().len() > 1
}

/// Services that are asked for the latest messages give the newest first.
pub fn is_newest_first<'a>(records: impl Iterator<Item = &'a Record>) -> bool {
    let times: Vec<Timestamp> = records.filter_map(|record| record.time).collect();
    times.windows(2).map(|pair| i64::from(pair[0].cmp(&pair[1]) as i8)).sum::<i64>() > 0
}

/// In ISO form, taken as UTC if it has no zone; or counted from 1970, in a unit that its size shows.
pub fn time(text: &str) -> Option<Timestamp> {
    if let Ok(count) = text.parse::<u64>() {
        let digits_short = 19_u32.checked_sub(count.checked_ilog10()? + 1)?;
        let nanoseconds = i128::from(count) * 10_i128.pow(digits_short / 3 * 3);
        return Timestamp::from_nanosecond(nanoseconds).ok();
    }
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

pub fn time_of(value: &Value) -> Option<Timestamp> {
    time(&value.as_str().map_or_else(|| Cow::Owned(value.to_string()), Cow::Borrowed))
}

/// An entry of the journal, whose fields `field` gives.
pub fn of_journal<'a>(field: impl Fn(&str) -> Option<&'a str>, text: String) -> Option<Record> {
    let word = |text: &str| {
        text.replace(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it), "_")
    };
    let name = word(field("SYSLOG_IDENTIFIER").or(field("_COMM")).unwrap_or("unknown"));
    let unit = match &*name {
        "kernel" => name,
        _ => format!("{name}[{}]", field("_PID").and_then(|it| it.parse().ok()).unwrap_or(0_u32)),
    };
    let writer = field("_HOSTNAME").map(|host| Writer::Unit(format!("{} {unit}", word(host))));
    Some(Record::new(time(field("__REALTIME_TIMESTAMP")?), writer.unwrap_or_default(), text))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Docker's log driver, or a collector that reorders its fields.
    Docker,
    /// `journalctl -o json`.
    Journal,
    /// `logcli query -o jsonl`.
    LokiJson,
    /// `logcli query`.
    Loki,
    /// CloudWatch's events, one on each line.
    CloudWatch,
    /// `aws logs tail`.
    CloudWatchTail,
    /// `aws logs get-log-events --output text`.
    CloudWatchText,
}

#[derive(Deserialize)]
struct Docker {
    log: String,
    #[serde(default)]
    kubernetes: Value,
}

impl Form {
    /// The first line may have been cut by `tail -c`, or be a fence.
    pub fn detect(head: &str) -> Option<Self> {
        let head = head.trim_start_matches('\u{feff}').trim_start();
        if head.starts_with(r#"{"log":"#) {
            return Some(Self::Docker);
        }
        let first = || head.lines().take(2);
        let is_docker =
            first().any(|it| it.contains(r#""stream":"#) && Self::Docker.read(it).is_some());
        let forms =
            [Self::Journal, Self::LokiJson, Self::Loki, Self::CloudWatch, Self::CloudWatchText];
        let form = || forms.into_iter().find(|form| first().any(|line| form.read(line).is_some()));
        is_docker.then_some(Self::Docker).or_else(form).or_else(|| {
            // A program's own stamps look alike, but what follows them varies.
            let lines = head.lines().take(200);
            let records: Vec<_> =
                lines.clone().filter_map(|it| Self::CloudWatchTail.read(it)).collect();
            let streams: BTreeSet<_> = records.iter().map(|record| &record.writer).collect();
            (2 * records.len() > lines.count() && 2 * streams.len() <= records.len())
                .then_some(Self::CloudWatchTail)
        })
    }

    pub fn read(self, line: &str) -> Option<Record> {
        let json = |key: &str| {
            let may_fit = line.starts_with('{') && line.contains(key);
            may_fit.then(|| serde_json::from_str::<Value>(line).ok())?
        };
        match self {
            // Every file in a folder is tried, and captures cost an allocation.
            Self::Loki | Self::CloudWatchTail if line.as_bytes().get(4) != Some(&b'-') => None,
            Self::CloudWatchText if !line.starts_with("EVENTS") => None,
            Self::Docker => {
                let Docker { log, kubernetes } = serde_json::from_str(line).ok()?;
                Some(Record { time: None, writer: Writer::of_labels(&kubernetes), text: log })
            }
            Self::Journal => {
                let entry = json("MESSAGE")?;
                // A message with colour codes is a list of bytes.
                let bytes = || Vec::<u8>::deserialize(&entry["MESSAGE"]).unwrap_or_default();
                let text = entry["MESSAGE"].as_str().map(str::to_owned);
                let text = text.unwrap_or_else(|| String::from_utf8_lossy(&bytes()).into_owned());
                of_journal(|name| entry[name].as_str(), text)
            }
            Self::LokiJson => {
                let entry = json("timestamp")?;
                let (time, text) = (time_of(&entry["timestamp"])?, entry["line"].as_str()?);
                Some(Record::new(Some(time), Writer::of_labels(&entry["labels"]), text.to_owned()))
            }
            Self::Loki => {
                let form = pattern!(r#"^([0-9]{4}-[^ ]+) \{((?:\w+="[^"]*"(?:, )?)*)\}(?: |$)"#);
                let found = form.captures(line)?;
                let pairs = pattern!(r#"(\w+)="([^"]*)""#).captures_iter(&found[2]);
                let labels: Value = pairs.map(|it| (it[1].to_owned(), it[2].to_owned())).collect();
                let text = line[found[0].len()..].to_owned();
                Some(Record::new(Some(time(&found[1])?), Writer::of_labels(&labels), text))
            }
            Self::CloudWatch => {
                let event =
                    json("ingestionTime").filter(|event| event["ingestionTime"].is_number())?;
                let writer = event["logStreamName"].as_str().map(Writer::of_stream);
                let text = event["message"].as_str()?.to_owned();
                Some(Record::new(time_of(&event["timestamp"]), writer.unwrap_or_default(), text))
            }
            Self::CloudWatchTail => {
                let form = pattern!(
                    r"^([0-9]{4}-[0-9-]{5}T[0-9:]{8}(?:\.[0-9]{6})?\+00:00) ([0-9A-Za-z][^ :]*)(?: |$)"
                );
                let found = form.captures(line)?;
                let text = &line[found[0].len()..];
                let is_journal = pattern!(r"^(?:kernel|[^ \[]+\[[0-9]+\]):(?: |$)").is_match(text);
                let is_stream =
                    found[2].contains(|it: char| "/-".contains(it) || it.is_ascii_digit());
                (is_stream && !is_journal).then(|| {
                    Record::new(time(&found[1]), Writer::of_stream(&found[2]), text.to_owned())
                })
            }
            Self::CloudWatchText => {
                let found = pattern!(r"^EVENTS\t[0-9]{13}\t(.*)\t([0-9]{13})$").captures(line)?;
                Some(Record::new(time(&found[2]), Writer::Unknown, found[1].to_owned()))
            }
        }
    }
}
