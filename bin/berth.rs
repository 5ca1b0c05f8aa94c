//! `berth`: the orchestrator and its command line.

fn main() -> std::process::ExitCode {
    berth_orchestrator::cli::main()
}
