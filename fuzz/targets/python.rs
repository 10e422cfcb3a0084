#![no_main]

libfuzzer_sys::fuzz_target!(|recipe: &[u8]| wavetrap_fuzz::run("python", recipe));
