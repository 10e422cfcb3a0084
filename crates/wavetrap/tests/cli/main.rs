//! The program as users run it.

mod amd;
mod ascend;
mod host_cores;
mod nec;
mod nvidia;
mod support;
mod symbolize;
