#![no_main]

libfuzzer_sys::fuzz_target!(|recipe: &[u8]| {
    // gdb's answers are the prompt's other input.
    wavetrap_vendor::mi::parse(&String::from_utf8_lossy(recipe));
    wavetrap_fuzz::run("prompt", recipe);
});
