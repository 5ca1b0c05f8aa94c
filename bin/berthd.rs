//! `berthd`: the daemon of a machine.

fn main() -> std::process::ExitCode {
    berth_daemon::main()
}
