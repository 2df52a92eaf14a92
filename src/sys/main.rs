//! The binary's entry. Rust's own would first parse `/proc/self/maps`, only to name a stack overflow as one.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    let status = sandbox_run::main(std::env::args_os().collect());
    // SAFETY: it has no precondition. The C library has nothing to flush, and its exit would cost page faults.
    unsafe { libc::_exit(status.into()) }
}
