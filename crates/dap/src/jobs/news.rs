//! Telling the editor where a job's ranks have stopped, and that they have ended.

use std::time::{Duration, Instant};

use emmy_dap_types::events::{Event, ExitedEventBody, StoppedEventBody};
use emmy_dap_types::types::{StoppedEventReason, ThreadEventReason};
use wavetrap_debugger::live::Live;
use wavetrap_gdb::State;

use super::classes::{self, Class, Reason};
use super::{JobThreads, states};
use crate::wire::{Editor, body, stopped};

/// How long the others are waited for once a rank has stopped. They may be waiting for it.
const STRAGGLING: Duration = Duration::from_secs(1);

fn stop_event(id: usize, reason: &Reason) -> StoppedEventBody {
    let (name, text) = match reason {
        Reason::Signal(name, meaning) => {
            (StoppedEventReason::Exception, Some(format!("{name}, {meaning}")))
        }
        Reason::Breakpoint(_) => (StoppedEventReason::Breakpoint, None),
        // The crate's own `Data` is not spelt as the protocol has it.
        Reason::Watchpoint => (StoppedEventReason::String("data breakpoint".to_owned()), None),
        Reason::Step => (StoppedEventReason::Step, None),
        Reason::Entry => (StoppedEventReason::Entry, None),
        Reason::Pause | Reason::Bystander => (StoppedEventReason::Pause, None),
    };
    let hit = if let Reason::Breakpoint(number) = reason { *number } else { None };
    StoppedEventBody {
        text,
        hit_breakpoint_ids: hit.map(|it| vec![it.into()]),
        ..stopped(id, name)
    }
}

impl JobThreads {
    /// Tells the editor of new classes once they have settled. Returns the breakpoints that were hit.
    pub fn publish(&mut self, live: &mut Live, editor: &mut Editor) -> Option<Vec<u32>> {
        let now = states(live);
        if self.published == now && !self.is_stale {
            return None;
        }
        let since = self.latest.take().filter(|(states, _)| *states == now).map(|(_, since)| since);
        let since = since.unwrap_or_else(Instant::now);
        self.latest = Some((now.clone(), since));
        // Ranks that the editor knows to be running may be the next to reach the same breakpoint.
        let is_awaited = |it: &usize| !self.is_stale || self.moved.contains(it);
        let has_stragglers = now.iter().any(|(it, stop)| stop.is_none() && is_awaited(it));
        if has_stragglers && since.elapsed() < STRAGGLING {
            return None;
        }
        let before = std::mem::replace(&mut self.published, now.clone());
        let is_new = |process: usize| {
            now.iter().any(|it| it.0 == process && it.1.is_some() && !before.contains(it))
        };
        // A step that is taking long is no reason to send the editor to other ranks.
        let is_waiting = std::mem::take(&mut self.is_stale)
            && has_stragglers
            && !now.iter().any(|it| is_new(it.0));
        self.moved.clear();
        self.tree.forget(live);
        let mut classes = classes::sort(live);
        // The editor goes to the first, which should be what has just happened.
        classes.sort_by_key(|class| {
            let is_side = matches!(class.reason, None | Some(Reason::Bystander));
            (is_side, !class.members.iter().any(|member| is_new(member.process)))
        });
        let classes = classes.into_iter().map(|class| (self.ids.number(class.name.clone()), class));
        let old = std::mem::replace(&mut self.classes, classes.collect());
        self.announce(&old, !is_waiting, editor);
        let hit = |(_, class): &(usize, Class)| match class.reason {
            Some(Reason::Breakpoint(number)) => number,
            _ => None,
        };
        Some(self.classes.iter().filter_map(hit).collect())
    }

    fn announce(&self, old: &[(usize, Class)], jumps: bool, editor: &mut Editor) {
        // This voids the editor's last stop. nvim-dap resumes a thread that stops during another's.
        if let Some((id, _)) = old.iter().find(|(_, class)| class.reason.is_some()) {
            editor.all_continued(*id);
        }
        for (reason, these, those) in [
            (ThreadEventReason::Exited, old, &self.classes[..]),
            (ThreadEventReason::Started, &self.classes, old),
        ] {
            for (id, _) in these.iter().filter(|(id, _)| those.iter().all(|other| other.0 != *id)) {
                editor.thread(*id, reason.clone());
            }
        }
        let stops = self
            .classes
            .iter()
            .filter_map(|(id, class)| Some(stop_event(*id, class.reason.as_ref()?)));
        let mut stops: Vec<StoppedEventBody> = stops.collect();
        if stops.len() == self.classes.len() {
            stops.truncate(1);
            stops.iter_mut().for_each(|stop| stop.all_threads_stopped = Some(true));
        }
        // For the same reason the others are only pauses, which no editor jumps to.
        let mut stops = stops.into_iter();
        let first = jumps.then(|| stops.next()).flatten();
        for stop in stops {
            editor.event(Event::Stopped(StoppedEventBody {
                description: Some(format!(
                    "Paused on {}",
                    body(&stop.reason).as_str().unwrap_or_default()
                )),
                preserve_focus_hint: Some(true),
                thread_id: stop.thread_id,
                ..stopped(0, StoppedEventReason::Pause)
            }));
        }
        first.into_iter().for_each(|stop| editor.event(Event::Stopped(stop)));
    }

    /// Returns whether every rank has gone. The job's status is the highest of theirs.
    pub fn tell_exit(&self, live: &Live, editor: &mut Editor) -> bool {
        let ending = |process: &usize| match &live.jobs.processes[*process].state {
            State::Gone(why) => {
                Some(why.strip_prefix("exited with status ").and_then(|it| it.parse::<u8>().ok()))
            }
            _ => None,
        };
        let endings: Option<Vec<_>> = live.members(&live.all()).iter().map(ending).collect();
        let Some(endings) = endings else { return false };
        // Of a rank that was killed or lost there is no status to give.
        if let Some(status) =
            endings.into_iter().collect::<Option<Vec<u8>>>().and_then(|all| all.into_iter().max())
        {
            editor.event(Event::Exited(ExitedEventBody { exit_code: status.into() }));
        }
        true
    }
}
