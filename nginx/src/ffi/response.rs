//! The answer to an HTTP request, while it is being made.

use std::ffi::{c_uint, c_void};
use std::ptr;

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::*;

use super::http_conf::HTTP_INDEX;
use super::request::Request;
use super::text::{bytes, ngx_str};

unsafe extern "C" {
    fn bloom_blocklist_get_header_only(r: *mut ngx_http_request_t) -> c_uint;
    fn bloom_blocklist_get_keepalive(r: *mut ngx_http_request_t) -> c_uint;
    fn bloom_blocklist_set_error_page(r: *mut ngx_http_request_t, value: c_uint);
    fn bloom_blocklist_set_keepalive(r: *mut ngx_http_request_t, value: c_uint);
}

/// What the body filter is to do with the output that comes next.
#[derive(Clone, Copy)]
pub enum BodyAction {
    Pass,
    /// Drop all of it, since its header was held back. The connection was to be kept alive, or not.
    Discard {
        keepalive: bool,
    },
    /// Drop one call's worth, the body of a page that was replaced, and return this code, which is not
    /// above zero.
    DiscardOnce {
        code: ngx_int_t,
    },
}

impl BodyAction {
    /// The action is kept as a number in the module's context, so that it needs no memory.
    fn encode(self) -> isize {
        match self {
            Self::Pass => 0,
            Self::Discard { keepalive } => 1 + isize::from(keepalive),
            Self::DiscardOnce { code } => code - 1,
        }
    }

    #[inline(always)]
    fn decode(number: isize) -> Self {
        match number {
            0 => Self::Pass,
            1.. => Self::Discard {
                keepalive: number == 2,
            },
            _ => Self::DiscardOnce { code: number + 1 },
        }
    }
}

impl Request<'_> {
    /// An internal redirect makes it [`BodyAction::Pass`] again.
    #[inline(always)]
    pub fn body_action(self) -> BodyAction {
        // SAFETY: a live request has a context for each module.
        let context = unsafe { *HTTP_INDEX.element::<c_void>((*self.as_ptr()).ctx) };
        BodyAction::decode(context.addr().cast_signed())
    }

    pub fn set_body_action(self, action: BodyAction) {
        let context = ptr::without_provenance_mut::<c_void>(action.encode().cast_unsigned());
        // SAFETY: a live request has a context for each module, and nginx never reads this one's.
        unsafe { *HTTP_INDEX.element((*self.as_ptr()).ctx) = context };
    }

    /// Whether nginx has been asked for an error page, its own or the operator's.
    pub fn has_error_status(self) -> bool {
        // SAFETY: the request is live.
        unsafe { (*self.as_ptr()).err_status != 0 }
    }

    /// Whether the answer ends with its header.
    pub fn is_header_only(self) -> bool {
        // SAFETY: the request is live.
        unsafe { bloom_blocklist_get_header_only(self.as_ptr()) != 0 }
    }

    pub fn keepalive(self) -> bool {
        // SAFETY: the request is live.
        unsafe { bloom_blocklist_get_keepalive(self.as_ptr()) != 0 }
    }

    pub fn set_keepalive(self, keepalive: bool) {
        // SAFETY: the request is live.
        unsafe { bloom_blocklist_set_keepalive(self.as_ptr(), keepalive.into()) };
    }

    /// Lets `error_page` apply again, even if the request has been to one.
    #[inline]
    pub fn allow_error_page(self) {
        // SAFETY: the request is live.
        unsafe { bloom_blocklist_set_error_page(self.as_ptr(), 0) };
    }

    /// Forgets the status and the header lines that have been set so far.
    #[inline]
    pub fn clear_header(self) {
        // SAFETY: the request is live, and the borrow ends before nginx is called.
        unsafe {
            let header = &(*self.as_ptr()).headers_out;
            if header.status != 0 || header.headers.part.nelts != 0 || header.content_length_n != -1
            {
                ngx_http_clean_header(self.as_ptr());
            }
        }
    }

    /// Leaves out each header line whose name passes the test.
    #[inline]
    pub fn remove_header_lines(self, is_unwanted: impl Fn(&[u8]) -> bool) {
        // SAFETY: the list is of header lines, and nginx skips those whose hash is zero.
        unsafe {
            let mut part = &raw const (*self.as_ptr()).headers_out.headers.part;
            while !part.is_null() {
                for index in 0..(*part).nelts {
                    let line = (*part).elts.cast::<ngx_table_elt_t>().add(index);
                    if (*line).hash != 0 && is_unwanted(bytes((*line).key)) {
                        (*line).hash = 0;
                    }
                }
                part = (*part).next;
            }
        }
    }

    /// Adds a header line. nginx's own record of well-known lines does not learn of it.
    #[inline]
    pub fn add_header_line(self, name: &'static str, value: &'static str) -> Result<(), NoMemory> {
        // SAFETY: the list is of header lines, which are valid when zeroed. nginx only reads the texts.
        unsafe {
            let line = ngx_list_push(&raw mut (*self.as_ptr()).headers_out.headers);
            ptr::NonNull::new(line.cast())
                .ok_or(NoMemory)?
                .write(ngx_table_elt_t {
                    hash: 1,
                    key: ngx_str(name.as_bytes()),
                    value: ngx_str(value.as_bytes()),
                    ..std::mem::zeroed()
                });
        }
        Ok(())
    }
}
