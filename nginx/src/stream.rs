//! The `stream` module, for TCP and UDP.
//!
//! nginx resolves every symbol as it loads a module, and may have no stream module, or load it
//! later. So this file names none of its symbols, and looks them up inside a `stream` block.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use bloom_blocklist_core::map::Client;
use ngx::ffi::*;

use crate::boundary::{
    self, Conf, ConfResult, DECLINED, ERROR, INTERNAL_ERROR, Log, OK, Pool, bytes, command, guard,
    ngx_str, run_last, slot,
};
use crate::check::{Exchange, Level, Progress};
use crate::directives::{
    CheckDirective, LogLevelDirective, MatchDirective, ZoneDirective, create_level, merge_level,
    set,
};
use crate::variables::{self, Getter, Variables};

const ANYWHERE: u32 = NGX_STREAM_MAIN_CONF | NGX_STREAM_SRV_CONF;
const LEVEL: usize = NGX_STREAM_SRV_CONF_OFFSET;

static mut COMMANDS: [ngx_command_t; 5] = [
    command(
        c"bloom_blocklist_zone",
        NGX_STREAM_MAIN_CONF | NGX_CONF_1MORE,
        LEVEL,
        set::<Session, ZoneDirective>,
    ),
    command(
        c"bloom_blocklist",
        ANYWHERE | NGX_CONF_1MORE,
        LEVEL,
        set::<Session, CheckDirective>,
    ),
    command(
        c"bloom_blocklist_match",
        NGX_STREAM_MAIN_CONF | NGX_CONF_2MORE,
        LEVEL,
        set::<Session, MatchDirective>,
    ),
    command(
        c"bloom_blocklist_log_level",
        ANYWHERE | NGX_CONF_TAKE1,
        LEVEL,
        set::<Session, LogLevelDirective>,
    ),
    ngx_command_t::empty(),
];

static CONTEXT: ngx_stream_module_t = ngx_stream_module_t {
    preconfiguration: None,
    postconfiguration: Some(postconfiguration),
    create_main_conf: Some(create_hooks),
    init_main_conf: None,
    create_srv_conf: Some(create_level::<Session>),
    merge_srv_conf: Some(merge_level::<Session>),
};

pub static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut COMMANDS).cast(),
    type_: NGX_STREAM_MODULE as ngx_uint_t,
    ..ngx_module_t::default()
};

type Raw = ngx_stream_session_t;
type Template = ngx_stream_complex_value_t;

/// What the stream module offers, and what this one has taken the place of.
struct Hooks {
    core: *const ngx_module_t,
    add_variable: unsafe extern "C" fn(
        *mut ngx_conf_t,
        *mut ngx_str_t,
        ngx_uint_t,
    ) -> *mut ngx_stream_variable_t,
    compile: unsafe extern "C" fn(*mut ngx_stream_compile_complex_value_t) -> ngx_int_t,
    evaluate: unsafe extern "C" fn(*mut Raw, *const Template, *mut ngx_str_t) -> ngx_int_t,
    finalize: unsafe extern "C" fn(*mut Raw, ngx_uint_t),
    /// The content handler of each server with checks, by the server's configurations.
    contents: std::collections::BTreeMap<*mut *mut c_void, ngx_stream_content_handler_pt>,
}

/// # Safety
/// The symbol has the type `T`, a pointer.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe {
        NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
            .map(|found| std::mem::transmute_copy(&found))
    }
}

fn main_conf<T>(conf: Conf, module: *const ngx_module_t) -> *mut T {
    // SAFETY: inside `stream`, this is what `ctx` points at, and every module has been numbered.
    unsafe {
        *slot(
            (*(*conf.as_ptr()).ctx.cast::<ngx_stream_conf_ctx_t>()).main_conf,
            module,
        )
    }
}

unsafe extern "C" fn create_hooks(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx's own argument; the types are those of ngx_stream.h.
    let hooks = || unsafe {
        Conf::new(cf).pool().keep(Hooks {
            core: symbol(c"ngx_stream_core_module")?,
            add_variable: symbol(c"ngx_stream_add_variable")?,
            compile: symbol(c"ngx_stream_compile_complex_value")?,
            evaluate: symbol(c"ngx_stream_complex_value")?,
            finalize: symbol(c"ngx_stream_finalize_session")?,
            contents: Default::default(),
        })
    };
    hooks().map_or(ptr::null_mut(), |hooks| ptr::from_mut(hooks).cast())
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
    // Not in preconfiguration, which may come before the stream module's own.
    variables::add_outcome::<Session>(conf)?;
    // SAFETY: all configurations are made and merged, and nothing else refers to them now.
    unsafe {
        let hooks = &mut *main_conf::<Hooks>(conf, &raw const MODULE);
        let core = &mut *main_conf::<ngx_stream_core_main_conf_t>(conf, hooks.core);
        for &server in core.servers.as_slice::<*mut ngx_stream_core_srv_conf_t>() {
            let configurations = (*(*server).ctx).srv_conf;
            let level = &**slot::<Level<Session>>(configurations, &raw const MODULE);
            if !level.checks().is_empty() && (*server).handler.is_some() {
                hooks
                    .contents
                    .insert(configurations, (*server).handler.replace(before_content));
            }
        }
        // Before the access phase, where an "allow" would skip every later handler.
        let preaccess =
            &mut core.phases[ngx_stream_phases_NGX_STREAM_PREACCESS_PHASE as usize].handlers;
        run_last::<ngx_stream_handler_pt>(preaccess, Some(on_access))
    }
}

unsafe extern "C" fn on_access(s: *mut Raw) -> ngx_int_t {
    // SAFETY: nginx's own argument, which always has a server's configuration.
    let level = unsafe { &**slot::<Level<Session>>((*s).srv_conf, &raw const MODULE) };
    guard(INTERNAL_ERROR, || level.run(Session(s)).unwrap_or(DECLINED))
}

/// From nginx 1.25.5 on, the TLS server name can choose another server after the access phase.
unsafe extern "C" fn before_content(s: *mut Raw) {
    let hooks = Session(s).hooks();
    // SAFETY: nginx's own argument, passed on as nginx would have.
    unsafe {
        match (on_access(s), hooks.contents.get(&(*s).srv_conf)) {
            (DECLINED, Some(Some(content))) => content(s),
            (status, _) => (hooks.finalize)(s, status.try_into().unwrap_or(500)),
        }
    }
}

/// Live for as long as the callback that it was passed to.
#[derive(Clone, Copy)]
pub struct Session(*mut Raw);

impl Session {
    fn hooks(self) -> &'static Hooks {
        // SAFETY: a session always has the main configuration.
        unsafe { &**slot((*self.0).main_conf, &raw const MODULE) }
    }
}

impl Exchange for Session {
    const BLOCK: &'static str = "stream";
    type Template = Template;

    fn compile(conf: Conf, text: &'static [u8]) -> ConfResult<&'static Template> {
        // SAFETY: both structures start zeroed, as nginx expects, and the result is in the pool.
        unsafe {
            let (template, mut text) = (conf.keep(std::mem::zeroed())?, ngx_str(text));
            let mut job = ngx_stream_compile_complex_value_t {
                cf: conf.as_ptr(),
                value: &mut text,
                complex_value: template,
                ..std::mem::zeroed()
            };
            if ((*main_conf::<Hooks>(conf, &raw const MODULE)).compile)(&mut job) == OK {
                Ok(template)
            } else {
                Err(String::new())
            }
        }
    }

    fn evaluate(self, template: &Template) -> Option<&'static [u8]> {
        let mut value = ngx_str_t::empty();
        // SAFETY: nginx only reads the template, and the value lasts as long as the session.
        unsafe {
            ((self.hooks().evaluate)(self.0, template, &mut value) == OK).then(|| bytes(value))
        }
    }

    fn client(self) -> Option<Client> {
        // SAFETY: a live session has a live connection.
        unsafe { boundary::client((*self.0).connection) }
    }

    fn url(self) -> Option<(&'static [u8], &'static [u8])> {
        None
    }

    fn pool(self) -> Pool {
        // SAFETY: the connection's pool lasts as long as the session.
        unsafe { Pool::new((*(*self.0).connection).pool) }
    }

    fn log(self) -> Log {
        // SAFETY: a live session has a live connection.
        unsafe { Log::new((*(*self.0).connection).log) }
    }

    fn progress(self) -> Option<&'static Progress<Self>> {
        // SAFETY: the context starts null, and only `set_progress` writes it.
        unsafe { (*slot::<Progress<Self>>((*self.0).ctx, &raw const MODULE)).as_ref() }
    }

    fn set_progress(self, progress: &'static Progress<Self>) {
        // SAFETY: the context is this module's own.
        unsafe { *slot((*self.0).ctx, &raw const MODULE) = ptr::from_ref(progress).cast_mut() };
    }
}

impl Variables for Session {
    type Raw = Raw;

    unsafe fn from_raw(raw: *mut Raw) -> Self {
        Self(raw)
    }

    fn add_variable(
        conf: Conf,
        name: &'static [u8],
        cacheable: bool,
        getter: Getter<Raw>,
        data: usize,
    ) -> ConfResult<()> {
        let flags = if cacheable {
            0
        } else {
            NGX_STREAM_VAR_NOCACHEABLE as ngx_uint_t
        };
        // SAFETY: the configuration is being read, and nginx copies the name.
        let variable = unsafe {
            ((*main_conf::<Hooks>(conf, &raw const MODULE)).add_variable)(
                conf.as_ptr(),
                &mut ngx_str(name),
                flags,
            )
            .as_mut()
        };
        let variable = variable.ok_or_else(String::new)?;
        (variable.get_handler, variable.data) = (Some(getter), data);
        Ok(())
    }
}
