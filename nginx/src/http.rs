//! The `http` module: its directives, and where its handlers go.

mod filters;
mod handlers;
mod metrics;
mod prefetch;
mod request;

use std::ffi::c_void;
use std::ptr;

use ngx::ffi::*;

use crate::boundary::{Conf, ConfResult, ERROR, OK, command, slot};
use crate::directives::{
    CheckDirective, LogLevelDirective, MatchDirective, ZoneDirective, create_level, merge_level,
    set,
};
use crate::registry::Registry;
use crate::variables;
use handlers::Hooks;
use metrics::MetricsDirective;
use request::Request;

const ANYWHERE: u32 = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF;
const LEVEL: usize = NGX_HTTP_LOC_CONF_OFFSET;

static mut COMMANDS: [ngx_command_t; 6] = [
    command(
        c"bloom_blocklist_zone",
        NGX_HTTP_MAIN_CONF | NGX_CONF_1MORE,
        LEVEL,
        set::<Request, ZoneDirective>,
    ),
    command(
        c"bloom_blocklist",
        ANYWHERE | NGX_CONF_1MORE,
        LEVEL,
        set::<Request, CheckDirective>,
    ),
    command(
        c"bloom_blocklist_match",
        NGX_HTTP_MAIN_CONF | NGX_CONF_2MORE,
        LEVEL,
        set::<Request, MatchDirective>,
    ),
    command(
        c"bloom_blocklist_log_level",
        ANYWHERE | NGX_CONF_TAKE1,
        LEVEL,
        set::<Request, LogLevelDirective>,
    ),
    command(
        c"bloom_blocklist_metrics",
        NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
        LEVEL,
        set::<Request, MetricsDirective>,
    ),
    ngx_command_t::empty(),
];

static CONTEXT: ngx_http_module_t = ngx_http_module_t {
    preconfiguration: None,
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create_hooks),
    init_main_conf: None,
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: Some(create_level::<Request>),
    merge_loc_conf: Some(merge_level::<Request>),
};

pub static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: NGX_HTTP_MODULE as ngx_uint_t,
    ..ngx_module_t::default()
};

/// The arrays of the block being read.
fn context(conf: Conf) -> ngx_http_conf_ctx_t {
    // SAFETY: inside `http`, this is what `ctx` points at.
    unsafe { *(*conf.as_ptr()).ctx.cast() }
}

unsafe extern "C" fn create_hooks(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx's own argument.
    unsafe { Conf::new(cf) }
        .keep(Hooks::default())
        .map_or(ptr::null_mut(), |hooks| ptr::from_mut(hooks).cast())
}

unsafe extern "C" fn postconfiguration(cf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx's own argument.
    let conf = unsafe { Conf::new(cf) };
    if conf.conclude(|| install(conf)).is_null() {
        OK
    } else {
        ERROR
    }
}

fn install(conf: Conf) -> ConfResult<()> {
    variables::add_outcome::<Request>(conf)?;
    filters::install();
    let main = context(conf).main_conf;
    // SAFETY: both modules have made their main configurations, and nothing else refers to them now.
    let (hooks, core) = unsafe {
        (
            &mut **slot::<Hooks>(main, &raw const MODULE),
            &mut **slot::<ngx_http_core_main_conf_t>(main, &raw const ngx_http_core_module),
        )
    };
    // Names as long as this module's crowd the default buckets, and nginx would warn at each start.
    core.variables_hash_bucket_size = core.variables_hash_bucket_size.max(128);
    if Registry::of(conf)
        .zones()
        .iter()
        .any(|zone| zone.block == "http")
    {
        hooks.install(core, Registry::of(conf).has_location_checks.get())?;
        hooks.prefetch.install(conf, &core.headers_in_hash)?;
        hooks.slots = Some(request::Slots::reserve(conf)?);
    }
    Ok(())
}
