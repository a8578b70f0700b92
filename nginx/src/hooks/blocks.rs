//! The callbacks by which nginx makes, fills and merges the settings of each block, in `http` and
//! `stream` alike.

use std::ffi::{c_char, c_void};

use nginx_sys::*;

use super::zones;
use crate::block::BlockConf;
use crate::directives::{Directive, Statement};
use crate::ffi::conf::Conf;
use crate::ffi::protocol::Protocol;

pub unsafe extern "C" fn create<P: Protocol>(cf: *mut ngx_conf_t) -> *mut c_void {
    // SAFETY: nginx has just passed it.
    let conf = unsafe { Conf::new(cf) };
    conf.keep_raw(BlockConf::<P::Expression>::default())
}

pub unsafe extern "C" fn merge<P: Protocol>(
    cf: *mut ngx_conf_t,
    outer: *mut c_void,
    inner: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx has just passed its configuration, and two different results of `create`.
    unsafe {
        Conf::new(cf).run(|| {
            let inner = &mut *inner.cast::<BlockConf<P::Expression>>();
            inner.inherit(&*outer.cast());
            Ok(())
        })
    }
}

/// Reads one directive.
pub unsafe extern "C" fn set<P: Protocol, D: Directive>(
    cf: *mut ngx_conf_t,
    _: *mut ngx_command_t,
    block: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx has just passed it.
    let conf = unsafe { Conf::new(cf) };
    // SAFETY: each command names the offset of the results of `create`, and nothing else refers to one now.
    let block = unsafe { &mut *block.cast() };
    // SAFETY: the cycle is being configured, and nothing else refers to its registry now.
    let registry = unsafe { &mut *zones::registry(conf.cycle()) };
    conf.run(|| {
        D::read::<P>(Statement {
            conf,
            args: &conf.args(),
            block,
            registry,
        })
    })
}
