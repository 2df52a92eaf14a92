//! Finds the trees that a command, and the tools on `PATH`, need.
