//! The lines in which a scheduler or a job's script says which job this is, and where it runs.

use wavetrap_model::Facts;

use crate::{Grammar, Line, host_list, pattern, text_of};

pub struct Placement;

impl Grammar for Placement {
    fn triggers(&self) -> Vec<&'static str> {
        vec![
            " CANCELLED AT ",
            "ing StepId=",
            "in StepId=",
            "SLURM_JOB_ID",
            "SLURM_JOBID",
            "_NODELIST",
            "NodeList=",
            "unning on ",
            "ostname: ",
            "ode list: ",
            "odelist: ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, facts: &mut Facts) {
        let job = pattern!(
            r"(?-u)(?:\*\*\* (?:JOB|STEP) |StepId=|^\s*SLURM_JOB_?ID *[=:] *)([0-9]+)(?:\.\w+)?(?: ON ([\w.-]+))?"
        );
        if let Some((found, placement)) = job.captures(line.text).zip(facts.placement()) {
            placement.job = Some(found[1].to_owned());
            let host = text_of(&found, 2).and_then(|it| host_list::expand(it)?.pop());
            placement.first_host = host.or(placement.first_host.take());
        }
        // A host's name has a digit, and `cuda:0` or `8 GPUs` is none.
        let hosts = pattern!(
            r"(?-u)(?:SLURM_(?:JOB_)?NODELIST *[=:] *|^\s*NodeList=|\b[Nn]ode ?list: +|\b[Hh]ostname: +|\b[Rr]unning on (?:host|node)s?:? +)([A-Za-z][\w.,\[\]-]*[\w\]])(?:[\s.,]|$)"
        );
        let list = hosts.captures(line.text).and_then(|found| host_list::expand(&found[1]));
        for host in list.iter().flatten().filter(|it| it.contains(|it: char| it.is_ascii_digit())) {
            facts.announce(host);
        }
    }
}
