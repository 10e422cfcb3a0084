//! The commands in the README and the manual, run as they are written, on files of those names.

use std::path::Path;
use std::process::{Command, Stdio};

use wavetrap_testkit::{Cluster, root, run, tool};

use crate::debug::assert_has;
use crate::live::{NAPPING, WAVETRAP, build};

/// What cannot run here, or has a test of its own: hardware, installing, and the tests themselves.
const ELSEWHERE: [&str; 9] = [
    "scripts/",
    "cargo install",
    "pip ",
    "maturin",
    "./job",
    "--enable-acl-dump",
    "npm ",
    "code --",
    "dmesg -T",
];
/// The pages whose first command is followed by what it prints.
const WITH_OUTPUT: [&str; 2] = ["README.md", "debug.md"];

/// Each block that is fenced as `kind`.
fn blocks<'a>(page: &'a str, kind: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(kind)?.strip_prefix('\n')).collect()
}

fn furnish(cluster: &Cluster) {
    let crash = wavetrap_testkit::crashed("gcc", "-O0", "variables.c").unwrap();
    let script = r#"set -e; root=$0; vendors=$root/crates/vendors; logs=$root/crates/wavetrap/tests
        mkdir -p bin examples job/ hung ascend/log/debug/plog extra-info/data-dump dumps out/simfab_traces
        ln -s "$1" bin/wavetrap
        cp -r "$root/examples/failed-job" "$root/examples/week" examples; cp examples/failed-job/[ds]*.* .
        zstd -qd examples/failed-job/*.zst -o core_1790_node12_4242.nvcudmp
        zstd -qd "$vendors"/amd/fixtures/gfx942-fault.core.zst -o gpucore.4242
        cp "$2/core" core.4242
        zstd -qd "$vendors/nec/tests/fixtures/core.4200.ve.zst" -o core.4200.ve
        nvcc -arch=sm_90 -cubin -lineinfo -o faults.cubin "$vendors/nvidia/tests/kernels/faults.cu"
        for log in job.out job.log job/log dumps/log ascend/log/debug/plog/log; do cp slurm-9041.out $log; done
        cp "$logs/sanitizers/suppressions-v1.txt" ci.supp
        echo 'int main(int n) { volatile int sum = n + 0x7fffffff; }' >grid.c; cc grid.c -o app; cp app solver; cp app add_custom.o
        echo pass >train.py; ln -s /usr/bin/python3 bin/python"#;
    run(Command::new("sh")
        .current_dir(cluster.path())
        .args(["-c", script])
        .arg(root())
        .arg(WAVETRAP)
        .arg(crash.path()));
}

fn in_shell(cluster: &Cluster, script: &str) -> String {
    let mut shell = cluster.command("bash");
    shell.args(["-ec", &format!("PATH=$PWD/bin:$PATH HOME=$PWD\n{script}")]);
    run(shell.stdin(Stdio::null()))
}

#[test]
fn every_command_that_can_run_here_does() {
    let Some(cluster) =
        Cluster::slurm().filter(|it| build(it, "mpicc", "ring").and(tool("nvcc")).is_some())
    else {
        return;
    };
    furnish(&cluster);
    let job = cluster.launch(&format!("srun -N2 -n2 --mpi=pmix {NAPPING} ./ring"));
    let ranks: Vec<String> = job.ready(2).iter().map(u32::to_string).collect();
    let here = [
        ("cargo run --release --", "wavetrap".to_owned()),
        ("-n 64", "-n 2".into()),
        ("-np 8", "-np 2".into()),
        ("--job 9041", "--job 1".into()),
        ("--samples 5", "--samples 5 --interval 0.01".into()),
        ("stacks 4242", format!("stacks {}", job.pid)),
        ("PID...", ranks.join(" ")),
        ("/scratch/dumps", "dumps".into()),
        ("/mnt/node-image", "job".into()),
        (
            "wavetrap-9041.0",
            root().join("crates/wavetrap/tests/run-v1/crash").display().to_string(),
        ),
    ];
    let mut pages: Vec<_> =
        root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.push(root().join("README.md"));
    let mut count = 0;
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        let prompted = blocks(&text, "console")
            .into_iter()
            .flat_map(str::lines)
            .filter_map(|it| it.strip_prefix("$ "));
        let scripts =
            blocks(&text, "sh").into_iter().chain(prompted.filter(|line| !line.contains(" wse ")));
        for (number, script) in scripts.enumerate() {
            let lines =
                script.lines().filter(|line| !ELSEWHERE.iter().any(|part| line.contains(part)));
            let script =
                here.iter().fold(lines.collect::<Vec<_>>().join("\n"), |all, (old, new)| {
                    all.replace(old, new)
                });
            count += script.matches("wavetrap ").count();
            let output = in_shell(&cluster, &script);
            if number == 0 && WITH_OUTPUT.iter().any(|name| page.ends_with(name)) {
                assert_has(
                    &output,
                    &blocks(&text, "text")[0]
                        .lines()
                        .filter(|line| line.trim() != "...")
                        .collect::<Vec<_>>(),
                );
            }
        }
    }
    assert!(count >= 25, "{count}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let slug = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let pages = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for page in pages
        .filter(|page| page.extension().is_some_and(|it| it == "md"))
        .chain([root().join("README.md")])
    {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|it| !it.contains(':'))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.parent().unwrap_or(Path::new("")).join(file)
            };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|it| it.starts_with('#') && slug(it) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{link} in {}",
                page.display()
            );
        }
    }
}
