use std::process::ExitCode;

fn main() -> ExitCode {
    descheduler::main(descheduler::Registry::default())
}
