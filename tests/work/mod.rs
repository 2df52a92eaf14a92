//! Git, toolchains and the files that the host runs later.
