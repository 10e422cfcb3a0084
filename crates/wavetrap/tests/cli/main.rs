//! The program as users run it.

mod amd;
mod ascend;
mod corpus_logs;
mod host_cores;
mod inputs;
mod nec;
mod nvidia;
mod sanitizers;
mod saved_stacks;
mod support;
mod symbolize;
mod verdicts;
