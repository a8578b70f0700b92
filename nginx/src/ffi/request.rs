//! An HTTP request, as the engine and the hooks see it.

use std::ffi::{c_uint, c_void};
use std::fmt;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use bloom_blocklist_core::check::{Exchange, Log, LogLevel, NoMemory, State};
use bloom_blocklist_core::entry::RawUrl;
use bloom_blocklist_core::map::Client;
use bloom_blocklist_core::report::Exemption;
use nginx_sys::*;

use super::http_conf::{HTTP_INDEX, HiddenVariables, HttpConf, core_conf};
use super::log::ErrorLog;
use super::module::OK;
use super::pool::Pool;
use super::text::bytes;
use super::{connection, exemption, state};
use crate::block::BlockConf;

unsafe extern "C" {
    fn bloom_blocklist_get_background(r: *mut ngx_http_request_t) -> c_uint;
    fn bloom_blocklist_get_post_action(r: *mut ngx_http_request_t) -> c_uint;
}

/// A request, or a subrequest, that lives for `'r`.
#[derive(Clone, Copy)]
pub struct Request<'r> {
    raw: *mut ngx_http_request_t,
    // The lifetime cannot be shortened, or the state could be given what ends before the request.
    lifetime: PhantomData<fn(&'r ()) -> &'r ()>,
}

/// A `location` or a `server`, as the array of all modules' settings for it.
#[derive(Clone, Copy, PartialEq)]
pub struct Location<'r> {
    raw: NonNull<*mut c_void>,
    lifetime: PhantomData<&'r ()>,
}

impl<'r> Request<'r> {
    /// # Safety
    /// nginx has just passed `raw` to a callback. The handle is not kept past that, nor used once the
    /// request has been finalized.
    #[inline(always)]
    pub unsafe fn new(raw: *mut ngx_http_request_t) -> Self {
        Self {
            raw,
            lifetime: PhantomData,
        }
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut ngx_http_request_t {
        self.raw
    }

    #[inline(always)]
    fn get(&self) -> &ngx_http_request_t {
        // SAFETY: the request is live, and no borrow is held across a call into nginx.
        unsafe { &*self.raw }
    }

    /// Whether it is the client's own request. A subrequest shares that one's state.
    #[inline(always)]
    pub fn is_main(self) -> bool {
        self.get().main == self.raw
    }

    /// Whether it is a subrequest whose answer nobody waits for, as those of `mirror` are.
    pub fn is_background(self) -> bool {
        // SAFETY: the request is live.
        unsafe { bloom_blocklist_get_background(self.raw) != 0 }
    }

    /// Whether it has been answered, and is now on its way to a `post_action`.
    pub fn is_post_action(self) -> bool {
        // SAFETY: the request is live.
        unsafe { bloom_blocklist_get_post_action(self.raw) != 0 }
    }

    /// This module's settings where the request now is.
    #[inline(always)]
    pub fn block(self) -> &'r BlockConf<ngx_http_complex_value_t> {
        // SAFETY: a request always has the configuration of some location or server.
        unsafe { &**HTTP_INDEX.element(self.get().loc_conf) }
    }

    #[inline(always)]
    pub fn http_conf(self) -> &'r HttpConf {
        // SAFETY: a request always has the main configuration.
        unsafe { &**HTTP_INDEX.element(self.get().main_conf) }
    }

    /// Where the request now is.
    pub fn location(self) -> Location<'r> {
        let raw = NonNull::new(self.get().loc_conf).expect("a request has a location");
        Location {
            raw,
            lifetime: PhantomData,
        }
    }

    /// Gives the request the settings of a location that it has had before.
    pub fn set_location(self, location: Location<'r>) {
        // SAFETY: the request is live, and so is its configuration.
        unsafe { (*self.raw).loc_conf = location.raw.as_ptr() };
    }

    /// Remembers a location through internal redirects, and returns the one that was remembered before.
    #[inline]
    pub fn swap_noted_location(self, location: Option<Location<'r>>) -> Option<Location<'r>> {
        let place = self.hidden(|hidden| hidden.noted_location)?;
        let new = location.map_or(ptr::null_mut(), |location| location.raw.as_ptr());
        // SAFETY: the place is this module's own, starts null, and is written only here.
        let old = unsafe { place.replace(new.cast()) };
        Some(Location {
            raw: NonNull::new(old.cast())?,
            lifetime: PhantomData,
        })
    }

    #[inline(always)]
    fn hidden(self, which: fn(HiddenVariables) -> usize) -> Option<*mut *mut u8> {
        let index = which(self.http_conf().hidden?);
        // Lua gives its subrequests variables of their own, so these are the main request's.
        // SAFETY: that outlives its subrequests, and has a value for each indexed variable.
        Some(unsafe { &raw mut (*(*self.get().main).variables.add(index)).data })
    }

    /// nginx points only to the first `User-Agent`, and a client may send several.
    #[inline(always)]
    fn user_agent_lines(self) -> impl Iterator<Item = &'r [u8]> {
        const NAME: &[u8] = b"user-agent";
        // SAFETY: the list is of header lines, which last as long as the request and do not change while a
        // check runs.
        unsafe {
            let first_part = &(*self.raw).headers_in.headers.part;
            let parts = std::iter::successors(Some(first_part), |part| part.next.as_ref());
            // A request that nginx could not parse has no list.
            let lines = parts.filter(|part| part.nelts > 0).flat_map(|part| {
                std::slice::from_raw_parts(part.elts.cast::<ngx_table_elt_t>(), part.nelts)
            });
            lines
                .filter(|line| line.hash != 0 && bytes(line.key).eq_ignore_ascii_case(NAME))
                .map(|line| bytes(line.value))
        }
    }

    #[cold]
    fn host_line_unless(self, line: ngx_str_t, host: ngx_str_t) -> Option<&'r [u8]> {
        // SAFETY: both strings last as long as the request.
        let [line, host] = [line, host].map(|text| unsafe { bytes(text) });
        let named = RawUrl::split(line)?.host;
        (!named.eq_ignore_ascii_case(host)).then_some(named)
    }
}

impl Log for Request<'_> {
    #[inline(always)]
    fn log(&self, level: LogLevel, message: fmt::Arguments<'_>) {
        // SAFETY: a live request has a live connection.
        unsafe { ErrorLog::new((*self.get().connection).log) }.log(level, message);
    }
}

impl<'r> Exchange<'r> for Request<'r> {
    type Expression = ngx_http_complex_value_t;

    fn evaluate(self, expression: &'r Self::Expression) -> Result<&'r [u8], NoMemory> {
        let mut value = ngx_str_t::empty();
        // SAFETY: nginx only reads the expression, and the value lasts as long as the request.
        let text = unsafe {
            if ngx_http_complex_value(self.raw, ptr::from_ref(expression).cast_mut(), &mut value)
                != OK
            {
                return Err(NoMemory);
            }
            bytes(value)
        };
        #[cfg(feature = "fault-injection")]
        match text {
            b"inject-panic" => panic!("an injected panic"),
            b"inject-no-memory" => return Err(NoMemory),
            _ => {}
        }
        Ok(text)
    }

    #[inline(always)]
    fn client(self) -> Option<Client> {
        // SAFETY: a live request has a live connection.
        unsafe { connection::client(self.get().connection) }
    }

    #[inline(always)]
    fn url(self) -> Option<RawUrl<'r>> {
        let request = self.get();
        // SAFETY: these strings last as long as the request, which always has a server.
        unsafe {
            // This is how nginx works out $host.
            let mut host = request.headers_in.server;
            if host.len == 0 {
                host = (*core_conf::<ngx_http_core_srv_conf_t>(request.srv_conf)).server_name;
            }
            Some(RawUrl {
                host: bytes(host),
                target: bytes((*request.main).unparsed_uri),
            })
        }
    }

    #[inline(always)]
    fn other_host(self) -> Option<&'r [u8]> {
        let headers = &self.get().headers_in;
        // SAFETY: the line, if there is one, lasts as long as the request.
        let line = unsafe { headers.host.as_ref() }?.value;
        // As a rule nginx has taken the host from that line, without copying it.
        if line.data == headers.server.data {
            return None;
        }
        self.host_line_unless(line, headers.server)
    }

    #[inline(never)]
    fn agent(self) -> Result<Option<&'r [u8]>, NoMemory> {
        let mut lines = self.user_agent_lines();
        let first = lines.next();
        let Some(second) = lines.next() else {
            return Ok(first);
        };
        let all: Vec<_> = first.into_iter().chain([second]).chain(lines).collect();
        Ok(Some(self.keep(all.join(&b'\n'))?))
    }

    #[inline]
    fn exemption(self) -> Option<Exemption> {
        // SAFETY: the request is live, and the settings are its own.
        unsafe { exemption::of(self.get(), self.http_conf().realip) }
    }

    #[inline(always)]
    fn now(self) -> u64 {
        ngx_time() as u64
    }

    #[inline]
    fn keep<T: 'r>(self, value: T) -> Result<&'r T, NoMemory> {
        // SAFETY: the pool lasts as long as the request.
        Ok(unsafe { Pool::new(self.get().pool) }.keep(value)?)
    }

    #[inline(always)]
    fn state(self) -> State<'r, Self::Expression> {
        match self.hidden(|hidden| hidden.state) {
            // SAFETY: the place starts null, and only `set_state` writes it.
            Some(place) => unsafe { state::decode(*place) },
            None => State::Unchecked,
        }
    }

    #[inline(always)]
    fn set_state(self, state: State<'r, Self::Expression>) {
        if let Some(place) = self.hidden(|hidden| hidden.state) {
            // SAFETY: the place is this module's own.
            unsafe { *place = state::encode(state) };
        }
    }
}
