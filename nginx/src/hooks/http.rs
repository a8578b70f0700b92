//! The `http` module: its directives, and where its hooks go.
//!
//! Most requests are checked in [`access`]. The other hooks catch those that nginx answers sooner, or
//! sends elsewhere first. `docs/design.md` has the table of which hook catches what.

mod access;
mod error_page;
mod filters;
mod location;
mod log;
mod metrics;
mod realip;
mod refusal;
mod rewrite;

use std::ffi::c_void;

use nginx_sys::*;

use super::blocks::{self, set};
use super::zones;
use crate::directives::{
    CheckDirective, LogLevelDirective, MatchDirective, ReportDirective, ZoneDirective,
};
use crate::ffi::conf::{Conf, ConfResult};
use crate::ffi::http::{Http, reserve_hidden_variables};
use crate::ffi::http_conf::{HTTP_INDEX, HttpConf, context, context_of_cycle, core_conf};
use crate::ffi::module::{ERROR, OK, command};
use crate::ffi::protocol::Protocol;
use crate::variables::add_outcome_variables;

const MAIN: u32 = NGX_HTTP_MAIN_CONF;
const ANYWHERE: u32 = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF;
const BLOCK: usize = NGX_HTTP_LOC_CONF_OFFSET;

static mut COMMANDS: [ngx_command_t; 7] = [
    command(
        c"bloom_blocklist_zone",
        MAIN | NGX_CONF_1MORE,
        BLOCK,
        set::<Http, ZoneDirective>,
    ),
    command(
        c"bloom_blocklist",
        ANYWHERE | NGX_CONF_1MORE,
        BLOCK,
        set::<Http, CheckDirective>,
    ),
    command(
        c"bloom_blocklist_match",
        MAIN | NGX_CONF_2MORE,
        BLOCK,
        set::<Http, MatchDirective>,
    ),
    command(
        c"bloom_blocklist_report",
        ANYWHERE | NGX_CONF_2MORE,
        BLOCK,
        set::<Http, ReportDirective>,
    ),
    command(
        c"bloom_blocklist_log_level",
        ANYWHERE | NGX_CONF_TAKE1,
        BLOCK,
        set::<Http, LogLevelDirective>,
    ),
    command(
        c"bloom_blocklist_metrics",
        NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
        BLOCK,
        metrics::set,
    ),
    ngx_command_t::empty(),
];

static CONTEXT: ngx_http_module_t = ngx_http_module_t {
    preconfiguration: None,
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create_main_conf),
    init_main_conf: None,
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: Some(blocks::create::<Http>),
    merge_loc_conf: Some(merge_loc_conf),
};

pub static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: NGX_HTTP_MODULE as ngx_uint_t,
    init_process: Some(init_process),
    ..ngx_module_t::default()
};

unsafe extern "C" fn create_main_conf(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx has numbered the module, and has just passed its configuration.
    unsafe {
        HTTP_INDEX.set(MODULE.ctx_index);
        Conf::new(cf).keep_raw(HttpConf::default())
    }
}

unsafe extern "C" fn merge_loc_conf(
    cf: *mut ngx_conf_t,
    outer: *mut c_void,
    inner: *mut c_void,
) -> *mut std::ffi::c_char {
    // SAFETY: nginx has just passed them, from within `http`. The context is that of the inner block,
    // whose settings of nginx's core module are merged already.
    unsafe {
        let merged = blocks::merge::<Http>(cf, outer, inner);
        if !merged.is_null() {
            return merged;
        }
        let conf = Conf::new(cf);
        let block: &crate::block::BlockConf<ngx_http_complex_value_t> = &*inner.cast();
        let own: &mut HttpConf = &mut **HTTP_INDEX.element(context(conf).main_conf);
        own.needs_location_tracking |= block.has_location_checks();
        own.has_reports |= !block.reports().is_empty();
        if block.checks().is_empty() {
            return merged;
        }
        conf.run(|| error_page::install(conf, own, &mut *core_conf(context(conf).loc_conf)))
    }
}

unsafe extern "C" fn postconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let conf = unsafe { Conf::new(cf) };
    if conf.run(|| install(conf)).is_null() {
        OK
    } else {
        ERROR
    }
}

fn install(conf: Conf<'_>) -> ConfResult<()> {
    add_outcome_variables::<Http>(conf)?;
    // SAFETY: both modules have made their main configurations, nothing else refers to them now, and
    // nginx has yet to build its phase engine from the handlers.
    unsafe {
        let own: &mut HttpConf = &mut **HTTP_INDEX.element(context(conf).main_conf);
        let core: *mut ngx_http_core_main_conf_t = core_conf(context(conf).main_conf);
        // Names as long as this module's crowd buckets of the default size, and nginx would warn at each start.
        (*core).variables_hash_bucket_size = (*core).variables_hash_bucket_size.max(128);
        if !(*zones::registry(conf.cycle())).has_zones_in(Http::NAME) {
            return Ok(());
        }
        own.hidden = Some(reserve_hidden_variables(conf)?);
        own.realip = realip::find(conf, &*core)?;
        access::install(&mut *core)?;
        if own.has_reports {
            log::install(&mut *core)?;
        }
        if own.needs_location_tracking {
            error_page::add_variable(conf)?;
            location::install(&mut *core)?;
        }
    }
    Ok(())
}

/// The main configurations of a cycle's `http` block, if that has zones.
///
/// # Safety
/// The cycle is live, and its configuration has been read.
unsafe fn main_conf_with_zones(cycle: *const ngx_cycle_t) -> Option<*mut *mut c_void> {
    // SAFETY: the caller promises it.
    unsafe {
        // An `http` block that was read before this module was loaded has no place for it.
        let has_zones = (*zones::registry(cycle)).has_zones_in(Http::NAME);
        has_zones.then_some(context_of_cycle(cycle)?.main_conf)
    }
}

/// Does what must wait until nginx has built its phase engine.
///
/// # Safety
/// The cycle's configuration has just been read.
pub unsafe fn finish_configuration(cycle: *mut ngx_cycle_t) -> Result<(), String> {
    // SAFETY: the caller promises it, and nothing else refers to the core module's configuration now.
    unsafe {
        match main_conf_with_zones(cycle) {
            Some(main_conf) => rewrite::install(&mut *core_conf(main_conf)),
            None => Ok(()),
        }
    }
}

unsafe extern "C" fn init_process(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it, in a process that has yet to serve a request.
    unsafe {
        if main_conf_with_zones(cycle).is_some() {
            filters::install();
        }
    }
    OK
}
