//! An HTTP request, as a check sees it.

use std::ffi::c_void;
use std::ptr;

use bloom_blocklist_core::map::Client;
use ngx::ffi::*;

use super::MODULE;
use super::handlers::Hooks;
use crate::boundary::{self, Conf, ConfResult, Log, OK, Pool, bytes, ngx_str, slot};
use crate::check::{Exchange, Level, Progress};
use crate::variables::{Getter, Variables};

/// Live for as long as the callback that it was passed to.
#[derive(Clone, Copy)]
pub struct Request(*mut ngx_http_request_t);

impl Request {
    #[inline]
    pub fn as_ptr(self) -> *mut ngx_http_request_t {
        self.0
    }

    #[inline]
    fn get(&self) -> &ngx_http_request_t {
        // SAFETY: the request is live, and no borrow is held across a call into nginx.
        unsafe { &*self.0 }
    }

    #[inline]
    pub fn is_main(self) -> bool {
        self.get().main == self.0
    }

    #[inline]
    pub fn level(self) -> &'static Level<Self> {
        // SAFETY: a request always has the configuration of some location or server.
        unsafe { &**slot(self.get().loc_conf, &raw const MODULE) }
    }

    #[inline]
    pub fn hooks(self) -> &'static Hooks {
        // SAFETY: a request always has the main configuration.
        unsafe { &**slot(self.get().main_conf, &raw const MODULE) }
    }

    #[inline]
    fn hidden<T>(self, which: fn(Slots) -> usize) -> Option<*mut *mut T> {
        // SAFETY: a request has a value for each indexed variable.
        self.hooks().slots.map(|slots| unsafe {
            (&raw mut (*self.get().variables.add(which(slots))).data).cast()
        })
    }

    /// Notes the current location if it has checks of its own, and returns the one noted before.
    #[inline]
    pub fn enter(self) -> Option<*mut *mut c_void> {
        let noted = if self.level().has_location_checks {
            self.get().loc_conf
        } else {
            ptr::null_mut()
        };
        // SAFETY: the place is this module's own, and starts null.
        Some(unsafe {
            self.hidden::<*mut c_void>(|slots| slots.entered)?
                .replace(noted)
        })
        .filter(|left| !left.is_null())
    }

    /// The client that the PROXY protocol named.
    #[inline]
    pub fn proxied_client(self) -> Option<&'static [u8]> {
        // SAFETY: a live request has a live connection, which owns the text.
        unsafe {
            Some(bytes(
                (*self.get().connection).proxy_protocol.as_ref()?.src_addr,
            ))
        }
    }
}

/// An internal redirect clears a module's context, but not the variables. So what must last is
/// kept as the values of variables that no configuration can name. These are their indexes.
#[derive(Clone, Copy)]
pub struct Slots {
    progress: usize,
    entered: usize,
}

impl Slots {
    pub fn reserve(conf: Conf) -> ConfResult<Self> {
        unsafe extern "C" fn never_found(
            _: *mut ngx_http_request_t,
            _: *mut ngx_variable_value_t,
            _: usize,
        ) -> ngx_int_t {
            boundary::ERROR
        }
        let reserve = |name: &'static [u8]| {
            add_variable(conf, name, NGX_HTTP_VAR_NOHASH, never_found, 0)?;
            // SAFETY: the configuration is being read, and nginx copies the name.
            usize::try_from(unsafe {
                ngx_http_get_variable_index(conf.as_ptr(), &mut ngx_str(name))
            })
            .map_err(|_| String::new())
        };
        Ok(Self {
            progress: reserve(b"bloom_blocklist progress")?,
            entered: reserve(b"bloom_blocklist entered")?,
        })
    }
}

impl Exchange for Request {
    const BLOCK: &'static str = "http";
    type Template = ngx_http_complex_value_t;

    fn compile(conf: Conf, text: &'static [u8]) -> ConfResult<&'static Self::Template> {
        // SAFETY: both structures start zeroed, as nginx expects, and the result is in the pool.
        unsafe {
            let (template, mut text) = (conf.keep(std::mem::zeroed())?, ngx_str(text));
            let mut job = ngx_http_compile_complex_value_t {
                cf: conf.as_ptr(),
                value: &mut text,
                complex_value: template,
                ..std::mem::zeroed()
            };
            if ngx_http_compile_complex_value(&mut job) == OK {
                Ok(template)
            } else {
                Err(String::new())
            }
        }
    }

    fn evaluate(self, template: &Self::Template) -> Option<&'static [u8]> {
        let mut value = ngx_str_t::empty();
        // SAFETY: nginx only reads the template, and the value lasts as long as the request.
        unsafe {
            (ngx_http_complex_value(self.0, ptr::from_ref(template).cast_mut(), &mut value) == OK)
                .then(|| bytes(value))
        }
    }

    #[inline]
    fn client(self) -> Option<Client> {
        // SAFETY: a live request has a live connection.
        unsafe { boundary::client(self.get().connection) }
    }

    #[inline]
    fn url(self) -> Option<(&'static [u8], &'static [u8])> {
        let request = self.get();
        // SAFETY: these strings last as long as the request, which always has a server.
        unsafe {
            let host = match request.headers_in.server {
                host if host.len > 0 => host,
                _ => {
                    (**slot::<ngx_http_core_srv_conf_t>(
                        request.srv_conf,
                        &raw const ngx_http_core_module,
                    ))
                    .server_name
                }
            };
            Some((bytes(host), bytes((*request.main).unparsed_uri)))
        }
    }

    #[inline]
    fn pool(self) -> Pool {
        // SAFETY: the pool lasts as long as the request.
        unsafe { Pool::new(self.get().pool) }
    }

    fn log(self) -> Log {
        // SAFETY: a live request has a live connection.
        unsafe { Log::new((*self.get().connection).log) }
    }

    #[inline]
    fn progress(self) -> Option<&'static Progress<Self>> {
        // SAFETY: the slot starts null, and only `set_progress` writes it.
        unsafe { (*self.hidden::<Progress<Self>>(|slots| slots.progress)?).as_ref() }
    }

    #[inline]
    fn set_progress(self, progress: &'static Progress<Self>) {
        if let Some(slot) = self.hidden(|slots| slots.progress) {
            // SAFETY: the slot is this module's own.
            unsafe { *slot = ptr::from_ref(progress).cast_mut() };
        }
    }
}

impl Variables for Request {
    type Raw = ngx_http_request_t;

    #[inline]
    unsafe fn from_raw(raw: *mut Self::Raw) -> Self {
        Self(raw)
    }

    fn add_variable(
        conf: Conf,
        name: &'static [u8],
        cacheable: bool,
        getter: Getter<Self::Raw>,
        data: usize,
    ) -> ConfResult<()> {
        add_variable(
            conf,
            name,
            if cacheable {
                0
            } else {
                NGX_HTTP_VAR_NOCACHEABLE
            },
            getter,
            data,
        )
    }
}

fn add_variable(
    conf: Conf,
    name: &'static [u8],
    flags: u32,
    getter: Getter<ngx_http_request_t>,
    data: usize,
) -> ConfResult<()> {
    // SAFETY: the configuration is being read, and nginx copies the name.
    let variable = unsafe {
        ngx_http_add_variable(conf.as_ptr(), &mut ngx_str(name), flags as ngx_uint_t).as_mut()
    };
    let variable = variable.ok_or_else(String::new)?;
    (variable.get_handler, variable.data) = (Some(getter), data);
    Ok(())
}
