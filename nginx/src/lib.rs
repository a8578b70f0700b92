//! The nginx module: three in one file, for the zones, for `http` and for `stream`.
//!
//! [`check`], [`zone`] and [`counters`] are safe Rust. The rest is the boundary with nginx, where
//! two rules hold: a worker has one thread, and what is in a configuration's pool outlives every
//! request that uses that configuration, which is what `'static` means here.

mod boundary;
mod check;
mod counters;
mod directives;
mod http;
mod registry;
#[cfg(stream)]
mod stream;
mod variables;
mod zone;

use std::ffi::c_char;
use std::ptr;

use ngx::ffi::ngx_module_t;

const COUNT: usize = if cfg!(stream) { 4 } else { 3 };

// SAFETY: nginx looks this name up in each module's file, and nothing else here has it.
#[unsafe(no_mangle)]
static mut ngx_modules: [*mut ngx_module_t; COUNT] = [
    &raw mut http::MODULE,
    &raw mut registry::MODULE,
    #[cfg(stream)]
    &raw mut stream::MODULE,
    ptr::null_mut(),
];

// SAFETY: as above.
#[unsafe(no_mangle)]
static mut ngx_module_names: [*const c_char; COUNT] = [
    c"ngx_http_bloom_blocklist_module".as_ptr(),
    c"ngx_bloom_blocklist_module".as_ptr(),
    #[cfg(stream)]
    c"ngx_stream_bloom_blocklist_module".as_ptr(),
    ptr::null(),
];
