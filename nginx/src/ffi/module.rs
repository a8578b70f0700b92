//! What every nginx module needs: return codes, commands, and its place in nginx's arrays.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::*;

use super::text::ngx_str;

pub const OK: ngx_int_t = NGX_OK as ngx_int_t;
pub const ERROR: ngx_int_t = NGX_ERROR as ngx_int_t;
pub const AGAIN: ngx_int_t = NGX_AGAIN as ngx_int_t;
pub const DONE: ngx_int_t = NGX_DONE as ngx_int_t;
pub const DECLINED: ngx_int_t = NGX_DECLINED as ngx_int_t;

/// Runs work that nginx has called. A panic that reached nginx would end the worker, with all its
/// connections.
#[inline(always)]
pub fn guard<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(on_panic)
}

/// The number that nginx has given one of these modules, for finding its element in an array of
/// configurations or contexts. It stays the same for as long as the module is loaded.
///
/// It is no atomic, because the compiler would then repeat each lookup that starts from it.
pub struct ModuleIndex(Cell<usize>);

// SAFETY: only nginx's main thread calls into the module.
unsafe impl Sync for ModuleIndex {}

impl ModuleIndex {
    pub const fn new() -> Self {
        Self(Cell::new(0))
    }

    /// The module does this as it creates its first configuration.
    pub fn set(&self, index: ngx_uint_t) {
        self.0.set(index);
    }

    /// # Safety
    /// As for [`element`].
    #[inline(always)]
    pub unsafe fn element<T>(&self, array: *mut *mut c_void) -> *mut *mut T {
        // SAFETY: the caller promises it.
        unsafe { element(array, self.0.get()) }
    }
}

/// A module's element of one of nginx's arrays of configurations or contexts.
///
/// # Safety
/// The array is live, and has an element for each module of this one's type.
#[inline(always)]
pub unsafe fn element<T>(array: *mut *mut c_void, index: ngx_uint_t) -> *mut *mut T {
    // SAFETY: the caller promises it.
    unsafe { array.add(index).cast() }
}

type Setter = unsafe extern "C" fn(*mut ngx_conf_t, *mut ngx_command_t, *mut c_void) -> *mut c_char;

/// A directive. `conf` says which of the module's configurations `set` is given.
pub const fn command(name: &'static CStr, flags: u32, conf: usize, set: Setter) -> ngx_command_t {
    ngx_command_t {
        name: ngx_str(name.to_bytes()),
        type_: flags as ngx_uint_t,
        set: Some(set),
        conf,
        ..ngx_command_t::empty()
    }
}

/// Adds a handler that runs before those that its phase has so far.
///
/// # Safety
/// `handlers` is a phase's live array of `T`.
pub unsafe fn add_first<T>(handlers: &mut ngx_array_t, handler: T) -> Result<(), NoMemory> {
    // SAFETY: the caller promises it. nginx runs a phase's handlers from the array's end.
    unsafe {
        let place = std::ptr::NonNull::new(ngx_array_push(handlers).cast::<T>());
        place.ok_or(NoMemory)?.write(handler);
    }
    Ok(())
}

/// Adds a handler that runs after all others of its phase, those of modules that load later too.
///
/// # Safety
/// As for [`add_first`].
pub unsafe fn add_last<T>(handlers: &mut ngx_array_t, handler: T) -> Result<(), NoMemory> {
    // SAFETY: the caller promises it.
    unsafe {
        add_first(handlers, handler)?;
        handlers.as_slice_mut::<T>().rotate_right(1);
    }
    Ok(())
}
