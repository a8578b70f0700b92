//! The core module: it opens the zones' maps in the master, and keeps them fresh in each worker.

use std::ffi::{c_char, c_void};
use std::ptr;

use bloom_blocklist_core::map::Follower;
use nginx_sys::*;

use super::{http, reports, zones};
use crate::ffi::conf::CONF_ERROR;
use crate::ffi::log::ErrorLog;
use crate::ffi::module::{ERROR, OK, element, guard};
use crate::ffi::pool::Pool;
use crate::ffi::text::ngx_str;
use crate::ffi::worker_user::WorkerUser;
use crate::registry::Registry;

static mut CONTEXT: ngx_core_module_t = ngx_core_module_t {
    name: ngx_str(b"bloom_blocklist"),
    create_conf: Some(create_conf),
    init_conf: Some(init_conf),
};

pub static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw mut CONTEXT).cast(),
    type_: NGX_CORE_MODULE as ngx_uint_t,
    init_process: Some(init_process),
    exit_process: Some(reports::finish),
    ..ngx_module_t::default()
};

unsafe extern "C" fn create_conf(cycle: *mut ngx_cycle_t) -> *mut c_void {
    // SAFETY: nginx has numbered the module, and has just passed the cycle.
    let pool = unsafe {
        zones::CORE_INDEX.set(MODULE.index);
        Pool::new((*cycle).pool)
    };
    pool.keep(Registry::default())
        .map_or(ptr::null_mut(), |registry| ptr::from_mut(registry).cast())
}

/// This is the first moment at which the worker user is known, and the last at which an error spares
/// the running workers.
unsafe extern "C" fn init_conf(cycle: *mut ngx_cycle_t, registry: *mut c_void) -> *mut c_char {
    // "nginx -s" reads the configuration only to find the master. It must work whatever state the maps are in.
    // SAFETY: it is set before the configuration is read.
    if unsafe { ngx_process } == NGX_PROCESS_SIGNALLER as ngx_uint_t {
        return ptr::null_mut();
    }
    // SAFETY: nginx has just passed the cycle, and the log is the cycle's.
    let log = unsafe { ErrorLog::new((*cycle).log) };
    // SAFETY: nginx has just passed both, and every block and its own core module are configured by now.
    let outcome = guard(Err("internal error".to_owned()), || unsafe {
        let core = *element::<ngx_core_conf_t>((*cycle).conf_ctx.cast(), ngx_core_module.index);
        let registry = &*registry.cast::<Registry>();
        registry.open_maps(WorkerUser::of(&*core).as_ref(), log)?;
        http::finish_configuration(cycle)?;
        zones::map_counters((*cycle).log)
    });
    match outcome {
        Ok(()) => ptr::null_mut(),
        Err(message) => {
            log.write(NGX_LOG_EMERG, format_args!("{message}"));
            CONF_ERROR
        }
    }
}

struct Timer {
    event: ngx_event_t,
    /// nginx's debug log reads a timer's data as a connection.
    connection: ngx_connection_t,
}

/// A timer that has no handler yet, and lasts as long as the cycle.
///
/// # Safety
/// The cycle is live for `'c`.
unsafe fn new_timer<'c>(cycle: *mut ngx_cycle_t) -> Option<&'c mut ngx_event_t> {
    // SAFETY: the caller promises it, and a timer is valid when zeroed.
    unsafe {
        let timer = Pool::new((*cycle).pool)
            .keep::<Timer>(std::mem::zeroed())
            .ok()?;
        timer.event.log = (*cycle).log;
        timer.event.data = (&raw mut timer.connection).cast();
        // A worker that is shutting down waits for every timer that is not cancelable.
        timer.event.set_cancelable(1);
        Some(&mut timer.event)
    }
}

unsafe extern "C" fn init_process(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx has just passed the cycle, which lasts for the life of the worker.
    unsafe {
        let registry = &*zones::registry(cycle);
        if ngx_process == NGX_PROCESS_HELPER as ngx_uint_t || registry.zones().next().is_none() {
            return OK;
        }
        for zone in registry.zones() {
            zone.count_in(zones::counters());
        }
        let (Some(refresh_timer), Some(report_timer)) = (new_timer(cycle), new_timer(cycle)) else {
            return ERROR;
        };
        reports::start(cycle, report_timer);
        refresh_timer.handler = Some(refresh_zones);
        refresh_zones(refresh_timer);
    }
    OK
}

unsafe extern "C" fn refresh_zones(event: *mut ngx_event_t) {
    // SAFETY: a worker runs one cycle, and the event is that of `init_process`.
    unsafe {
        let registry = &*zones::registry(ngx_cycle);
        let log = ErrorLog::new((*event).log);
        for zone in registry.zones() {
            guard((), || zone.refresh(&log));
        }
        ngx_add_timer(event, Follower::INTERVAL.as_millis() as ngx_msec_t);
    }
}
