//! `kubectl get pod -o json`, as the lines that `kubectl describe pod` has for the same facts.

use std::io;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::record::Record;
use super::{Located, each_value, string};

/// Or a list of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod<'a> {
    kind: Option<String>,
    metadata: Value,
    spec: Value,
    #[serde(borrow)]
    status: Status<'a>,
    items: Vec<Pod<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status<'a> {
    #[serde(borrow)]
    reason: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    init_container_statuses: Vec<Container<'a>>,
    container_statuses: Vec<Container<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container<'a> {
    name: String,
    #[serde(borrow)]
    state: State<'a>,
    last_state: State<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State<'a> {
    #[serde(borrow)]
    running: Option<Details<'a>>,
    waiting: Option<Details<'a>>,
    terminated: Option<Details<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details<'a> {
    #[serde(borrow)]
    reason: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    exit_code: Option<&'a RawValue>,
}

pub fn described<'a>(text: &'a str, records: &mut Vec<Located<'a>>) -> io::Result<()> {
    each_value(text, |pod: Pod<'a>| {
        let mut lines = Lines { place: text, records };
        std::iter::once(&pod).chain(&pod.items).for_each(|pod| lines.pod(pod));
        Ok(())
    })
}

struct Lines<'a, 'r> {
    /// Of the last value whose place is known.
    place: &'a str,
    records: &'r mut Vec<Located<'a>>,
}

impl<'a> Lines<'a, '_> {
    fn pod(&mut self, Pod { kind, metadata, spec, status, .. }: &Pod<'a>) {
        if metadata["name"].is_null() || kind.as_ref().is_some_and(|kind| kind != "Pod") {
            return;
        }
        self.line("Name", metadata["name"].as_str());
        self.line("Namespace", metadata["namespace"].as_str().or(Some("")));
        self.line("Node", spec["nodeName"].as_str());
        self.cited("Reason", status.reason);
        self.cited("Message", status.message);
        self.line("Containers", Some(""));
        for container in status.init_container_statuses.iter().chain(&status.container_statuses) {
            self.line(&format!("  {}", container.name), Some(""));
            self.state("    State", &container.state);
            self.state("    Last State", &container.last_state);
            let mut specs = spec["containers"].as_array().into_iter().flatten();
            if let Some(spec) = specs.find(|it| it["name"] == *container.name) {
                self.container(spec);
            }
        }
    }

    fn container(&mut self, spec: &Value) {
        let list = |name: &str| spec[name].as_array().into_iter().flatten();
        // A command may hold secrets, so only the name of its launcher is kept.
        let mut words = list("command").chain(list("args")).filter_map(Value::as_str);
        let launcher = words.find_map(crate::launchers::kubernetes::launcher_in);
        self.line("    Command", launcher);
        self.line("    Limits", Some(""));
        self.line("      memory", spec["resources"]["limits"]["memory"].as_str());
        self.line("    Environment", Some(""));
        for name in ["RANK", "PET_NPROC_PER_NODE"] {
            let variable = list("env").find(|it| it["name"] == name);
            self.line(&format!("      {name}"), variable.and_then(|it| it["value"].as_str()));
        }
    }

    fn state(&mut self, key: &str, State { running, waiting, terminated }: &State<'a>) {
        for (name, details) in
            [("Running", running), ("Waiting", waiting), ("Terminated", terminated)]
        {
            let Some(details) = details else { continue };
            self.line(key, Some(name));
            self.cited("      Reason", details.reason);
            self.cited("      Message", details.message);
            self.cited("      Exit Code", details.exit_code);
        }
    }

    fn cited(&mut self, key: &str, value: Option<&'a RawValue>) {
        self.place = value.map_or(self.place, RawValue::get);
        self.line(key, value.map(string).as_deref());
    }

    fn line(&mut self, key: &str, value: Option<&str>) {
        let text = value.map(|value| format!("{key}:  {}", value.replace('\n', " ")));
        self.records.extend(text.map(|text| (self.place, Record { text, ..Record::default() })));
    }
}
