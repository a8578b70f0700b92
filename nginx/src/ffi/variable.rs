//! Giving nginx a variable whose value is worked out in safe Rust.

use std::ptr;

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::{ngx_int_t, ngx_variable_value_t};

use super::conf::{Conf, ConfResult};
use super::module::{ERROR, OK, guard};
use super::protocol::Protocol;

/// A variable of `http` or of `stream`.
pub trait Variable<P: Protocol>: 'static {
    /// Whether its first value holds for the rest of the request.
    const IS_CACHEABLE: bool;

    /// Its value, or `None` if it has none for this request.
    fn value<'r>(&'r self, exchange: P::Exchange<'r>) -> Result<Option<&'r [u8]>, NoMemory>;
}

/// Adds a variable, whose name is given without its `$`.
pub fn add<P: Protocol, V: Variable<P>>(
    conf: Conf<'_>,
    name: &[u8],
    variable: V,
) -> ConfResult<()> {
    let data = ptr::from_mut(conf.keep(variable)?).expose_provenance();
    let flags = if V::IS_CACHEABLE { 0 } else { P::NO_CACHE };
    // SAFETY: the data is a `V` that lives as long as the configuration.
    unsafe { P::add_variable(conf, name, flags, get::<P, V>, data) }
}

unsafe extern "C" fn get<P: Protocol, V: Variable<P>>(
    raw: *mut P::Raw,
    out: *mut ngx_variable_value_t,
    data: usize,
) -> ngx_int_t {
    // SAFETY: nginx has just passed it.
    let exchange = unsafe { P::exchange(raw) };
    // SAFETY: it is what `add` gave nginx.
    let variable = unsafe { &*ptr::with_exposed_provenance::<V>(data) };
    let Ok(value) = guard(Err(NoMemory), || variable.value(exchange)) else {
        return ERROR;
    };
    // SAFETY: nginx has just passed it. It is borrowed only now that no other variable is being evaluated.
    let out = unsafe { &mut *out };
    out.set_valid(value.is_some().into());
    out.set_not_found(value.is_none().into());
    out.set_no_cacheable((!V::IS_CACHEABLE).into());
    out.set_len(value.map_or(0, |text| text.len() as u32));
    out.data = value.map_or(ptr::null_mut(), |text| text.as_ptr().cast_mut());
    OK
}
