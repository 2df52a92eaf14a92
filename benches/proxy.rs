//! A large download through the proxy, beside a direct connection and srt.

fn main() {}
