//! Everything that nginx calls. The file is three nginx modules: one each for `http` and `stream`, and
//! a core module for the zones that they share.

mod blocks;
mod cycle;
mod http;
mod reports;
#[cfg(stream)]
mod stream;
mod zones;

use std::ffi::c_char;
use std::ptr;

use nginx_sys::ngx_module_t;

/// With the null that ends each list.
const LEN: usize = if cfg!(stream) { 4 } else { 3 };

// SAFETY: nginx looks this name up in each module's file, and nothing else here has it.
#[unsafe(no_mangle)]
static mut ngx_modules: [*mut ngx_module_t; LEN] = [
    &raw mut http::MODULE,
    &raw mut cycle::MODULE,
    #[cfg(stream)]
    &raw mut stream::MODULE,
    ptr::null_mut(),
];

// SAFETY: nginx looks this name up too, and nothing else here has it.
#[unsafe(no_mangle)]
static mut ngx_module_names: [*const c_char; LEN] = [
    c"ngx_http_bloom_blocklist_module".as_ptr(),
    c"ngx_bloom_blocklist_module".as_ptr(),
    #[cfg(stream)]
    c"ngx_stream_bloom_blocklist_module".as_ptr(),
    ptr::null(),
];
