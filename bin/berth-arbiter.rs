//! `berth-arbiter`: decides who holds a file.

fn main() -> std::process::ExitCode {
    berth_arbiter::main()
}
