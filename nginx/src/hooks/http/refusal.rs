//! What the hooks share: running the checks ahead of the access phase, and starting a refusal.

use bloom_blocklist_core::check::{self, Exchange};
use nginx_sys::{NGX_HTTP_CLOSE, ngx_int_t};

use super::realip;
use crate::ffi::request::Request;
use crate::ffi::response::BodyAction;

/// The status with which nginx closes the connection, and sends nothing.
pub const CLOSE: ngx_int_t = NGX_HTTP_CLOSE as ngx_int_t;

/// Runs the checks of a request that has not reached the access phase, and returns the status to
/// refuse it with. Like nginx's access phase, it passes over subrequests.
#[inline(always)]
pub fn check_early(request: Request<'_>) -> Option<u16> {
    #[cold]
    fn run(request: Request<'_>) -> Option<u16> {
        let block = request.block();
        realip::with_real_client(request, || {
            check::run(block.checks(), request, block.refusal_level())
        })
    }
    if request.is_main() && check::is_due(request.block().checks(), request.state()) {
        return run(request);
    }
    None
}

/// Drops whatever answer was under way, and returns the code that makes nginx send the refusal.
///
/// The caller must hand that code to nginx, with no other module in between.
#[inline]
pub fn begin(request: Request<'_>, status: u16) -> ngx_int_t {
    check::begin_refusal(request);
    request.clear_header();
    if let BodyAction::Discard { keepalive } = request.body_action() {
        request.set_keepalive(keepalive);
        request.set_body_action(BodyAction::Pass);
    }
    // No check runs after this, so one more error page cannot make a loop.
    request.allow_error_page();
    status as ngx_int_t
}
