//! Noting the location that a request leaves by `error_page`.
//!
//! nginx can find a location, raise an error there and redirect, all without calling any module: for a
//! body that is too large, or an `internal` location. But it does evaluate the error page's URI first.
//! So in a block with checks each such URI gets a variable in front, whose value is empty, and which
//! notes the location for [`super::location`].

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::*;

use crate::ffi::conf::{Conf, ConfResult};
use crate::ffi::http::Http;
use crate::ffi::http_conf::HttpConf;
use crate::ffi::protocol::Protocol;
use crate::ffi::request::Request;
use crate::ffi::text::bytes;
use crate::ffi::variable::{self, Variable};

const NAME: &str = "bloom_blocklist_leaving";

struct NoteLocation;

impl Variable<Http> for NoteLocation {
    const IS_CACHEABLE: bool = false;

    fn value<'r>(&'r self, request: Request<'r>) -> Result<Option<&'r [u8]>, NoMemory> {
        if request.is_main() {
            request.swap_noted_location(Some(request.location()));
        }
        Ok(Some(b""))
    }
}

pub fn add_variable(conf: Conf<'_>) -> ConfResult<()> {
    variable::add::<Http, _>(conf, NAME.as_bytes(), NoteLocation)
}

/// Gives a block its own error pages, with the variable. Other blocks may share those that it had.
///
/// # Safety
/// `core` is the block's merged configuration.
pub unsafe fn install(
    conf: Conf<'_>,
    own: &mut HttpConf,
    core: &mut ngx_http_core_loc_conf_t,
) -> ConfResult<()> {
    if core.error_pages.is_null() {
        return Ok(());
    }
    own.needs_location_tracking = true;
    if let Some(&known) = own.error_pages.get(&core.error_pages) {
        core.error_pages = known;
        return Ok(());
    }
    // SAFETY: it is an array of error pages, in the configuration's pool.
    let plain = unsafe { *core.error_pages };
    // SAFETY: as above.
    let pages = conf.keep(unsafe { plain.as_slice::<ngx_http_err_page_t>() }.to_vec())?;
    for page in pages.iter_mut() {
        // SAFETY: a compiled value keeps its text, in the configuration's pool.
        let [uri, args] = [page.value.value, page.args].map(|text| unsafe { bytes(text) });
        // nginx has cut the arguments off a URI without variables. It will now do so for each request.
        let separator: &[u8] = if args.is_empty() { b"" } else { b"?" };
        let text = [b"${", NAME.as_bytes(), b"}", uri, separator, args].concat();
        page.value = Http::compile(conf, conf.keep(text)?)?;
    }
    let noting = std::ptr::from_mut(conf.keep(ngx_array_t {
        elts: pages.as_mut_ptr().cast(),
        ..plain
    })?);
    own.error_pages.insert(core.error_pages, noting);
    core.error_pages = noting;
    Ok(())
}
