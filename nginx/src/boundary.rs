//! Safe handles on the nginx objects that `http` and `stream` share.

use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};

use bloom_blocklist_core::map::Client;
use ngx::ffi::*;

pub const OK: ngx_int_t = NGX_OK as ngx_int_t;
pub const ERROR: ngx_int_t = NGX_ERROR as ngx_int_t;
pub const DECLINED: ngx_int_t = NGX_DECLINED as ngx_int_t;
pub const INTERNAL_ERROR: ngx_int_t = 500;

/// A panic that reached nginx would end the worker, with all its connections.
#[inline(always)]
pub fn guard<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(on_panic)
}

pub const fn ngx_str(text: &'static [u8]) -> ngx_str_t {
    ngx_str_t {
        len: text.len(),
        data: text.as_ptr().cast_mut(),
    }
}

/// # Safety
/// The string's bytes stay as they are for `'a`.
#[inline]
pub unsafe fn bytes<'a>(text: ngx_str_t) -> &'a [u8] {
    // SAFETY: the caller's promise; an empty string may have no pointer.
    if text.len == 0 {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(text.data, text.len) }
    }
}

/// A live pool. What is put in it lasts as long as its owner: a configuration or a request.
#[derive(Clone, Copy)]
pub struct Pool(*mut ngx_pool_t);

impl Pool {
    /// # Safety
    /// The pool outlives this handle, and all use of what it returns.
    #[inline]
    pub unsafe fn new(pool: *mut ngx_pool_t) -> Self {
        Self(pool)
    }

    #[inline]
    pub fn keep<T>(self, value: T) -> Option<&'static mut T> {
        const { assert!(align_of::<T>() <= align_of::<usize>()) };
        // SAFETY: the pool is live, and its memory is aligned for `T`, as asserted. A value that
        // needs dropping is dropped with the pool.
        unsafe {
            if std::mem::needs_drop::<T>() {
                return ngx::core::Pool::from_ngx_pool(self.0)
                    .allocate(value)
                    .as_mut();
            }
            let mut place = NonNull::new(ngx_palloc(self.0, size_of::<T>()).cast::<T>())?;
            place.write(value);
            Some(place.as_mut())
        }
    }

    pub fn copy(self, text: &[u8]) -> Option<ngx_str_t> {
        // SAFETY: the pool is live.
        unsafe { ngx_str_t::from_bytes(self.0, text) }
    }
}

#[derive(Clone, Copy)]
pub struct Log(*mut ngx_log_t);

impl Log {
    /// # Safety
    /// The log outlives this handle.
    pub unsafe fn new(log: *mut ngx_log_t) -> Self {
        Self(log)
    }

    pub fn of_cycle() -> Self {
        Self(ngx::log::ngx_cycle_log().as_ptr())
    }

    /// The message is formatted only if the level is logged.
    #[inline(always)]
    pub fn write(self, level: u32, message: impl fmt::Display) {
        // Apart, because its buffer would push its callers' frames onto cold parts of the stack.
        #[cold]
        #[inline(never)]
        fn write(log: *mut ngx_log_t, level: u32, message: &dyn fmt::Display) {
            ngx::ngx_log_error!(level, log, "bloom_blocklist: {message}");
        }
        // SAFETY: the promise of `new`.
        if unsafe { (*self.0).log_level } >= level as ngx_uint_t {
            write(self.0, level, &message);
        }
    }
}

/// The client of a connection, unless it is on a Unix socket.
///
/// # Safety
/// The connection is live.
#[inline]
pub unsafe fn client(connection: *const ngx_connection_t) -> Option<Client> {
    // SAFETY: nginx keeps a whole address of the family that it names.
    unsafe {
        let address = (*connection).sockaddr;
        match i32::from((*address).sa_family) {
            libc::AF_INET => Some(
                IpAddr::from(
                    (*address.cast::<libc::sockaddr_in>())
                        .sin_addr
                        .s_addr
                        .to_ne_bytes(),
                )
                .into(),
            ),
            libc::AF_INET6 => Some(
                IpAddr::from((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr)
                    .to_canonical()
                    .into(),
            ),
            _ => None,
        }
    }
}

/// The configuration being read.
#[derive(Clone, Copy)]
pub struct Conf(*mut ngx_conf_t);

/// A message for `nginx -t`. An empty one means that nginx has already logged the cause.
pub type ConfResult<T> = Result<T, String>;

impl Conf {
    /// # Safety
    /// nginx has just passed `cf` to a callback, and the handle is not kept past it.
    pub unsafe fn new(cf: *mut ngx_conf_t) -> Self {
        Self(cf)
    }

    pub fn as_ptr(self) -> *mut ngx_conf_t {
        self.0
    }

    fn get(&self) -> &ngx_conf_t {
        // SAFETY: the promise of `new`.
        unsafe { &*self.0 }
    }

    pub fn cycle(self) -> *mut ngx_cycle_t {
        self.get().cycle
    }

    pub fn is_in_location(self) -> bool {
        self.get().module_type == NGX_HTTP_MODULE as ngx_uint_t
            && self.get().cmd_type == NGX_HTTP_LOC_CONF as ngx_uint_t
    }

    pub fn pool(self) -> Pool {
        Pool(self.get().pool)
    }

    pub fn keep<T>(self, value: T) -> ConfResult<&'static mut T> {
        self.pool().keep(value).ok_or_else(String::new)
    }

    /// The directive's arguments, without its name.
    pub fn args(self) -> Vec<&'static [u8]> {
        // SAFETY: during a directive `args` is an array of strings in the configuration's pool.
        unsafe {
            (*self.get().args)
                .as_slice::<ngx_str_t>()
                .iter()
                .skip(1)
                .map(|arg| bytes(*arg))
                .collect()
        }
    }

    /// "FILE:LINE", for an error that shows only when the whole configuration is read.
    pub fn place(self) -> String {
        // SAFETY: during a directive there is a file being read.
        let (name, line) = unsafe {
            (
                bytes((*self.get().conf_file).file.name),
                (*self.get().conf_file).line,
            )
        };
        format!("{}:{line}", String::from_utf8_lossy(name))
    }

    /// A path, made absolute from nginx's prefix.
    pub fn full_path(self, path: &'static [u8]) -> ConfResult<&'static [u8]> {
        let mut name = ngx_str(path);
        // SAFETY: the cycle is live, and any new name is put in its pool.
        unsafe {
            (ngx_conf_full_name(self.cycle(), &mut name, 0) == OK)
                .then(|| bytes(name))
                .ok_or_else(String::new)
        }
    }

    /// Runs a callback's work, and turns its outcome into what nginx expects.
    pub fn conclude(self, work: impl FnOnce() -> ConfResult<()>) -> *mut c_char {
        let Err(message) = guard(Err("internal error".to_owned()), work) else {
            return ptr::null_mut();
        };
        if !message.is_empty() {
            ngx::ngx_conf_log_error!(NGX_LOG_EMERG, self.0, "{message}");
        }
        ngx::core::NGX_CONF_ERROR
    }
}

type Setter = unsafe extern "C" fn(*mut ngx_conf_t, *mut ngx_command_t, *mut c_void) -> *mut c_char;

pub const fn command(name: &'static CStr, flags: u32, conf: usize, set: Setter) -> ngx_command_t {
    ngx_command_t {
        name: ngx_str(name.to_bytes()),
        type_: flags as ngx_uint_t,
        set: Some(set),
        conf,
        ..ngx_command_t::empty()
    }
}

/// Makes a handler the last of its phase. nginx runs a phase's handlers from the array's end.
///
/// # Safety
/// `handlers` is a live array of `T`.
pub unsafe fn run_last<T>(handlers: &mut ngx_array_t, handler: T) -> ConfResult<()> {
    // SAFETY: the caller's promise; the new element is written before the array is read.
    unsafe {
        NonNull::new(ngx_array_push(handlers).cast::<T>())
            .ok_or_else(String::new)?
            .write(handler);
        handlers.as_slice_mut::<T>().rotate_right(1);
    }
    Ok(())
}

/// A module's element of one of nginx's arrays of configurations or contexts.
///
/// # Safety
/// The array is live, and has an element for each module of this one's type.
#[inline]
pub unsafe fn slot<T>(array: *mut *mut c_void, module: *const ngx_module_t) -> *mut *mut T {
    // SAFETY: the caller's promise.
    unsafe { array.add((*module).ctx_index).cast() }
}
