//! Files, environment, processes and the terminal.
