//! The output of `--xml`. Each record is turned into the text that the tool prints for it.
//!
//! The tool writes no attributes, and a file is cut wherever the program died, so this follows
//! the tags line by line and needs no whole document.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event as Token;
use wavetrap_logs::sanitizers::unchecked;
use wavetrap_logs::{Grammar, Line, MOST_FRAMES, hex};
use wavetrap_model::{Event, Facts, Kind, Witness, base_name, note};

use super::TOOL;
use super::record::Record;
use crate::VENDOR;

const ROOT: &str = "ComputeSanitizerOutput";
const DEEPEST: usize = 16;
const LONGEST_TEXT: usize = 1 << 16;
/// In one record.
const MOST_ELEMENTS: usize = 16 * MOST_FRAMES;

#[derive(Default)]
pub struct Xml {
    /// The elements that are open, from the root.
    open: Vec<Element>,
    elements: usize,
    /// The line on which the open record starts.
    start: u64,
    /// A remark, placed at the root.
    remark: Option<Event>,
    records: u64,
    unread: u64,
    /// Suppressions are kept in the same format. The tool writes no comments and no patterns.
    has_comment: bool,
    has_pattern: bool,
    suppressions: u64,
}

#[derive(Default)]
struct Element {
    name: String,
    text: String,
    children: Vec<Element>,
}

impl Grammar for Xml {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["<ComputeSanitizerOutput"]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let mut reader = Reader::from_str(line.text);
        let config = reader.config_mut();
        (config.allow_unmatched_ends, config.allow_dangling_amp) = (true, true);
        (config.check_end_names, config.expand_empty_elements) = (false, true);
        self.has_comment |= line.text.contains("<!--");
        while let Some(token) = reader.read_event().ok().filter(|it| *it != Token::Eof) {
            match token {
                Token::Start(tag) => self.start(tag.name().as_ref(), line),
                Token::End(tag)
                    if self.open.last().is_some_and(|it| it.name == tag.name().as_ref()) =>
                {
                    self.close(true, facts);
                }
                Token::Text(text) => self.add_text(&text),
                Token::GeneralRef(name) => {
                    self.add_text(&unescape(&format!("&{};", &*name)).unwrap_or_default());
                }
                _ => {}
            }
        }
    }

    fn is_reading(&self) -> bool {
        !self.open.is_empty()
    }

    fn finish(&mut self, facts: &mut Facts) {
        let is_cut = !self.open.is_empty();
        while !self.open.is_empty() {
            self.close(false, facts);
        }
        let Some(mut remark) = self.remark.take() else { return };
        let path = remark.evidence[0].path.clone();
        let why = match (is_cut, self.unread) {
            (true, _) => "its XML is cut short, so errors may be missing",
            (false, 1..) => "its XML has records of an unknown form",
            _ if self.suppressions > 0 => {
                remark.message = Some(format!(
                    "records in {} are taken for suppressions of {TOOL}, by their comments or patterns",
                    base_name(&path)
                ));
                return facts.add(remark);
            }
            _ if self.records == 0 => {
                remark.message = Some(format!("the XML of {TOOL} holds no errors"));
                return facts.add(remark);
            }
            _ => return,
        };
        let fix = note!(
            "nvidia.add-sanitizer-text",
            "give the text that {tool} printed too",
            tool = own(TOOL)
        );
        facts.add(unchecked(&self.place(&remark), VENDOR, TOOL, why, fix));
    }
}

impl Xml {
    fn start(&mut self, name: &str, line: &Line<'_>) {
        if self.open.is_empty() {
            if name != ROOT {
                return;
            }
            self.remark = Some(line.event(Kind::Notice, Witness::Remark, Some(VENDOR)));
        }
        if self.open.len() == 1 {
            (self.start, self.elements) = (line.number, 0);
        }
        if self.open.len() < DEEPEST {
            self.open.push(Element { name: name.to_owned(), ..Element::default() });
        }
    }

    fn add_text(&mut self, text: &str) {
        let is_leaf = |it: &&mut Element| it.children.is_empty() && it.text.len() < LONGEST_TEXT;
        if let Some(element) = self.open.last_mut().filter(is_leaf) {
            element.text.push_str(text);
            self.has_pattern |= text.contains(".*");
        }
    }

    fn close(&mut self, is_whole: bool, facts: &mut Facts) {
        let Some(element) = self.open.pop() else { return };
        self.elements += 1;
        match &mut self.open[..] {
            // Records of this kind only explain the failed call that comes next.
            [_] if element.value(&["kind"]) == Some("Sanitizer") => {}
            [_] if element.name == "record"
                && (self.has_pattern || self.has_comment && !element.is_of_a_run()) =>
            {
                self.suppressions += 1;
            }
            [_] if element.name == "record" => {
                self.unread += u64::from(self.report(&element, is_whole, facts).is_none());
            }
            [_, .., parent] if self.elements < MOST_ELEMENTS => parent.children.push(element),
            _ => {}
        }
    }

    /// The start of the last record.
    fn place<'a>(&self, root: &'a Event) -> Line<'a> {
        let (speaker, path) = (&root.process, &root.evidence[0].path);
        Line::plain("", speaker, path, self.start.max(1))
    }

    fn report(&mut self, element: &Element, is_whole: bool, facts: &mut Facts) -> Option<()> {
        let lines = text_of(element)?;
        let mut record = Record::open(&self.place(self.remark.as_ref()?), &lines[0]);
        for text in &lines[1..] {
            record.extend(text, true);
        }
        record.confirm();
        self.records += u64::from(record.finish(is_whole, facts));
        Some(())
    }
}

impl Element {
    fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    fn value(&self, path: &[&str]) -> Option<&str> {
        let element = path.iter().try_fold(self, |element, name| element.child(name))?;
        Some(element.text.trim()).filter(|text| !text.is_empty())
    }

    /// Whether it says what only one run could: a thread, a PC or an address.
    fn is_of_a_run(&self) -> bool {
        ["who", "pc", "address"].contains(&&*self.name)
            || self.children.iter().any(Self::is_of_a_run)
    }

    fn triple(&self, name: &str) -> Option<String> {
        let [x, y, z] = ["x", "y", "z"].map(|axis| self.value(&["who", name, axis]));
        Some(format!("({},{},{})", x?, y?, z?))
    }

    fn source(&self) -> String {
        let source = self.value(&["path"]).zip(self.value(&["line"]));
        source.map_or(String::new(), |(path, line)| format!(" in {path}:{line}"))
    }

    fn offset(&self) -> Option<u64> {
        self.value(&["pc"]).filter(|pc| pc.starts_with("0x")).and_then(hex)
    }

    fn device_place(&self) -> String {
        let offset = self.offset().map_or(String::new(), |offset| format!("+{offset:#x}"));
        format!("{}{offset}{}", self.value(&["func"]).unwrap_or_default(), self.source())
    }

    fn host_place(&self) -> String {
        let module = self.value(&["module"]).map_or(String::new(), |it| format!(" in {it}"));
        let (function, offset) = (self.value(&["func"]).unwrap_or_default(), self.offset());
        format!("{function}{} [{:#x}]{module}", self.source(), offset.unwrap_or(0))
    }

    /// One side of a race.
    fn access(&self) -> Option<String> {
        let place = self.child("where")?.device_place();
        Some(format!("{} access at {place}", self.value(&["direction"])?))
    }
}

/// A heading, and the lines under it.
fn text_of(record: &Element) -> Option<Vec<String>> {
    let what = record.child("what")?;
    let call = what.value(&["api"]).zip(what.value(&["error"]));
    let heading = if let Some((call, error)) = call {
        let code = what.value(&["result"]).unwrap_or("0");
        let words =
            what.value(&["message"]).map_or(String::new(), |it| format!(" due to \"{it}\""));
        format!("Program hit {error} (error {code}){words} on CUDA API call to {call}.")
    } else if let Some(first) = what.child("source").and_then(Element::access) {
        format!("Race reported between {first}")
    } else {
        what.value(&["text"])?.to_owned()
    };
    let mut lines = vec![heading];
    lines.extend(what.all("destination").filter_map(Element::access).map(|it| format!("and {it}")));
    lines.extend(record.child("where").map(|place| format!("at {}", place.device_place())));
    let threads = record.triple("threadIdx").zip(record.triple("blockIdx"));
    lines.extend(threads.map(|(thread, block)| format!("by thread {thread} in block {block}")));
    if let Some(address) = what.value(&["address"]) {
        let reason = what.value(&["error"]).map_or(String::new(), |it| format!(" is {it}"));
        lines.push(format!("Address {address}{reason}"));
    }
    let frames = |stack| record.child(stack).into_iter().flat_map(|stack| stack.all("frame"));
    lines.extend(frames("deviceStack").map(|it| format!("Device Frame: {}", it.device_place())));
    lines.extend(frames("hostStack").map(|it| format!("Host Frame: {}", it.host_place())));
    Some(lines)
}
