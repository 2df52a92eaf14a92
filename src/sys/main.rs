//! The binary's entry. Rust's own would first parse `/proc/self/maps`, only to name a stack overflow as one.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    sandbox_run::main(std::env::args_os().collect()).into()
}
