//! What `run` would start a job with.

use crate::support::wavetrap;

fn plan(variables: &[(&str, &str)], options: &[&str]) -> String {
    let mut command = wavetrap();
    command.env_clear().envs(variables.iter().copied());
    wavetrap_testkit::run(command.args(["run", "--dry-run"]).args(options).args(["--", "./app"]))
}

#[test]
fn what_may_end_a_job_is_opt_in() {
    let usual = plan(&[], &[]);
    assert!(usual.contains("skip_global_memory,skip_abort\n"), "{usual}");
    assert!(!usual.contains("ASCEND_DUMP") && !usual.contains("COREDUMP_PIPE"), "{usual}");
    assert!(plan(&[], &["--invasive-dumps"]).contains("ASCEND_DUMP_SCENE=aic_err_detail_dump"));
    assert!(plan(&[], &["--hang-after=9", "--kill-on-hang"]).contains("CUDA_COREDUMP_PIPE"));
}

#[test]
fn the_users_own_flags_do_not_make_our_dump_abort() {
    let plan = plan(&[("CUDA_COREDUMP_GENERATION_FLAGS", "skip_local_memory")], &[]);
    assert!(plan.contains("GENERATION_FLAGS=skip_local_memory,skip_abort\n"), "{plan}");
}

#[test]
fn an_unarmed_vendor_gets_nothing() {
    let all = ["--precise", "--invasive-dumps"];
    let marks = [
        ("nvidia", "export CUDA_"),
        ("amd", "export HSA_"),
        ("ascend", "export ASCEND_"),
        ("nec", "export VE_"),
        ("pytorch", "export TORCH_"),
    ];
    for (unarmed, _) in marks {
        let plan = plan(&[], &[&all[..], &["--unarmed", unarmed]].concat());
        for (name, mark) in marks {
            assert_eq!(plan.contains(mark), name != unarmed, "{name} in {plan}");
        }
    }
}
