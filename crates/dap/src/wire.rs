//! The protocol's messages: a `Content-Length` header, an empty line, and JSON.

use std::io::{BufRead, Read, Write};

use emmy_dap_types::events::{
    ContinuedEventBody, Event, OutputEventBody, StoppedEventBody, ThreadEventBody,
};
use emmy_dap_types::types::{OutputEventCategory, StoppedEventReason, ThreadEventReason};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wavetrap_debugger::Result;
use wavetrap_report::printable;

const LONGEST_HEADER: u64 = 1 << 10;
const LARGEST_MESSAGE: u64 = 16 << 20;
const ADVICE: &str = "`wavetrap dap` is for an editor to start, and `wavetrap debug` is the prompt";

#[derive(Deserialize)]
pub struct Request {
    seq: i64,
    pub command: String,
    #[serde(default)]
    pub arguments: Value,
}

impl Request {
    /// An argument that the protocol demands.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T> {
        T::deserialize(&self.arguments[name])
            .map_err(|error| format!("`{name}` of `{}`: {error}", self.command).into())
    }

    pub fn get_or<'a, T: Deserialize<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        Ok(self.get::<Option<T>>(name)?.unwrap_or(default))
    }
}

/// `None` at the end of the input.
pub fn read(input: &mut impl BufRead) -> Result<Option<Request>> {
    let refuse = |why: &dyn std::fmt::Display| {
        format!("the input is not the Debug Adapter Protocol ({why}); {ADVICE}")
    };
    let mut length = None;
    let length = loop {
        let mut line = String::new();
        input.take(LONGEST_HEADER).read_line(&mut line).map_err(|error| refuse(&error))?;
        match (line.trim_end().split_once(':'), length) {
            (None, None) if line.is_empty() => return Ok(None),
            (None, Some(length)) if line.trim().is_empty() => break length,
            (None, None) if line.trim().is_empty() => {}
            (Some((name, value)), _) if name.eq_ignore_ascii_case("Content-Length") => {
                let number = value.trim().parse().ok().filter(|it| *it <= LARGEST_MESSAGE);
                length = Some(number.ok_or_else(|| refuse(&"a length is out of range"))?);
            }
            (Some((name, _)), _) if name.eq_ignore_ascii_case("Content-Type") => {}
            _ => return Err(refuse(&"a line is no header").into()),
        }
    };
    let mut body = Vec::new();
    input.take(length).read_to_end(&mut body).map_err(|error| refuse(&error))?;
    serde_json::from_slice(&body).map(Some).map_err(|error| refuse(&error).into())
}

/// One of the protocol's types, as it is sent.
pub fn body(body: impl Serialize) -> Value {
    serde_json::to_value(body).unwrap_or_default()
}

/// The body of a response that has nothing to say.
pub fn nothing() -> Value {
    Value::Object(serde_json::Map::new())
}

/// One of the protocol's types, with the fields that `emmy_dap_types` lacks.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Extended<T> {
    #[serde(flatten)]
    pub known: T,
    /// Of a breakpoint.
    pub reason: Option<&'static str>,
    /// Of an instruction.
    pub presentation_hint: Option<&'static str>,
}

pub fn stopped(thread: usize, reason: StoppedEventReason) -> StoppedEventBody {
    let (description, preserve_focus_hint, text, all_threads_stopped, hit_breakpoint_ids) =
        Default::default();
    StoppedEventBody {
        reason,
        thread_id: Some(thread as i64),
        description,
        preserve_focus_hint,
        text,
        all_threads_stopped,
        hit_breakpoint_ids,
    }
}

pub struct Editor {
    /// `None` once it takes no more.
    output: Option<Box<dyn Write>>,
    sent: i64,
    held: Vec<Event>,
    /// Whether it counts from 0 or from 1.
    pub first_line: u32,
    pub first_column: u32,
}

impl Editor {
    pub fn new(output: Box<dyn Write>) -> Self {
        Self { output: Some(output), sent: 0, held: Vec::new(), first_line: 1, first_column: 1 }
    }

    pub fn is_gone(&self) -> bool {
        self.output.is_none()
    }

    /// A line's number as the editor counts.
    pub fn line(&self, number: u32) -> u32 {
        number.saturating_sub(1 - self.first_line)
    }

    pub fn respond(&mut self, request: &Request, outcome: Result<Value>) {
        let mut response = json!({
            "type": "response",
            "request_seq": request.seq,
            "command": request.command,
            "success": outcome.is_ok(),
        });
        match outcome {
            Ok(body) => response["body"] = body,
            Err(error) => response["message"] = error.to_string().into(),
        }
        self.send(response);
        std::mem::take(&mut self.held).into_iter().for_each(|event| self.event(event));
    }

    /// `event` is an [`Event`], or has the form of one.
    pub fn event(&mut self, event: impl Serialize) {
        let mut message = body(event);
        message["type"] = "event".into();
        // Some clients take every event to have one.
        if message["body"].is_null() {
            message["body"] = nothing();
        }
        self.send(message);
    }

    pub fn event_after_response(&mut self, event: Event) {
        self.held.push(event);
    }

    pub fn thread(&mut self, thread: usize, reason: ThreadEventReason) {
        self.event(Event::Thread(ThreadEventBody { reason, thread_id: thread as i64 }));
    }

    pub fn all_continued(&mut self, thread: usize) {
        self.event(Event::Continued(ContinuedEventBody {
            thread_id: thread as i64,
            all_threads_continued: Some(true),
        }));
    }

    /// Adds a line to the debug console.
    pub fn print(&mut self, line: &str) {
        let category = Some(if is_programs(line) {
            OutputEventCategory::Stdout
        } else {
            OutputEventCategory::Console
        });
        self.event(Event::Output(OutputEventBody {
            category,
            output: format!("{line}\n"),
            ..Default::default()
        }));
    }

    fn send(&mut self, mut message: Value) {
        self.sent += 1;
        message["seq"] = self.sent.into();
        tidy(&mut message);
        let body = message.to_string();
        let framed = format!("Content-Length: {}\r\n\r\n{body}", body.len());
        self.output
            .take_if(|it| it.write_all(framed.as_bytes()).and_then(|()| it.flush()).is_err());
    }
}

/// The prompt puts `<$a{3}>: ` before what a rank prints.
pub fn is_programs(line: &str) -> bool {
    line.starts_with("<$")
}

/// The protocol has absent fields where we have nulls, and editors act on escape codes.
fn tidy(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(tidy);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_split_by_their_lengths_in_bytes() {
        let body = r#"{"seq":1,"type":"request","command":"é"}"#;
        let one = format!("content-length: {}\r\nContent-Type: x\r\n\r\n{body}", body.len());
        let two = one.repeat(2);
        let mut input = two.as_bytes();
        for expected in [Some("é"), Some("é"), None] {
            assert_eq!(read(&mut input).unwrap().map(|it| it.command).as_deref(), expected);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for mut input in [
            &b"help\n"[..],
            b"\xff\xfe\n",
            b"Content-Length: 99999999999999\r\n\r\n",
            b"Content-Length: 40\r\n\r\n{\"seq\":",
            b"Content-Length: 2\r\n\r\n[]",
            b"Content-Length: 2\r\n",
            &[b'x'; 1 << 16],
        ] {
            assert!(read(&mut input).is_err_and(|it| it.to_string().contains("wavetrap debug")));
        }
    }

    #[test]
    fn no_escape_code_or_null_is_sent() {
        let mut message = json!({"rows": [{"name": "a\x1b[2J\nb", "type": null}]});
        tidy(&mut message);
        assert_eq!(message, json!({"rows": [{"name": "a\u{fffd}[2J\nb"}]}));
    }
}
