//! Every format, cut and changed: the program ends by itself, soon, and within its memory.

use std::process::{Command, Stdio};

use wavetrap_testkit::damage::{FAMILIES, Family};

use crate::live::WAVETRAP;

const ROUNDS: usize = 24;

fn survives(name: &str, family: &mut Family, recipe: &[u8]) {
    let (folder, commands) = family.prepare(recipe);
    for words in commands {
        let mut capped = Command::new("/bin/sh");
        capped
            .args(["-c", "ulimit -d 1000000 -t 20; PATH= exec \"$@\"", "sh", WAVETRAP])
            .args(&words);
        let output = capped
            .current_dir(&folder)
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(0..=2)),
            "{name} {recipe:?} {words:?}: {}\n{said}",
            output.status
        );
        assert!(
            !said.contains("Usage:") && !output.stdout.contains(&0x1b),
            "{name} {recipe:?} {words:?}: {said}"
        );
    }
}

#[test]
#[ignore = "a search for crashes"]
fn files_of_every_family_are_cut_and_changed() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut byte = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    for name in FAMILIES {
        let Some(mut family) = Family::named(name) else {
            let core = wavetrap_testkit::corpus("ascend/constructed/a5_su_trap.core");
            assert!(core.is_none(), "{name} has no files");
            continue;
        };
        for round in 0..ROUNDS {
            let file = (round * family.file_count().div_ceil(ROUNDS)) as u16;
            let mut recipe: Vec<u8> = file
                .to_le_bytes()
                .into_iter()
                .chain(std::iter::repeat_with(&mut byte).take(80))
                .collect();
            if round % 3 == 0 {
                // Only a cut.
                recipe.truncate(7);
                recipe[2] = 0;
            }
            survives(name, &mut family, &recipe);
        }
    }
}
