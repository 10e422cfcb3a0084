//! The report for people. The answer comes first and fits one screen, whatever the job's size.

use wavetrap_model::{
    Action, Event, Fields, Finding, Frame, Group, HOST, Kind, Part, RankSet, RelatedStack, Report,
    Role, Witness, byte_size, counted, thousands,
};

use crate::{Style, Surroundings, printable, stack, tree_text};

const WIDTH: usize = 160;

pub fn text(report: &Report, style: Style, around: &dyn Surroundings) -> String {
    let mut page = Page { lines: Vec::new(), style, around };
    let (headline, rest) = headline(report);
    match headline {
        Some(finding) => page.finding(finding),
        None => page.lines.push(style.bold(all_clear(report))),
    }
    if let Some((_, which)) = &report.several_jobs {
        page.lines.insert(1, style.bold(&printable(&which.to_string())));
    }
    for (role, title) in
        [(Role::Cause, "other causes"), (Role::Consequence, "consequences"), (Role::Note, "notes")]
    {
        page.others(title, &rest.iter().filter(|finding| finding.role == role).collect::<Vec<_>>());
    }
    let is_failure = headline.is_some_and(|first| {
        first.event.kind != Kind::Hang
            && first.event.waits.is_empty()
            && !first.event.frames.is_empty()
    });
    let mut ranks = RankSet::new();
    report.groups.iter().for_each(|group| ranks |= &group.ranks);
    let is_lone_thread = matches!(&report.groups[..], [only] if only.count == 1);
    if !is_failure
        && !is_lone_thread
        && (ranks.len() > 1 || report.groups.iter().any(|group| group.is_main))
    {
        page.title("stacks");
        let rows = tree_text::rows(&report.groups, style, around);
        page.lines.extend(rows.into_iter().map(|row| format!("  {row}")));
    } else {
        page.groups(&report.groups, headline.is_some_and(|first| !first.event.frames.is_empty()));
    }
    page.footer(report, headline);
    page.lines.join("\n") + "\n"
}

/// The rules behind each finding's role, and the lines that they went by.
pub fn why(report: &Report, style: Style) -> String {
    let mut lines = vec![String::new(), style.bold("why")];
    for finding in report.findings.iter().take(style.most(12)) {
        lines.push(printable(&format!("  {}: {}", finding.role.name(), finding.summary)));
        lines.extend(finding.why.iter().map(|why| printable(&format!("    {}: {why}", why.id()))));
    }
    if report.findings.is_empty() {
        lines.push("  no line of the evidence tells of a failure".to_owned());
    }
    lines.join("\n") + "\n"
}

/// One line for scripts: `none`, or the action. The hosts that follow `exclude_node` come from a
/// log, so only plain names do.
pub fn decision(report: &Report) -> String {
    let Some(finding) = report.first_failure() else { return "none".to_owned() };
    let action = finding.event.action.unwrap_or_default();
    let is_plain = |host: &&str| {
        host.starts_with(|it: char| it.is_ascii_alphanumeric())
            && host.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    };
    let hosts = finding.hosts.iter().map(String::as_str).filter(is_plain);
    let hosts: Vec<&str> = hosts.filter(|_| action == Action::ExcludeNode).collect();
    format!("{} {}", action.name(), hosts.join(",")).trim_end().to_owned()
}

/// The finding that leads, if anything failed, and the others.
pub fn headline(report: &Report) -> (Option<&Finding>, &[Finding]) {
    match report.findings.split_first() {
        Some((first, rest)) if report.found_failure() || first.event.kind == Kind::Hang => {
            (Some(first), rest)
        }
        _ => (None, &report.findings),
    }
}

pub fn all_clear(report: &Report) -> &'static str {
    if report.findings.iter().any(Finding::is_accepted) {
        "no new failure found"
    } else if report.inputs.iter().all(|input| input.problems.is_empty()) {
        "no failure found"
    } else {
        "no failure found in what could be read"
    }
}

struct Page<'a> {
    lines: Vec<String>,
    style: Style,
    around: &'a dyn Surroundings,
}

impl Page<'_> {
    fn indented(&mut self, text: &str) {
        self.lines.push(format!("  {}", self.style.fit(text, 2 * WIDTH)));
    }

    fn title(&mut self, title: &str) {
        self.lines.extend([String::new(), self.style.bold(title)]);
    }

    fn more(&mut self, total: usize, shown: usize, noun: &str) {
        if total > shown {
            let rest = counted((total - shown) as u64, &format!("more {noun}"));
            self.lines.push(self.style.dim(&format!("  ... {rest}: see --full")));
        }
    }

    fn finding(&mut self, finding: &Finding) {
        let (event, style) = (&finding.event, self.style);
        let summary = printable(&finding.summary.to_string());
        let summary =
            if finding.role == Role::Cause { style.alarm(&summary) } else { style.bold(&summary) };
        self.lines.push(summary + &printable(&in_brackets(&whereabouts(finding))));
        let start = self.lines.len();
        if let Some(message) = words(finding) {
            message.lines().take(style.most(3)).for_each(|line| self.indented(line.trim()));
        }
        let rows = stack::rows(&event.frames, finding.source.as_ref(), style, self.around);
        // A lone name or address is in the summary, or in the line with the PC.
        let is_said = matches!(&event.frames[..], [only] if only.file.is_none() && only.function_offset.or(only.offset).is_none());
        self.lines.extend(rows.into_iter().filter(|_| !is_said).map(|row| format!("  {row}")));
        let arguments = arguments(event, style).map(|list| format!("arguments: {list}"));
        for line in [units(event), particulars(finding), arguments].into_iter().flatten() {
            self.indented(&line);
        }
        // A sanitizer's notes name its other places.
        let is_news =
            |it: &&RelatedStack| style.full || event.tally.is_none() || it.label == "launched_at";
        event.related.iter().filter(is_news).for_each(|related| self.related(related));
        event.notes.iter().take(style.most(5)).for_each(|note| self.indented(&note.to_string()));
        let doubt = crate::inferred::sentence(finding);
        self.lines.extend(doubt.map(|sentence| style.dim(&format!("  {sentence}"))));
        if self.lines.len() > start {
            self.lines.insert(start, String::new());
        }
    }

    fn related(&mut self, related: &RelatedStack) {
        let label = related.label.replace('_', " ");
        if self.style.full {
            self.indented(&format!("{label}:"));
            let rows = stack::rows(&related.frames, None, self.style, self.around);
            self.lines.extend(rows.into_iter().map(|row| format!("    {row}")));
        } else if let Some(frame) = self.telling(&related.frames) {
            let caveat = if related.label == "noticed_at" {
                " (where the host learned of it, not where it happened)"
            } else {
                ""
            };
            self.indented(&format!("{label} {}{caveat}", self.brief(frame)));
        }
    }

    /// The one frame to show for a stack.
    fn telling<'f>(&self, frames: &'f [Frame]) -> Option<&'f Frame> {
        let is_users = |frame: &&Frame| !self.around.is_runtime_frame(frame);
        frames
            .iter()
            .find(is_users)
            .or(frames.iter().find(|frame| frame.function.is_some()))
            .or(frames.first())
    }

    fn brief(&self, frame: &Frame) -> String {
        let function =
            frame.function.as_deref().map_or(String::new(), |name| self.style.fit(name, 48));
        let offset =
            frame.function_offset.filter(|_| frame.line.is_none() && frame.function.is_some());
        let offset = offset.map_or(String::new(), |offset| format!("+{offset:#x}"));
        format!("{function}{offset} {}", stack::place(frame, self.style)).trim().to_owned()
    }

    fn others(&mut self, title: &str, findings: &[&Finding]) {
        let Some(first) = findings.first() else { return };
        self.title(title);
        let most = self.style.most(if first.role == Role::Cause { 6 } else { 4 });
        for finding in findings.iter().take(most) {
            if self.style.full {
                self.finding(finding);
                self.lines.push(String::new());
                continue;
            }
            let is_plain = finding.role == Role::Consequence;
            let line = finding.source.as_ref().and_then(Frame::short_place);
            let line = line.filter(|place| !finding.summary.to_string().contains(place));
            let line = line.map_or(String::new(), |place| {
                if is_plain || finding.event.went_on {
                    format!("  ({place})")
                } else {
                    format!(" at {place}")
                }
            });
            let place = if is_plain { String::new() } else { in_brackets(&whereabouts(finding)) };
            self.indented(&format!("{}{line}{place}", finding.summary));
            let is_quoted = finding.summary.takes("quoted");
            let remark = words(finding).filter(|_| !is_quoted).or(finding
                .event
                .notes
                .iter()
                .find(|note| **note != finding.summary)
                .map(ToString::to_string));
            if let Some(remark) = remark.filter(|_| !is_plain) {
                self.lines.push(self.style.dim(&format!("    {}", self.style.fit(&remark, WIDTH))));
            }
        }
        self.more(findings.len(), most, "finding");
    }

    /// Beside a fault's own stack, a host's other threads are rarely news.
    fn groups(&mut self, groups: &[Group], has_stack: bool) {
        let is_news = |group: &&Group| self.style.full || !has_stack || group.vendor != Some(HOST);
        let groups: Vec<&Group> = groups.iter().filter(is_news).collect();
        if groups.len() < if has_stack { 2 } else { 1 } {
            return;
        }
        let total = groups.iter().map(|group| group.count).sum();
        self.title(&format!(
            "{} in {}",
            counted(total, "thread"),
            counted(groups.len() as u64, "group")
        ));
        let most = self.style.most(if has_stack { 5 } else { 10 });
        let digits = groups.iter().map(|group| thousands(group.count).len()).max().unwrap_or(0);
        for group in groups.iter().take(most) {
            let frame = group.source.as_ref().or_else(|| self.telling(&group.frames));
            let offset = group.frames.iter().find_map(|frame| frame.function_offset);
            let parts = [
                frame.map(|frame| self.brief(frame)),
                offset
                    .filter(|_| group.vendor != Some(HOST) && group.source.is_some())
                    .map(|offset| format!("+{offset:#x}")),
                frame
                    .and_then(|frame| self.around.source_text(frame))
                    .map(|text| self.style.fit(&text, 48)),
                group.state.clone().map(|state| format!("({state})")),
                (!group.ranks.is_empty()).then(|| group.ranks.describe("rank")),
            ];
            let parts: Vec<String> = parts.into_iter().flatten().collect();
            self.indented(&format!("{:>digits$}  {}", thousands(group.count), parts.join("  ")));
            if self.style.full {
                let rows = stack::rows(&group.frames, None, self.style, self.around);
                self.lines.extend(rows.into_iter().map(|row| format!("  {:digits$}    {row}", "")));
            }
        }
        self.more(groups.len(), most, "group");
    }

    fn footer(&mut self, report: &Report, headline: Option<&Finding>) {
        let style = self.style;
        self.lines.push(String::new());
        let evidence = headline.into_iter().flat_map(|finding| &finding.event.evidence);
        let mut cited: Vec<_> = evidence.collect();
        if !style.full {
            // One place in each file says more than several in the first.
            let mut seen = Vec::new();
            cited.sort_by_cached_key(|place| {
                seen.push(&place.path);
                seen.iter().filter(|path| ***path == place.path).count()
            });
        }
        let cited: Vec<String> =
            cited.iter().take(style.most(3)).map(ToString::to_string).collect();
        self.labelled("evidence", Some(cited.join("   ")).filter(|line| !line.is_empty()), 1);
        let action = headline.and_then(|it| it.event.action).and_then(in_words);
        self.labelled("action", action.map(str::to_owned), 1);
        self.labelled("next", report.next_steps.iter().map(ToString::to_string), 4);
        let problems = report.inputs.iter().flat_map(|input| {
            input.problems.iter().map(|problem| format!("{}: {problem}", input.path))
        });
        self.labelled("problems", problems, 4);
        let read = report.inputs.iter().filter(|input| input.format != "unknown").count();
        let mut tally = counted(read as u64, "file");
        let passed = report.passed_over;
        if passed.files > 0 {
            tally += &format!(
                "; passed over {} ({})",
                counted(passed.files, "other"),
                byte_size(passed.bytes)
            );
        }
        self.labelled(
            "read",
            Some(tally).filter(|_| read > 1 || passed.files > 0 || headline.is_none()),
            1,
        );
    }

    fn labelled(&mut self, label: &str, items: impl IntoIterator<Item = String>, most: usize) {
        let items: Vec<String> = items.into_iter().collect();
        let most = self.style.most(most);
        for (index, item) in items.iter().take(most).enumerate() {
            let label = self.style.bold(&format!("{:10}", if index == 0 { label } else { "" }));
            self.lines.push(format!("{label} {}", printable(item)));
        }
        self.more(items.len(), most, "line");
    }
}

/// The action for people. `None` where the next steps say it better.
fn in_words(action: Action) -> Option<&'static str> {
    match action {
        Action::FixCode => Some("fix the code"),
        Action::FixSetup => Some("fix the setup: arguments, input, environment or installation"),
        Action::MoreMemory => Some("give the job more memory, or make it use less"),
        Action::Retry => Some("run it again: the trouble came from outside the job"),
        Action::MoreTime | Action::ExcludeNode | Action::Investigate => None,
    }
}

/// `node12`, `device 5`, `H100`. Nothing, where the occurrences do not share it.
pub fn whereabouts(finding: &Finding) -> Vec<String> {
    let event = &finding.event;
    let mut parts = match &finding.hosts[..] {
        _ if matches!(finding.summary.argument("end"), Some(Part::Note(end)) if end.is("shared")) => {
            Vec::new()
        }
        hosts if hosts.len() <= 3 => hosts.to_vec(),
        hosts => vec![counted(hosts.len() as u64, "node")],
    };
    if let ([pid], false) = (
        &finding.pids[..],
        finding.summary.argument("who")
            == Some(&Part::own(format!("process {}", finding.pids.first().unwrap_or(&0))))
            || event.inferred.contains(&"pids"),
    ) {
        parts.extend((finding.occurrence_count == 1).then(|| format!("pid {pid}")));
    }
    if finding.occurrences.iter().all(|occurrence| occurrence.device == finding.event.device) {
        parts.extend(device(&finding.event.device));
    }
    parts
}

fn in_brackets(parts: &[String]) -> String {
    if parts.is_empty() { String::new() } else { format!("  ({})", parts.join(", ")) }
}

pub fn device(device: &Fields) -> Vec<String> {
    let part = |(name, value)| match name {
        "name" => Some(format!("{value}")),
        "ordinal" => Some(format!("device {value}")),
        "pci_bus" if device.get("pci").is_some() => None,
        "pci" | "pci_bus" => Some(format!("PCI {value}")),
        "kfd_node" => Some(format!("KFD node {value}")),
        _ => Some(format!("{} {value}", name.replace('_', " "))),
    };
    device.iter().filter_map(part).collect()
}

/// The failure's own words, unless the summary has said them.
pub fn words(finding: &Finding) -> Option<String> {
    let event = &finding.event;
    let is_wait = event.witness == Witness::Waited || event.kind == Kind::CollectiveTimeout;
    let is_said = |words: &&String| {
        let shown = finding.summary.argument("quoted").map(ToString::to_string).unwrap_or_default();
        let is_nearly_whole =
            !shown.is_empty() && words.len() <= shown.len() + 16 && words.contains(&shown);
        is_nearly_whole || finding.summary.to_string().contains(words.trim_end_matches('.'))
    };
    let all = event.message.iter().chain(&event.words).filter(|words| !is_wait && !is_said(words));
    all.max_by_key(|words| words.len()).cloned()
}

pub fn units(event: &Event) -> Option<String> {
    let first = event.units.first()?;
    Some(match event.unit_count.saturating_sub(1) {
        0 => first.to_string(),
        others => format!("{first}, and {}", counted(others, "other")),
    })
}

/// The vendor's name for the failure, and the addresses.
pub fn particulars(finding: &Finding) -> Option<String> {
    let event = &finding.event;
    let is_said = |detail: &&String| {
        finding.summary.to_string().contains(*detail)
            || event.message.as_ref().is_some_and(|message| message.contains(*detail))
    };
    let detail = event.detail.as_ref().filter(|detail| {
        !is_said(detail)
            && event.tally.is_none()
            && event.witness <= Witness::Noticed
            && (event.on_device() || event.signal.is_none() || event.address.is_some())
    });
    let noun = if event.address_is_page { "page" } else { "address" };
    let mut parts: Vec<String> = detail.cloned().into_iter().collect();
    parts.extend(
        event
            .pc
            .filter(|_| event.on_device() || event.frames.is_empty())
            .map(|pc| format!("pc {pc:#x}")),
    );
    let differ = finding.occurrences.iter().any(|each| each.device != event.device);
    if differ && finding.occurrences.len() <= 4 {
        parts.extend(finding.occurrences.iter().map(|each| {
            let address = each.address.map(|address| format!("{noun} {address:#x} on"));
            address.into_iter().chain(device(&each.device)).collect::<Vec<_>>().join(" ")
        }));
    } else {
        parts.extend(event.address.map(|address| format!("{noun} {address:#x}")));
    }
    parts.retain(|part| !part.is_empty());
    Some(parts.join("; ")).filter(|line| !line.is_empty())
}

pub fn arguments(event: &Event, style: Style) -> Option<String> {
    let missing = event
        .arguments
        .iter()
        .map(|argument| argument.value.as_ref().err())
        .collect::<Option<Vec<_>>>();
    if let Some(reasons) = missing {
        return reasons.first().map(ToString::to_string);
    }
    let shown = event.arguments.iter().map(|argument| {
        let value = argument.value.clone().unwrap_or_else(|_| "?".to_owned());
        match (&argument.name, &argument.type_name) {
            (Some(name), _) => format!("{name}={value}"),
            (None, Some(type_name)) => format!("({type_name}) {value}"),
            (None, None) => value,
        }
    });
    let mut shown: Vec<String> = shown.take(style.most(8)).collect();
    if shown.len() < event.arguments.len() {
        shown.push(format!("and {} more", event.arguments.len() - shown.len()));
    }
    Some(shown.join(", "))
}
