//! Where a cycle keeps its zones, and the memory in which all workers count.

use std::ptr;
use std::sync::OnceLock;

use bloom_blocklist_core::check::{CounterRow, CounterTable};
use nginx_sys::*;

use crate::ffi::module::{ModuleIndex, OK};
use crate::ffi::text::ngx_str;
use crate::registry::Registry;

/// The core module's place among all modules.
pub static CORE_INDEX: ModuleIndex = ModuleIndex::new();

/// The master maps these once, so that counts last through reloads.
static ROWS: OnceLock<&'static [CounterRow]> = OnceLock::new();

/// # Safety
/// The cycle is live, and has loaded this module.
pub unsafe fn registry(cycle: *const ngx_cycle_t) -> *mut Registry {
    // SAFETY: the core module's configuration is a registry.
    unsafe { *CORE_INDEX.element((*cycle).conf_ctx.cast()) }
}

/// Maps the counters, unless an earlier configuration has.
///
/// # Safety
/// The log is live.
pub unsafe fn map_counters(log: *mut ngx_log_t) -> Result<(), String> {
    if ROWS.get().is_some() {
        return Ok(());
    }
    let mut memory = ngx_shm_t {
        addr: ptr::null_mut(),
        size: CounterTable::ROWS * size_of::<CounterRow>(),
        name: ngx_str(b"bloom_blocklist"),
        log,
        exists: 0,
    };
    // SAFETY: nginx maps so many zeroed, page-aligned bytes, which are never unmapped. A row is
    // only atomics, and is valid when zeroed.
    unsafe {
        if ngx_shm_alloc(&mut memory) != OK {
            return Err("cannot map the counters".to_owned());
        }
        ROWS.get_or_init(|| std::slice::from_raw_parts(memory.addr.cast(), CounterTable::ROWS));
    }
    Ok(())
}

/// The counters, as this worker sees them.
pub fn counters() -> CounterTable {
    // SAFETY: it is set before the worker starts, and never again in it. No two live workers share
    // one, not even an old and a new.
    let worker = unsafe { ngx_process_slot };
    CounterTable::new(ROWS.get().copied().unwrap_or_default(), worker as u64)
}
