fn main() -> std::process::ExitCode {
    freshgate::run()
}
