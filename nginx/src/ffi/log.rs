//! nginx's error log.

use std::fmt;
use std::marker::PhantomData;

use bloom_blocklist_core::check::{Log, LogLevel};
use nginx_sys::*;

/// An error log that lives for `'l`.
#[derive(Clone, Copy)]
pub struct ErrorLog<'l> {
    raw: *mut ngx_log_t,
    lifetime: PhantomData<&'l ngx_log_t>,
}

impl ErrorLog<'_> {
    /// # Safety
    /// The log outlives the handle.
    #[inline(always)]
    pub unsafe fn new(raw: *mut ngx_log_t) -> Self {
        Self {
            raw,
            lifetime: PhantomData,
        }
    }

    /// Logs at one of nginx's levels. The message is formatted only if that level is logged.
    #[inline(always)]
    pub fn write(self, level: u32, message: fmt::Arguments<'_>) {
        // SAFETY: the log is live.
        if unsafe { (*self.raw).log_level } >= level as ngx_uint_t {
            self.format_and_write(level, message);
        }
    }

    #[cold]
    fn format_and_write(self, level: u32, message: fmt::Arguments<'_>) {
        let text = message.to_string();
        let format = c"bloom_blocklist: %*s";
        // SAFETY: the log is live, and the format takes a length and a pointer. The text is an
        // argument, so nothing in it is read as a format.
        unsafe {
            ngx_log_error_core(
                level as ngx_uint_t,
                self.raw,
                0,
                format.as_ptr(),
                text.len(),
                text.as_ptr(),
            )
        };
    }
}

impl Log for ErrorLog<'_> {
    #[inline(always)]
    fn log(&self, level: LogLevel, message: fmt::Arguments<'_>) {
        let level = match level {
            LogLevel::Info => NGX_LOG_INFO,
            LogLevel::Notice => NGX_LOG_NOTICE,
            LogLevel::Warn => NGX_LOG_WARN,
            LogLevel::Error => NGX_LOG_ERR,
        };
        self.write(level, message);
    }
}
