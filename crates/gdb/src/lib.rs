//! One gdb under each rank of a live job, driven together.
//!
//! A [`station`] owns one gdb. An [`agent`] on each node carries the stations' messages over its
//! standard input and output, which the site's launcher joins to ours. When attaching, the agent
//! runs the stations itself. When launching, each rank starts as a station ([`hold`]) and calls
//! the agent on a socket. [`Jobs`] is the front end.

pub mod agent;
mod choice;
mod device;
pub mod hold;
mod jobs;
mod launcher;
mod printer;
mod protocol;
mod start;
mod station;

pub use choice::Gdb;
pub use device::{device_stacks, frames};
pub use jobs::{Answer, Job, Jobs, News, Process, State, Stop};
pub use launcher::Launcher;
pub use start::Launch;
pub use station::Oracle;
