fn main() -> std::process::ExitCode {
    sandbox_run::main(std::env::args_os().collect()).into()
}
