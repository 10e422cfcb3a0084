//! The program as users run it.

mod amd;
mod ascend;
mod corpus_logs;
mod debug;
mod debug_live;
mod debug_variables;
mod doctor;
mod hip_check;
mod host_cores;
mod html;
mod inputs;
mod live;
mod live_jobs;
mod live_processes;
mod nec;
mod nvidia;
mod rocm_agent;
mod run;
mod sanitizers;
mod saved_stacks;
mod schema;
mod support;
mod symbolize;
mod ve_offload;
mod verdicts;
mod wse;
