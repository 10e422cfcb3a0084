//! What every fuzzer does: damage one file of its family, and run the whole program on it.

use std::sync::{Mutex, OnceLock};

use wavetrap_testkit::damage::Family;

pub fn run(family: &str, recipe: &[u8]) {
    static FAMILY: OnceLock<Mutex<Family>> = OnceLock::new();
    let family = FAMILY.get_or_init(|| Family::named(family).expect("set WAVETRAP_CORPUS").into());
    let (folder, commands) = family.lock().unwrap().prepare(recipe);
    // libFuzzer's own paths may be relative.
    let before = std::env::current_dir().unwrap();
    std::env::set_current_dir(folder).unwrap();
    for words in commands {
        wavetrap::main(
            ["wavetrap".into()].into_iter().chain(words.into_iter().map(Into::into)).collect(),
        );
    }
    std::env::set_current_dir(before).unwrap();
}
