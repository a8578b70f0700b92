//! A TCP or UDP session, and the `stream` side of [`Protocol`].
//!
//! nginx resolves every symbol as it loads a module, and may have no stream module, or load it later.
//! So this file names none of that module's symbols, and looks them up inside a `stream` block.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::marker::PhantomData;

use bloom_blocklist_core::check::{Exchange, Log, LogLevel, NoMemory, State};
use bloom_blocklist_core::entry::RawUrl;
use bloom_blocklist_core::map::Client;
use nginx_sys::*;

use super::conf::{Conf, ConfError, ConfResult};
use super::log::ErrorLog;
use super::module::{ModuleIndex, OK};
use super::pool::Pool;
use super::protocol::{Getter, Protocol};
use super::text::{bytes, ngx_str};
use super::{connection, state};
use crate::block::BlockConf;

pub static STREAM_INDEX: ModuleIndex = ModuleIndex::new();

type Raw = ngx_stream_session_t;
type Expression = ngx_stream_complex_value_t;

/// The module's main configuration: what the stream module offers, and what this one has taken the place of.
pub struct StreamConf {
    pub core_module: *const ngx_module_t,
    add_variable: unsafe extern "C" fn(
        *mut ngx_conf_t,
        *mut ngx_str_t,
        ngx_uint_t,
    ) -> *mut ngx_stream_variable_t,
    compile: unsafe extern "C" fn(*mut ngx_stream_compile_complex_value_t) -> ngx_int_t,
    evaluate: unsafe extern "C" fn(*mut Raw, *const Expression, *mut ngx_str_t) -> ngx_int_t,
    pub finalize: unsafe extern "C" fn(*mut Raw, ngx_uint_t),
    /// The content handler of each server with checks, by the server's array of configurations.
    pub content_handlers: BTreeMap<*mut *mut c_void, unsafe extern "C" fn(*mut Raw)>,
}

impl StreamConf {
    /// Finds the stream module's symbols. nginx loads each module so that all others can.
    pub fn find() -> ConfResult<Self> {
        // SAFETY: each field has the type that nginx's ngx_stream.h gives its symbol.
        unsafe {
            Ok(Self {
                core_module: symbol(c"ngx_stream_core_module")?,
                add_variable: symbol(c"ngx_stream_add_variable")?,
                compile: symbol(c"ngx_stream_compile_complex_value")?,
                evaluate: symbol(c"ngx_stream_complex_value")?,
                finalize: symbol(c"ngx_stream_finalize_session")?,
                content_handlers: BTreeMap::new(),
            })
        }
    }

    /// The main configurations of all stream modules.
    ///
    /// # Safety
    /// The block being read is `stream`, or lies in it.
    pub unsafe fn all(conf: Conf<'_>) -> *mut *mut c_void {
        // SAFETY: there, this is what `ctx` points at.
        unsafe { (*(*conf.as_ptr()).ctx.cast::<ngx_stream_conf_ctx_t>()).main_conf }
    }

    /// # Safety
    /// As for [`StreamConf::all`].
    pub unsafe fn of(conf: Conf<'_>) -> *mut Self {
        // SAFETY: the caller promises it.
        unsafe { *STREAM_INDEX.element(Self::all(conf)) }
    }
}

/// # Safety
/// The symbol has the type `T`, a pointer.
unsafe fn symbol<T: Copy>(name: &CStr) -> ConfResult<T> {
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if found.is_null() {
        return Err(format!("bloom_blocklist cannot find {name:?} in the stream module").into());
    }
    // SAFETY: the caller promises it.
    Ok(unsafe { std::mem::transmute_copy(&found) })
}

pub struct Stream;

impl Protocol for Stream {
    const NAME: &'static str = "stream";
    const HAS_URLS: bool = false;
    const NO_CACHE: ngx_uint_t = NGX_STREAM_VAR_NOCACHEABLE as ngx_uint_t;

    type Raw = Raw;
    type Expression = Expression;
    type Exchange<'r> = Session<'r>;

    unsafe fn exchange<'r>(raw: *mut Raw) -> Session<'r> {
        Session {
            raw,
            lifetime: PhantomData,
        }
    }

    fn compile<'c>(conf: Conf<'c>, text: &'c [u8]) -> ConfResult<Expression> {
        // SAFETY: both structures start zeroed, as nginx expects. The result points only into the
        // configuration's pool and at the text, which lives as long.
        unsafe {
            let mut expression = std::mem::zeroed();
            let mut job = ngx_stream_compile_complex_value_t {
                cf: conf.as_ptr(),
                value: &mut ngx_str(text),
                complex_value: &mut expression,
                ..std::mem::zeroed()
            };
            if ((*StreamConf::of(conf)).compile)(&mut job) != OK {
                return Err(ConfError::Logged);
            }
            Ok(expression)
        }
    }

    unsafe fn add_variable(
        conf: Conf<'_>,
        name: &[u8],
        flags: ngx_uint_t,
        getter: Getter<Raw>,
        data: usize,
    ) -> ConfResult<()> {
        // SAFETY: the configuration is being read, and nginx copies the name.
        let variable = unsafe {
            ((*StreamConf::of(conf)).add_variable)(conf.as_ptr(), &mut ngx_str(name), flags)
                .as_mut()
        };
        let variable = variable.ok_or(ConfError::Logged)?;
        variable.get_handler = Some(getter);
        variable.data = data;
        Ok(())
    }
}

/// A session that lives for `'r`.
#[derive(Clone, Copy)]
pub struct Session<'r> {
    raw: *mut Raw,
    // The lifetime cannot be shortened, or the state could be given what ends before the session.
    lifetime: PhantomData<fn(&'r ()) -> &'r ()>,
}

impl<'r> Session<'r> {
    fn get(&self) -> &Raw {
        // SAFETY: the session is live, and no borrow is held across a call into nginx.
        unsafe { &*self.raw }
    }

    pub fn stream_conf(self) -> &'r StreamConf {
        // SAFETY: a session always has the main configuration.
        unsafe { &**STREAM_INDEX.element(self.get().main_conf) }
    }

    /// This module's settings for the session's server.
    pub fn block(self) -> &'r BlockConf<Expression> {
        // SAFETY: a session always has a server's configuration.
        unsafe { &**STREAM_INDEX.element(self.get().srv_conf) }
    }
}

impl Log for Session<'_> {
    fn log(&self, level: LogLevel, message: fmt::Arguments<'_>) {
        // SAFETY: a live session has a live connection.
        unsafe { ErrorLog::new((*self.get().connection).log) }.log(level, message);
    }
}

impl<'r> Exchange<'r> for Session<'r> {
    type Expression = Expression;

    fn evaluate(self, expression: &'r Expression) -> Result<&'r [u8], NoMemory> {
        let mut value = ngx_str_t::empty();
        // SAFETY: nginx only reads the expression, and the value lasts as long as the session.
        unsafe {
            if (self.stream_conf().evaluate)(self.raw, expression, &mut value) != OK {
                return Err(NoMemory);
            }
            Ok(bytes(value))
        }
    }

    fn client(self) -> Option<Client> {
        // SAFETY: a live session has a live connection.
        unsafe { connection::client(self.get().connection) }
    }

    fn url(self) -> Option<RawUrl<'r>> {
        None
    }

    fn other_host(self) -> Option<&'r [u8]> {
        None
    }

    fn agent(self) -> Result<Option<&'r [u8]>, NoMemory> {
        Ok(None)
    }

    fn now(self) -> u64 {
        ngx_time() as u64
    }

    fn keep<T: 'r>(self, value: T) -> Result<&'r T, NoMemory> {
        // SAFETY: the connection's pool lasts as long as the session.
        Ok(unsafe { Pool::new((*self.get().connection).pool) }.keep(value)?)
    }

    fn state(self) -> State<'r, Expression> {
        // SAFETY: the context starts null, and only `set_state` writes it.
        unsafe { state::decode(*STREAM_INDEX.element(self.get().ctx)) }
    }

    fn set_state(self, state: State<'r, Expression>) {
        // SAFETY: the context is this module's own.
        unsafe { *STREAM_INDEX.element(self.get().ctx) = state::encode(state) };
    }
}
