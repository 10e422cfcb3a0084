//! What kubectl says of pods: `describe pod`, and the rows of `get pods` and `get events`.

use wavetrap_model::{
    Action, Ending, Event, Facts, HOST, Kind, Note, ProcessId, RankSet, Signal, Stop, Witness, note,
};

use super::Status;
use crate::{Grammar, Line, pattern, text_of};

/// A description has no end of its own, so it is left after so many lines.
const LONGEST: u64 = 2000;

#[derive(Default)]
pub struct Kubernetes {
    pod: Option<Pod>,
}

#[derive(Default)]
struct Pod {
    name: String,
    first_line: u64,
    /// Other programs print a `Name:` too, but no `Namespace:` after it.
    is_confirmed: bool,
    node: Option<String>,
    /// The last heading that is not indented, and the last of the container's.
    sections: [String; 2],
    state: State,
    containers: Vec<Container>,
}

#[derive(Default)]
struct Container {
    name: String,
    state: State,
    last_state: State,
    memory: Option<String>,
    rank: Option<u32>,
    /// It starts several ranks, and its `RANK` counts nodes.
    has_launcher: bool,
}

#[derive(Default)]
struct State {
    name: String,
    /// With an event at its line.
    reason: Option<(String, Event)>,
    message: Option<String>,
    status: Option<u32>,
}

pub fn launcher_in(command: &str) -> Option<&str> {
    let launcher = pattern!(r"torchrun|torch\.distributed|deepspeed|accelerate|mpirun|mpiexec");
    launcher.find(command).map(|found| found.as_str())
}

impl Grammar for Kubernetes {
    fn triggers(&self) -> Vec<&'static str> {
        vec!["Name:  ", "Name:\t", " OOMKilled ", " Evicted ", " Preempted "]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        if let Some(found) = pattern!(r"^Name:\s+([a-z0-9][a-z0-9.-]*)$").captures(line.text) {
            self.finish(facts);
            let name = found[1].to_owned();
            self.pod = Some(Pod { name, first_line: line.number, ..Pod::default() });
        } else if let Some(event) = row(line) {
            facts.add(event);
        } else if let Some(pod) = &mut self.pod {
            pod.read(line);
            if line.number > pod.first_line + if pod.is_confirmed { LONGEST } else { 2 } {
                self.finish(facts);
            }
        }
    }

    fn is_reading(&self) -> bool {
        self.pod.is_some()
    }

    fn finish(&mut self, facts: &mut Facts) {
        let Some(pod) = self.pod.take().filter(|pod| pod.is_confirmed) else { return };
        facts.pod_nodes.extend(pod.node.clone().map(|node| (pod.name.clone(), node)));
        pod.events().into_iter().for_each(|event| facts.add(event));
    }
}

fn row(line: &Line<'_>) -> Option<Event> {
    let of_pods = pattern!(
        r"(?:^| )(?<pod>[a-z0-9][a-z0-9.-]*) +[0-9]+/[0-9]+ +(?<reason>OOMKilled|Evicted) +[0-9]"
    );
    let of_events =
        pattern!(r"(?:Warning|Normal) +(?<reason>Evicted|Preempted) +[Pp]od/(?<pod>\S+) +(.*)");
    let found = of_pods.captures(line.text).or_else(|| of_events.captures(line.text))?;
    let mut state = State { message: text_of(&found, 3).map(str::to_owned), ..State::default() };
    state.read("Reason", &found["reason"], line);
    state.event(&found["pod"], None)
}

impl Pod {
    fn read(&mut self, line: &Line<'_>) {
        let text = line.text.trim_start();
        let (key, value) = text.split_once(':').map_or(("", text), |(key, it)| (key, it.trim()));
        let is_container = self.sections[0].ends_with("Containers");
        match (line.text.len() - text.len(), self.containers.last_mut()) {
            _ if text.is_empty() => {}
            (0, _) => {
                key.clone_into(&mut self.sections[0]);
                self.is_confirmed |= key == "Namespace";
                if key == "Node" && value != "<none>" {
                    self.node =
                        value.split('/').next().filter(|it| !it.is_empty()).map(str::to_owned);
                }
                self.state.read(key, value, line);
            }
            (2, _) if is_container => {
                self.containers.push(Container { name: key.to_owned(), ..Container::default() });
            }
            (indent, Some(container)) if is_container => {
                if indent == 4 {
                    key.clone_into(&mut self.sections[1]);
                }
                container.read(&self.sections[1], key, value, line);
            }
            _ => {}
        }
    }

    /// Where the whole pod was stopped, its containers' ends follow from that.
    fn events(&self) -> Vec<Event> {
        if let Some(event) =
            self.state.event(&self.name, self.containers.iter().find_map(Container::rank))
        {
            return vec![event];
        }
        self.containers.iter().filter_map(|container| container.event(&self.name)).collect()
    }
}

impl Container {
    fn read(&mut self, section: &str, key: &str, value: &str, line: &Line<'_>) {
        match (section, key) {
            ("State", _) => self.state.read(key, value, line),
            ("Last State", _) => self.last_state.read(key, value, line),
            ("Limits", "memory") => self.memory = Some(value.to_owned()),
            ("Command" | "Args", _) => self.has_launcher |= launcher_in(line.text).is_some(),
            ("Environment", "PET_NPROC_PER_NODE") => self.has_launcher |= value != "1",
            ("Environment", "RANK") => self.rank = value.parse().ok(),
            _ => {}
        }
    }

    fn rank(&self) -> Option<u32> {
        self.rank.filter(|rank| !self.has_launcher && *rank <= RankSet::MAX_RANK)
    }

    fn event(&self, pod: &str) -> Option<Event> {
        let last =
            || self.last_state.event(pod, self.rank()).filter(|_| self.state.status != Some(0));
        let mut event = self.state.event(pod, self.rank()).or_else(last)?;
        event.details.set("container", self.name.clone());
        if let (Kind::OutOfMemory, Some(limit)) = (event.kind, &self.memory) {
            event.details.set("memory_limit", limit.clone());
            event.note(note!(
                "kubernetes.limit",
                "The memory limit of its container {container} is {limit}.",
                container = quote(&self.name),
                limit = quote(limit),
            ));
        }
        if self.state.name == "Running" {
            event.note("The container has been started again since.");
        }
        if self.state.name != "Terminated" && event.witness == Witness::Exit {
            event.next_steps.push(note!(
                "kubernetes.previous",
                "add the log of the container that failed: kubectl logs --previous {pod}",
                pod = host(pod),
            ));
        }
        Some(event)
    }
}

impl State {
    fn read(&mut self, key: &str, value: &str, line: &Line<'_>) {
        match key {
            "State" | "Last State" => value.clone_into(&mut self.name),
            "Reason" => {
                self.reason =
                    Some((value.to_owned(), line.event(Kind::Error, Witness::Fault, None)));
            }
            "Message" if self.message.is_none() => self.message = Some(value.to_owned()),
            "Exit Code" => self.status = value.parse().ok(),
            _ => {}
        }
    }

    fn event(&self, pod: &str, rank: Option<u32>) -> Option<Event> {
        let (reason, at) = self.reason.as_ref().filter(|_| self.status != Some(0))?;
        let process = ProcessId { rank, host: Some(pod.to_owned()), ..ProcessId::default() };
        let words = self.message.clone().filter(|message| !message.is_empty());
        let mut event = Event { process, words, detail: Some(reason.clone()), ..at.clone() };
        event.details.set("pod", pod.to_owned());
        let said = |words| self.message.as_deref().is_some_and(|it| it.contains(words));
        let stopped = |kind, stop| (kind, Some(Ending::Stopped(stop)));
        let taken = stopped(Kind::Killed, Stop::Preempted);
        let (deed, (kind, ending), action) = match &**reason {
            "OOMKilled" => {
                (event.vendor, event.signal) = (Some(HOST), Some(Signal::KILL));
                let deed = "was OOMKilled: it ran out of host memory";
                (deed, stopped(Kind::OutOfMemory, Stop::MemoryLimit), Action::MoreMemory)
            }
            "Evicted" if said("resource: memory") => ("was evicted", taken, Action::MoreMemory),
            // It filled its own disk, and would do so again.
            "Evicted" if said("exceed") => ("was evicted", taken, Action::FixSetup),
            "Evicted" => ("was evicted", taken, Action::Retry),
            "Preempted" | "Preempting" => ("was pre-empted", taken, Action::Retry),
            "Shutdown" | "NodeShutdown" | "Terminated" => ("was stopped", taken, Action::Retry),
            "NodeLost" => {
                ("lost its node", stopped(Kind::NodeFailure, Stop::NodeFailure), Action::Retry)
            }
            "DeadlineExceeded" => (
                "reached its time limit",
                stopped(Kind::TimeLimit, Stop::TimeLimit),
                Action::MoreTime,
            ),
            "UnexpectedAdmissionError" => {
                ("was refused by its node", (Kind::Error, None), Action::Retry)
            }
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" => {
                ("could not pull its image", (Kind::Error, None), Action::FixSetup)
            }
            "StartError"
            | "ContainerCannotRun"
            | "CreateContainerError"
            | "RunContainerError"
            | "CreateContainerConfigError" => {
                ("could not start", (Kind::Error, None), Action::FixSetup)
            }
            "Error" => {
                event.detail = None;
                Status::Code(self.status?).tell(&mut event);
                return Some(event);
            }
            _ => return None,
        };
        (event.kind, event.ending, event.action) = (kind, ending, Some(action));
        event.headline = Some(headline(pod, rank, deed));
        Some(event)
    }
}

fn headline(pod: &str, rank: Option<u32>, deed: &str) -> Note {
    let rank = rank.map_or(String::new(), |rank| format!(" (rank {rank})"));
    note!(
        "kubernetes.pod",
        "pod {pod}{rank} {deed}",
        pod = host(pod),
        rank = own(rank),
        deed = own(deed)
    )
}
