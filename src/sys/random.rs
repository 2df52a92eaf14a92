//! Random bytes, straight from the kernel.
//!
//! In a static binary the `getrandom` crate keeps `/dev/urandom` open instead, and init closes what it inherits.

use std::io::{Error, Result};

use ring::rand::{SecureRandom, SystemRandom};

pub fn fill(bytes: &mut [u8]) -> Result<()> {
    SystemRandom::new().fill(bytes).map_err(|_| Error::other("the kernel gives no random bytes"))
}

pub fn number() -> Result<u64> {
    let mut bytes = [0; 8];
    fill(&mut bytes).map(|()| u64::from_ne_bytes(bytes))
}
