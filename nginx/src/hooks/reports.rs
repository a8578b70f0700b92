//! The timer on which a worker sends its reports.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::Duration;

use nginx_sys::*;

use super::zones;
use crate::ffi::module::guard;

/// This worker's timer, once it has started.
static TIMER: AtomicPtr<ngx_event_t> = AtomicPtr::new(ptr::null_mut());

/// Has the zones report from now on.
///
/// # Safety
/// The cycle is the worker's, and the timer lasts as long as it does.
pub unsafe fn start(cycle: *mut ngx_cycle_t, timer: &mut ngx_event_t) {
    timer.handler = Some(send);
    TIMER.store(timer, Relaxed);
    // SAFETY: the caller promises it.
    for zone in unsafe { &*zones::registry(cycle) }.zones() {
        zone.start_reporting(set_alarm);
    }
}

fn set_alarm(delay: Duration) {
    let timer = TIMER.load(Relaxed);
    let delay = delay.as_micros().div_ceil(1000) as ngx_msec_t;
    // SAFETY: zones have this function only once the timer is there, and a worker has one thread.
    unsafe {
        if (*timer).timer_set() != 0 {
            let left = (*timer).timer.key.wrapping_sub(ngx_current_msec) as ngx_msec_int_t;
            if left <= delay as ngx_msec_int_t {
                return;
            }
            // nginx would not move a timer by so little.
            ngx_del_timer(timer);
        }
        ngx_add_timer(timer, delay);
    }
}

unsafe extern "C" fn send(_: *mut ngx_event_t) {
    // SAFETY: a worker runs one cycle.
    for zone in unsafe { &*zones::registry(ngx_cycle) }.zones() {
        guard((), || zone.send_reports());
    }
}

/// Sends what is left as a worker ends.
pub unsafe extern "C" fn finish(cycle: *mut ngx_cycle_t) {
    // SAFETY: nginx has just passed the cycle.
    for zone in unsafe { &*zones::registry(cycle) }.zones() {
        guard((), || zone.stop_reporting());
    }
}
