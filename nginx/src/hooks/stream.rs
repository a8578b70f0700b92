//! The `stream` module, for TCP and UDP.
//!
//! A session is checked in two places. Checks without variables run before the access phase, so that
//! a banned client costs no TLS handshake. The others wait until the content handler, because nginx
//! remembers a variable's first value, and the TLS name is not known sooner.

use std::ffi::c_void;
use std::ptr;

use bloom_blocklist_core::check;
use nginx_sys::*;

use super::blocks::{self, set};
use crate::block::BlockConf;
use crate::directives::{CheckDirective, LogLevelDirective, MatchDirective, ZoneDirective};
use crate::ffi::conf::{Conf, ConfResult};
use crate::ffi::module::{DECLINED, ERROR, OK, add_last, command, element};
use crate::ffi::protocol::Protocol;
use crate::ffi::session::{STREAM_INDEX, Stream, StreamConf};
use crate::variables::add_outcome_variables;

const MAIN: u32 = NGX_STREAM_MAIN_CONF;
const ANYWHERE: u32 = NGX_STREAM_MAIN_CONF | NGX_STREAM_SRV_CONF;
const BLOCK: usize = NGX_STREAM_SRV_CONF_OFFSET;

static mut COMMANDS: [ngx_command_t; 5] = [
    command(
        c"bloom_blocklist_zone",
        MAIN | NGX_CONF_1MORE,
        BLOCK,
        set::<Stream, ZoneDirective>,
    ),
    command(
        c"bloom_blocklist",
        ANYWHERE | NGX_CONF_1MORE,
        BLOCK,
        set::<Stream, CheckDirective>,
    ),
    command(
        c"bloom_blocklist_match",
        MAIN | NGX_CONF_2MORE,
        BLOCK,
        set::<Stream, MatchDirective>,
    ),
    command(
        c"bloom_blocklist_log_level",
        ANYWHERE | NGX_CONF_TAKE1,
        BLOCK,
        set::<Stream, LogLevelDirective>,
    ),
    ngx_command_t::empty(),
];

static CONTEXT: ngx_stream_module_t = ngx_stream_module_t {
    preconfiguration: None,
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create_main_conf),
    init_main_conf: None,
    create_srv_conf: Some(blocks::create::<Stream>),
    merge_srv_conf: Some(blocks::merge::<Stream>),
};

pub static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: NGX_STREAM_MODULE as ngx_uint_t,
    ..ngx_module_t::default()
};

unsafe extern "C" fn create_main_conf(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx has numbered the module, and has just passed its configuration.
    let conf = unsafe {
        STREAM_INDEX.set(MODULE.ctx_index);
        Conf::new(cf)
    };
    let mut created = ptr::null_mut();
    conf.run(|| {
        created = conf.keep_raw(StreamConf::find()?);
        Ok(())
    });
    created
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
    // Preconfiguration is too soon for this, as it may come before the stream module's own.
    add_outcome_variables::<Stream>(conf)?;
    // SAFETY: all configurations of the stream block are made and merged, and nothing else refers to them now.
    unsafe {
        let own = &mut *StreamConf::of(conf);
        let core = &mut **element::<ngx_stream_core_main_conf_t>(
            StreamConf::all(conf),
            (*own.core_module).ctx_index,
        );
        for &server in core.servers.as_slice::<*mut ngx_stream_core_srv_conf_t>() {
            let configurations = (*(*server).ctx).srv_conf;
            let block: &BlockConf<ngx_stream_complex_value_t> =
                &**STREAM_INDEX.element(configurations);
            // A handler in the preread phase would not do, since ssl_preread ends that phase.
            if let Some(handler) = (*server).handler
                && !block.checks().is_empty()
            {
                own.content_handlers.insert(configurations, handler);
                (*server).handler = Some(before_content);
            }
        }
        // In the access phase itself, an "allow" would skip every later handler.
        let preaccess = &mut core.phases[ngx_stream_phases_NGX_STREAM_PREACCESS_PHASE as usize];
        add_last::<ngx_stream_handler_pt>(&mut preaccess.handlers, Some(before_access))?;
    }
    Ok(())
}

unsafe extern "C" fn before_access(s: *mut ngx_stream_session_t) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let session = unsafe { Stream::exchange(s) };
    let block = session.block();
    let refusal = check::run(
        block.checks_without_variables(),
        session,
        block.refusal_level(),
    );
    refusal.map_or(DECLINED, |status| status as ngx_int_t)
}

/// This also runs the checks of a server that the TLS name has chosen, as it can from nginx 1.25.5 on.
unsafe extern "C" fn before_content(s: *mut ngx_stream_session_t) {
    // SAFETY: nginx has just passed it.
    let session = unsafe { Stream::exchange(s) };
    let block = session.block();
    let refusal = check::run(block.checks(), session, block.refusal_level());
    let own = session.stream_conf();
    // SAFETY: the session is passed on as nginx would have, and is not used afterwards.
    unsafe {
        match (refusal, own.content_handlers.get(&(*s).srv_conf)) {
            (None, Some(handler)) => handler(s),
            _ => (own.finalize)(s, refusal.unwrap_or(500).into()),
        }
    }
}
