//! The program as users run it.

mod amd;
mod ascend;
mod corpus_logs;
mod debug;
mod debug_live;
mod debug_variables;
mod doctor;
mod host_cores;
mod html;
mod inputs;
mod live;
mod live_jobs;
mod live_processes;
mod nec;
mod nvidia;
mod run;
mod sanitizers;
mod saved_stacks;
mod schema;
mod support;
mod symbolize;
mod verdicts;
mod wse;
