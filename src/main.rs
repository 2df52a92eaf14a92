#![no_main]

#[path = "sys/main.rs"]
mod main;
