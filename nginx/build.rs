//! Learns from nginx-sys what the target nginx has, and compiles the few lines of C.

use std::env;

fn main() {
    let of_nginx = |name: &str| env::var(format!("DEP_NGINX_{name}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=src/ffi/bitfields.c");
    println!("cargo::rustc-check-cfg=cfg(stream)");
    if of_nginx("FEATURES")
        .split(',')
        .any(|feature| feature == "stream")
    {
        println!("cargo::rustc-cfg=stream");
    }
    cc::Build::new()
        .file("src/ffi/bitfields.c")
        .includes(env::split_paths(&of_nginx("INCLUDE")))
        .warnings(false)
        .compile("bitfields");
}
