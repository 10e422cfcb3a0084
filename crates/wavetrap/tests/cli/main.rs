//! The program as users run it.

mod host_cores;
mod support;
