fn main() -> std::process::ExitCode {
    descheduler::main()
}
