//! The one process on each node that the front end talks to. It ends when its input does.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustc_hash::FxHashMap;
use wavetrap_collect::{Options, framing, members, node_name};

use crate::protocol::{self, Agent, Event, Order, Request};
use crate::station::{self, Oracle, Subject};

/// By station. `None` once the agent is leaving.
type Stations = Arc<Mutex<Option<FxHashMap<u64, Sender<Request>>>>>;

#[derive(Clone)]
struct Node {
    stations: Stations,
    output: Arc<Mutex<framing::Writer<io::Stdout>>>,
    oracle: Oracle,
}

/// The socket has no file, and so no permissions: each side checks who the other is.
pub(crate) fn is_own(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials)
        .is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
}

pub(crate) fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

impl Node {
    /// `event` is JSON. A front end that has gone is noticed on the input.
    fn forward(&self, station: u64, event: &str) {
        self.output
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .send(&format!("[{station},{}]", event.trim_end()))
            .ok();
    }

    fn send(&self, station: u64, event: &Event) {
        self.forward(station, &protocol::line(event));
    }

    fn add(&self) -> (u64, mpsc::Receiver<Request>) {
        let (id, (sender, requests)) = (protocol::random(), mpsc::channel());
        self.stations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_mut()
            .map(|all| all.insert(id, sender));
        (id, requests)
    }

    fn start(&self, gdb: &str, subject: Subject, rank: Option<u32>) -> JoinHandle<()> {
        let ((id, requests), node, gdb) = (self.add(), self.clone(), gdb.to_owned());
        let pid = if let Subject::Attached(pid) = subject { Some(pid) } else { None };
        self.send(id, &Event::Joined { rank, pid, host: node_name(), is_offload: false });
        let oracle = self.oracle;
        let send: station::Send = Arc::new(move |event| node.send(id, &event));
        thread::spawn(move || {
            station::run(&gdb, subject, &[], &requests, &send, oracle);
        })
    }

    fn relay(&self, stream: UnixStream) -> io::Result<()> {
        let ((id, requests), node, mut writer) = (self.add(), self.clone(), stream.try_clone()?);
        thread::spawn(move || {
            requests
                .iter()
                .try_for_each(|request| writer.write_all(protocol::line(&request).as_bytes()))
                .ok();
            writer.shutdown(std::net::Shutdown::Write).ok();
        });
        thread::spawn(move || {
            station::lines(stream).for_each(|line| node.forward(id, &line));
            node.send(id, &Event::Ended("its launcher ended it".to_owned()));
        });
        Ok(())
    }

    fn listen(&self, name: &str) -> io::Result<()> {
        let (listener, node) = match UnixListener::bind_addr(&address(name)?) {
            // Several of a scheduler's nodes may be one host, where one agent serves all.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(()),
            listener => (listener?, self.clone()),
        };
        thread::spawn(move || {
            listener.incoming().flatten().filter(is_own).for_each(|stream| drop(node.relay(stream)))
        });
        Ok(())
    }
}

/// `word` is what the front end put on the command line.
pub fn run(word: &str, oracle: Oracle) -> Result<(), String> {
    let node = Node {
        stations: Arc::new(Mutex::new(Some(FxHashMap::default()))),
        output: Arc::new(Mutex::new(framing::Writer::new(io::stdout()))),
        oracle,
    };
    // A launcher that is ending us must not keep us from letting the job go.
    let signals: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    signals.thread_block().ok();
    let mut problems = Vec::new();
    let threads: Vec<JoinHandle<()>> = match protocol::from_word(word)? {
        Agent::Listen(name) => {
            problems.extend(
                node.listen(&name).err().map(|error| format!("no socket could be made: {error}")),
            );
            Vec::new()
        }
        Agent::Attach { selection, gdb } => {
            let found = members(&selection.parse()?, &Options::default().binaries());
            problems.extend(
                found
                    .problems
                    .iter()
                    .map(|(id, why)| id.pid.map_or(why.clone(), |pid| format!("pid {pid}: {why}"))),
            );
            let mains = found.members.iter().filter(|member| member.is_main);
            mains
                .filter_map(|it| Some(node.start(&gdb, Subject::Attached(it.id.pid?), it.id.rank)))
                .collect()
        }
        Agent::Open { count, gdb } => {
            (0..count).map(|rank| node.start(&gdb, Subject::Dump, Some(rank))).collect()
        }
    };
    node.send(0, &Event::Ready { node: node_name(), problems });

    let (leave, left) = mpsc::channel();
    let (stations, on_signal) = (node.stations.clone(), leave.clone());
    thread::spawn(move || on_signal.send(signals.wait().is_ok()));
    thread::spawn(move || {
        for Order { to, request } in
            station::lines(io::stdin()).filter_map(|line| serde_json::from_str(&line).ok())
        {
            let stations = stations.lock().unwrap_or_else(PoisonError::into_inner);
            to.iter()
                .filter_map(|id| stations.as_ref()?.get(id))
                .for_each(|station| drop(station.send(request.clone())));
        }
        leave.send(true)
    });
    left.recv().ok();
    node.stations.lock().unwrap_or_else(PoisonError::into_inner).take();
    threads.into_iter().for_each(|thread| drop(thread.join()));
    Ok(())
}
