fn main() -> std::process::ExitCode {
    bloom_blocklist::main()
}
