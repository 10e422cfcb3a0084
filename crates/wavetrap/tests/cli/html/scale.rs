//! A job of 100,000 ranks.

use wavetrap_model::{Facts, Frame, HOST, JobNode, Note, ProcessId, RankSet, Sample};
use wavetrap_testkit::Browser;

use super::page_of;
use crate::support::Job;

struct NoVendors;

impl wavetrap_analysis::Knowledge for NoVendors {
    fn is_runtime_frame(&self, frame: &Frame) -> bool {
        frame.file.is_none()
    }

    fn wait(&self, frames: &[Frame]) -> Option<wavetrap_model::Wait> {
        let wait = wavetrap_model::Wait::for_device(frames, &["MPI_Allreduce"])?;
        Some(wavetrap_model::Wait { awaited: wavetrap_model::Awaited::Ranks, ..wait })
    }

    fn advice(&self, _: &wavetrap_model::Event) -> Vec<Note> {
        Vec::new()
    }
}

#[test]
fn the_odd_one_of_100_000_ranks_stands_out_of_a_small_page() {
    let Some(mut browser) = Browser::start() else { return };
    let odd = RankSet::from(77_777..=77_777);
    let sample = |ranks: RankSet, inner: &str, line| Sample {
        process: ProcessId::of_rank(ranks.first().unwrap()),
        is_main: true,
        vendor: Some(HOST),
        frames: [Frame::named(inner), Frame::at(Some("main"), "solver.c", line)].into(),
        count: ranks.len(),
        ranks,
        ..Sample::default()
    };
    let mut facts = Facts::default();
    facts.job_size = Some(100_000);
    facts.samples = vec![
        sample((0..100_000).filter(|rank| *rank != 77_777).collect(), "MPI_Allreduce", 52),
        sample(odd, "read", 40),
    ];
    let node = |at: u32| JobNode { name: format!("n{at}"), ranks: (at * 8..=at * 8 + 7).into() };
    facts.nodes = (0..12_500).map(node).collect();
    let job = Job::with(&[]);
    let page = page_of(&job, &wavetrap_analysis::explain(Vec::new(), &facts, &[], &NoVendors));
    assert!(page.metadata().unwrap().len() < 500_000);

    browser.open(&page);
    assert_eq!(browser.text("#ranks figcaption"), "100,000 ranks on 12,500 nodes");
    assert!(browser.text("#ranks .readout").starts_with("rank 77777, n9722: "));
    assert_eq!(browser.texts("#ranks .ring").len(), 1);
    assert!(browser.eval("document.querySelectorAll('*').length").as_u64().unwrap() < 500);
    browser.click("#ranks canvas", (1, 1));
    assert!(browser.text("#ranks .readout").starts_with("rank 0, n0: in MPI_Allreduce"));
    browser.press("End");
    assert!(browser.text("#ranks .readout").starts_with("rank 99999, n12499: "));
    browser.assert_quiet();
}
