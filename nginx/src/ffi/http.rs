//! The `http` side of [`Protocol`].

use nginx_sys::*;

use super::conf::{Conf, ConfError, ConfResult};
use super::http_conf::HiddenVariables;
use super::module::{ERROR, OK};
use super::protocol::{Getter, Protocol};
use super::request::Request;
use super::text::ngx_str;

pub struct Http;

impl Protocol for Http {
    const NAME: &'static str = "http";
    const HAS_URLS: bool = true;
    const NO_CACHE: ngx_uint_t = NGX_HTTP_VAR_NOCACHEABLE as ngx_uint_t;

    type Raw = ngx_http_request_t;
    type Expression = ngx_http_complex_value_t;
    type Exchange<'r> = Request<'r>;

    unsafe fn exchange<'r>(raw: *mut Self::Raw) -> Request<'r> {
        // SAFETY: the caller promises it.
        unsafe { Request::new(raw) }
    }

    fn compile<'c>(conf: Conf<'c>, text: &'c [u8]) -> ConfResult<Self::Expression> {
        // SAFETY: both structures start zeroed, as nginx expects. The result points only into the
        // configuration's pool and at the text, which lives as long.
        unsafe {
            let mut expression = std::mem::zeroed();
            let mut job = ngx_http_compile_complex_value_t {
                cf: conf.as_ptr(),
                value: &mut ngx_str(text),
                complex_value: &mut expression,
                ..std::mem::zeroed()
            };
            if ngx_http_compile_complex_value(&mut job) != OK {
                return Err(ConfError::Logged);
            }
            Ok(expression)
        }
    }

    unsafe fn add_variable(
        conf: Conf<'_>,
        name: &[u8],
        flags: ngx_uint_t,
        getter: Getter<Self::Raw>,
        data: usize,
    ) -> ConfResult<()> {
        // SAFETY: the configuration is being read, and nginx copies the name.
        let variable =
            unsafe { ngx_http_add_variable(conf.as_ptr(), &mut ngx_str(name), flags).as_mut() };
        let variable = variable.ok_or(ConfError::Logged)?;
        variable.get_handler = Some(getter);
        variable.data = data;
        Ok(())
    }
}

/// Makes room in each request for what must last through internal redirects.
pub fn reserve_hidden_variables(conf: Conf<'_>) -> ConfResult<HiddenVariables> {
    extern "C" fn never_called(
        _: *mut ngx_http_request_t,
        _: *mut ngx_variable_value_t,
        _: usize,
    ) -> ngx_int_t {
        ERROR
    }
    // A name with a space in it cannot be written in a configuration.
    let reserve = |name: &[u8]| {
        // SAFETY: the getter ignores its data, and nginx copies the name.
        let index = unsafe {
            Http::add_variable(
                conf,
                name,
                NGX_HTTP_VAR_NOHASH as ngx_uint_t,
                never_called,
                0,
            )?;
            ngx_http_get_variable_index(conf.as_ptr(), &mut ngx_str(name))
        };
        usize::try_from(index).or(Err(ConfError::Logged))
    };
    Ok(HiddenVariables {
        state: reserve(b"bloom_blocklist state")?,
        noted_location: reserve(b"bloom_blocklist location")?,
    })
}
