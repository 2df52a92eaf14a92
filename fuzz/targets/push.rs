#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandbox_run::fuzz::push(input));
