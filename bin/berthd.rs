//! berthd, the first process of a machine.

fn main() -> std::process::ExitCode {
    berth_daemon::main()
}
