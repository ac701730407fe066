fn main() -> std::process::ExitCode {
    reprieve::main()
}
