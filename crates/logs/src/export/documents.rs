//! The answers of log services.

use std::io;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::record::{Form, Record, Writer, time, time_of};
use super::{Located, each_value, string};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer<'a> {
    /// CloudWatch's `get-log-events` and `filter-log-events`.
    #[serde(borrow)]
    events: Vec<Event<'a>>,
    /// Its `get-query-results`.
    results: Vec<Vec<Field<'a>>>,
    /// Loki's `query_range`.
    data: Streams<'a>,
}

/// Also a row that CloudWatch's console or Grafana saves.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(default, alias = "@timestamp")]
    timestamp: Value,
    #[serde(borrow, alias = "@message", alias = "line")]
    message: &'a RawValue,
    #[serde(rename = "logStreamName", alias = "@logStream")]
    stream: Option<String>,
    #[serde(default)]
    fields: Value,
}

#[derive(Deserialize)]
struct Field<'a> {
    field: String,
    #[serde(borrow)]
    value: &'a RawValue,
}

#[derive(Default, Deserialize)]
struct Streams<'a> {
    #[serde(borrow)]
    result: Vec<Stream<'a>>,
}

#[derive(Deserialize)]
struct Stream<'a> {
    stream: Value,
    /// A time and a line, which metadata may follow.
    #[serde(borrow)]
    values: Vec<Vec<&'a RawValue>>,
}

fn located<'a>(at: &str, writer: Writer, message: &'a RawValue) -> Located<'a> {
    (message.get(), Record::new(time(at), writer, string(message)))
}

fn of_event(event: Event<'_>) -> Located<'_> {
    let writer =
        event.stream.as_deref().map_or(Writer::of_labels(&event.fields), Writer::of_stream);
    (event.message.get(), Record::new(time_of(&event.timestamp), writer, string(event.message)))
}

pub fn service<'a>(text: &'a str, records: &mut Vec<Located<'a>>) -> io::Result<()> {
    if text.trim_start().starts_with('[') {
        return each_value(text, |rows: Vec<Event<'a>>| {
            records.extend(rows.into_iter().map(of_event));
            Ok(())
        });
    }
    each_value(text, |answer: Answer<'a>| {
        records.extend(answer.events.into_iter().map(of_event));
        for row in answer.results {
            let field = |name: &str| row.iter().find(|it| it.field == name).map(|it| it.value);
            let at = field("@timestamp").map(string).unwrap_or_default();
            let writer = field("@logStream").map(|name| Writer::of_stream(&string(name)));
            records
                .extend(field("@message").map(|it| located(&at, writer.unwrap_or_default(), it)));
        }
        for Stream { stream, values } in answer.data.result {
            let writer = Writer::of_labels(&stream);
            let entry = |entry: Vec<&'a RawValue>| {
                Some(located(&string(entry.first()?), writer.clone(), entry.get(1)?))
            };
            records.extend(values.into_iter().filter_map(entry));
        }
        Ok(())
    })
}

/// As CloudWatch's console saves events and the results of a query.
pub fn csv<'a>(text: &'a str, records: &mut Vec<Located<'a>>) -> io::Result<()> {
    let mut table = csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let header = table.headers()?.clone();
    for row in table.records() {
        let row = row?;
        let cell = |name| row.get(header.iter().position(|it| it.trim_start_matches('@') == name)?);
        let writer = cell("logStreamName").or(cell("logStream")).map(Writer::of_stream);
        let message = cell("message").unwrap_or_default().to_owned();
        let record =
            Record::new(cell("timestamp").and_then(time), writer.unwrap_or_default(), message);
        let start = row.position().and_then(|at| text.get(at.byte() as usize..));
        records.push((start.unwrap_or(text), record));
    }
    Ok(())
}

pub fn journal<'a>(text: &'a str, records: &mut Vec<Located<'a>>) -> io::Result<()> {
    each_value(text, |entry: &'a RawValue| {
        let entry = entry.get();
        let message = &entry[entry.find("\"MESSAGE\"").unwrap_or(0)..];
        records.extend(Form::Journal.read(entry).map(|record| (message, record)));
        Ok(())
    })
}
