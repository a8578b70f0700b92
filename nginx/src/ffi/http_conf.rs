//! What this module keeps for an `http` block as a whole, and how it reaches nginx's own settings.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;

use nginx_sys::*;

use super::conf::Conf;
use super::module::{ModuleIndex, element};

pub static HTTP_INDEX: ModuleIndex = ModuleIndex::new();

/// The module's main configuration. Each hook fills in its part as it is installed.
#[derive(Default)]
pub struct HttpConf {
    /// It is `None` while the block has no zone. No hook is installed then.
    pub hidden: Option<HiddenVariables>,
    /// A handler of a rewrite phase is running, and will return to this module.
    pub in_rewrite_handler: Cell<bool>,
    pub realip: Option<Realip>,
    /// A request can leave some location before its checks have run.
    pub needs_location_tracking: bool,
    /// Some block has `bloom_blocklist_report`.
    pub has_reports: bool,
    /// For each array of error pages, the one that notes the location.
    pub error_pages: BTreeMap<*mut ngx_array_t, *mut ngx_array_t>,
}

/// An internal redirect clears a module's context, but not the variables. So what must last is kept
/// as the values of variables that no configuration can name. These are their indexes.
#[derive(Clone, Copy)]
pub struct HiddenVariables {
    pub state: usize,
    pub noted_location: usize,
}

/// nginx's realip module.
#[derive(Clone, Copy)]
pub struct Realip {
    pub handler: unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t,
    pub ctx_index: ngx_uint_t,
}

/// The arrays of configurations of the block being read.
///
/// # Safety
/// That block is `http`, or lies in it.
pub unsafe fn context(conf: Conf<'_>) -> ngx_http_conf_ctx_t {
    // SAFETY: there, this is what `ctx` points at.
    unsafe { *(*conf.as_ptr()).ctx.cast() }
}

/// The arrays of configurations of a cycle's `http` block, if it has one.
///
/// # Safety
/// The cycle is live, and its configuration has been read.
pub unsafe fn context_of_cycle(cycle: *const ngx_cycle_t) -> Option<ngx_http_conf_ctx_t> {
    // SAFETY: the http module's configuration is null, or this structure.
    unsafe {
        let context =
            *element::<ngx_http_conf_ctx_t>((*cycle).conf_ctx.cast(), ngx_http_module.index);
        context.as_ref().copied()
    }
}

/// The configuration of nginx's own core module, from an array of main, server or location ones.
///
/// # Safety
/// The array is live, and `T` is the type for its level.
#[inline(always)]
pub unsafe fn core_conf<T>(array: *mut *mut c_void) -> *mut T {
    // SAFETY: the caller promises it.
    unsafe { *element(array, ngx_http_core_module.ctx_index) }
}
