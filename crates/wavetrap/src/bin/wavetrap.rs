//! The program. All of it is in the library, so that the fuzzers can run it in their own process.

fn main() -> std::process::ExitCode {
    wavetrap::main(std::env::args_os().collect())
}
