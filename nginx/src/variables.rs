//! The four variables, and those of `bloom_blocklist_match`.

use std::ptr;

use bloom_blocklist_core::map::Verdict;
use ngx::ffi::{ngx_int_t, ngx_str_t, ngx_variable_value_t};

use crate::boundary::{Conf, ConfResult, ERROR, OK, guard, ngx_str};
use crate::check::{Answer, Exchange, Question};

pub type Getter<Raw> =
    unsafe extern "C" fn(*mut Raw, *mut ngx_variable_value_t, usize) -> ngx_int_t;

pub trait Variables: Exchange {
    type Raw;

    /// # Safety
    /// nginx has just passed the pointer to a callback.
    unsafe fn from_raw(raw: *mut Self::Raw) -> Self;

    fn add_variable(
        conf: Conf,
        name: &'static [u8],
        cacheable: bool,
        getter: Getter<Self::Raw>,
        data: usize,
    ) -> ConfResult<()>;
}

const NAMES: [&str; 4] = [
    "bloom_blocklist_status",
    "bloom_blocklist_zone",
    "bloom_blocklist_entry",
    "bloom_blocklist_source",
];

pub fn add_outcome<E: Variables>(conf: Conf) -> ConfResult<()> {
    (0..).zip(NAMES).try_for_each(|(index, name)| {
        E::add_variable(conf, name.as_bytes(), false, get_outcome::<E>, index)
    })
}

pub fn add_match<E: Variables>(
    conf: Conf,
    name: &'static [u8],
    question: &'static Question<E>,
) -> ConfResult<()> {
    E::add_variable(
        conf,
        name,
        true,
        get_match::<E>,
        ptr::from_ref(question).expose_provenance(),
    )
}

fn deliver(
    out: &mut ngx_variable_value_t,
    cacheable: bool,
    value: impl FnOnce() -> Option<ngx_str_t>,
) -> ngx_int_t {
    guard(ERROR, || {
        let value = value();
        out.set_valid(value.is_some().into());
        out.set_not_found(value.is_none().into());
        out.set_no_cacheable((!cacheable).into());
        out.set_len(value.map_or(0, |text| text.len as u32));
        out.data = value.map_or(ptr::null_mut(), |text| text.data);
        OK
    })
}

unsafe extern "C" fn get_outcome<E: Variables>(
    raw: *mut E::Raw,
    out: *mut ngx_variable_value_t,
    index: usize,
) -> ngx_int_t {
    // SAFETY: nginx's own arguments.
    let (exchange, out) = unsafe { (E::from_raw(raw), &mut *out) };
    deliver(out, false, || {
        let progress = exchange.progress()?;
        match index {
            0 => Some(ngx_str(progress.status?.as_str().as_bytes())),
            1 => Some(ngx_str(progress.decision?.zone.name.as_bytes())),
            2 => exchange.pool().copy(progress.decision?.entry().as_bytes()),
            _ => exchange
                .pool()
                .copy(progress.decision?.source.source().as_bytes()),
        }
    })
}

unsafe extern "C" fn get_match<E: Variables>(
    raw: *mut E::Raw,
    out: *mut ngx_variable_value_t,
    question: usize,
) -> ngx_int_t {
    // SAFETY: nginx's own arguments, the last being what `add_match` gave it.
    let (exchange, question) = unsafe {
        (
            E::from_raw(raw),
            &*ptr::with_exposed_provenance::<Question<E>>(question),
        )
    };
    // A variable cannot answer 500, and a lookup that did not finish must not pass unseen.
    let blocked = guard(true, || {
        matches!(
            question.ask(exchange, false).0,
            Answer::Verdict(Verdict::Blocked(_)) | Answer::Failed
        )
    });
    // SAFETY: nginx's own argument, borrowed only now that other variables are no longer evaluated.
    deliver(unsafe { &mut *out }, true, || {
        Some(ngx_str(if blocked { b"1" } else { b"0" }))
    })
}
