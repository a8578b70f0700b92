//! The configuration, while nginx reads it.

use std::ffi::{OsStr, c_char, c_void};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::*;

use super::module::{OK, guard};
use super::pool::Pool;
use super::text::{bytes, ngx_str};

/// What a callback returns to make nginx refuse the configuration.
pub const CONF_ERROR: *mut c_char = ptr::without_provenance_mut(usize::MAX);

/// Why a configuration is refused.
pub enum ConfError {
    /// What `nginx -t` is to print.
    Message(String),
    /// A function of nginx has failed, and has logged the cause itself.
    Logged,
}

pub type ConfResult<T> = Result<T, ConfError>;

impl From<String> for ConfError {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<&str> for ConfError {
    fn from(message: &str) -> Self {
        Self::Message(message.to_owned())
    }
}

impl From<NoMemory> for ConfError {
    fn from(_: NoMemory) -> Self {
        Self::Logged
    }
}

/// The configuration being read, as one callback sees it.
#[derive(Clone, Copy)]
pub struct Conf<'c> {
    raw: *mut ngx_conf_t,
    lifetime: PhantomData<fn(&'c ()) -> &'c ()>,
}

impl<'c> Conf<'c> {
    /// # Safety
    /// nginx has just passed `raw` to a callback, and the handle is not kept past it.
    pub unsafe fn new(raw: *mut ngx_conf_t) -> Self {
        Self {
            raw,
            lifetime: PhantomData,
        }
    }

    pub fn as_ptr(self) -> *mut ngx_conf_t {
        self.raw
    }

    fn get(&self) -> &ngx_conf_t {
        // SAFETY: it is live, and no borrow is held across a call into nginx.
        unsafe { &*self.raw }
    }

    pub fn cycle(self) -> *mut ngx_cycle_t {
        self.get().cycle
    }

    /// Whether the directive stands in a `location` block.
    pub fn is_in_location(self) -> bool {
        self.get().module_type == NGX_HTTP_MODULE as ngx_uint_t
            && self.get().cmd_type == NGX_HTTP_LOC_CONF as ngx_uint_t
    }

    /// Keeps a value for as long as this configuration is in use.
    pub fn keep<T: 'c>(self, value: T) -> Result<&'c mut T, NoMemory> {
        // SAFETY: this is the configuration's own pool.
        unsafe { Pool::new(self.get().pool) }.keep(value)
    }

    /// The same, in the form in which a `create_conf` callback returns it.
    pub fn keep_raw<T: 'c>(self, value: T) -> *mut c_void {
        self.keep(value)
            .map_or(ptr::null_mut(), |kept| ptr::from_mut(kept).cast())
    }

    /// The directive's arguments, without its name.
    pub fn args(self) -> Vec<&'c [u8]> {
        // SAFETY: `args` is an array of strings in the configuration's pool.
        unsafe {
            let words = (*self.get().args).as_slice::<ngx_str_t>();
            words.iter().skip(1).map(|word| bytes(*word)).collect()
        }
    }

    /// "FILE:LINE", for an error that shows only when the whole configuration is read.
    pub fn place(self) -> String {
        // SAFETY: during a callback there is a file being read.
        let file = unsafe { &*self.get().conf_file };
        // SAFETY: its name lasts for as long as it is being read.
        let name = unsafe { bytes(file.file.name) };
        format!("{}:{}", String::from_utf8_lossy(name), file.line)
    }

    /// A path, made absolute from nginx's prefix.
    pub fn full_path(self, path: &[u8]) -> ConfResult<PathBuf> {
        let mut name = ngx_str(path);
        // SAFETY: the cycle is live. The name stays as it is, or is replaced by one in the cycle's pool.
        unsafe {
            if ngx_conf_full_name(self.cycle(), &mut name, 0) != OK {
                return Err(ConfError::Logged);
            }
            Ok(OsStr::from_bytes(bytes(name)).into())
        }
    }

    /// Runs a callback's work, logs its error, and returns what nginx expects of a directive.
    pub fn run(self, work: impl FnOnce() -> ConfResult<()>) -> *mut c_char {
        match guard(Err("internal error".into()), work) {
            Ok(()) => return ptr::null_mut(),
            Err(ConfError::Logged) => {}
            // SAFETY: the configuration is being read, and the format takes a length and a pointer.
            Err(ConfError::Message(text)) => unsafe {
                let level = NGX_LOG_EMERG as ngx_uint_t;
                ngx_conf_log_error(
                    level,
                    self.raw,
                    0,
                    c"%*s".as_ptr(),
                    text.len(),
                    text.as_ptr(),
                );
            },
        }
        CONF_ERROR
    }
}
