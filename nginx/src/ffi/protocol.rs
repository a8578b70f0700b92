//! What differs between nginx's `http` and `stream`, so that directives and variables are written once.

use bloom_blocklist_core::check::Exchange;
use nginx_sys::{ngx_int_t, ngx_uint_t, ngx_variable_value_t};

use super::conf::{Conf, ConfResult};

/// The function that nginx calls for a variable's value, with the data that was given with it.
pub type Getter<Raw> =
    unsafe extern "C" fn(*mut Raw, *mut ngx_variable_value_t, usize) -> ngx_int_t;

/// `http` or `stream`. Its functions are called only within that block of the configuration.
pub trait Protocol: 'static {
    /// The block's name.
    const NAME: &'static str;
    const HAS_URLS: bool;
    /// The flag of a variable whose value may change during a request.
    const NO_CACHE: ngx_uint_t;

    /// nginx's request or session.
    type Raw;
    /// A value with variables in it. It points into its configuration, so it is kept only there.
    type Expression: 'static;
    /// A handle on a request or session.
    type Exchange<'r>: Exchange<'r, Expression = Self::Expression>;

    /// # Safety
    /// nginx has just passed `raw` to a callback, and the handle is not kept past it.
    unsafe fn exchange<'r>(raw: *mut Self::Raw) -> Self::Exchange<'r>;

    fn compile<'c>(conf: Conf<'c>, text: &'c [u8]) -> ConfResult<Self::Expression>;

    /// # Safety
    /// `getter` may be called with `data` for as long as the configuration is in use.
    unsafe fn add_variable(
        conf: Conf<'_>,
        name: &[u8],
        flags: ngx_uint_t,
        getter: Getter<Self::Raw>,
        data: usize,
    ) -> ConfResult<()>;
}
