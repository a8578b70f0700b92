//! The engine's [`State`] as one pointer, which is all the room that nginx gives a module in a request.
//!
//! The pointer is to the state's checks or outcome, if it has either. Its two low bits, which
//! alignment leaves free, say which state it is. Null is `Unchecked`, so zeroed memory starts right.

use std::ptr;

use bloom_blocklist_core::check::{CheckSet, Outcome, State};

const TAG_BITS: usize = 0b11;
const PASSED: usize = 0;
const CHECKED: usize = 1;
const REFUSED: usize = 2;
const SENDING_REFUSAL: usize = 3;

#[inline(always)]
pub fn encode<X>(state: State<'_, X>) -> *mut u8 {
    const { assert!(align_of::<CheckSet<X>>() > TAG_BITS && align_of::<Outcome<'_, X>>() > TAG_BITS) };
    let tagged = |outcome: Option<&Outcome<'_, X>>, tag| {
        let pointer = outcome.map_or(ptr::null(), ptr::from_ref);
        pointer
            .cast::<u8>()
            .cast_mut()
            .map_addr(|address| address | tag)
    };
    match state {
        State::Unchecked => ptr::null_mut(),
        State::Passed(checks) => ptr::from_ref(checks).cast::<u8>().cast_mut(),
        State::Checked(outcome) => tagged(Some(outcome), CHECKED),
        State::Refused(outcome) => tagged(outcome, REFUSED),
        State::SendingRefusal(outcome) => tagged(outcome, SENDING_REFUSAL),
    }
}

/// # Safety
/// The pointer is null, or is what [`encode`] made of a `State<'r, X>`.
#[inline(always)]
pub unsafe fn decode<'r, X>(encoded: *mut u8) -> State<'r, X> {
    let pointer = encoded.map_addr(|address| address & !TAG_BITS);
    // SAFETY: by the caller's promise, the pointer is null or has the type that its tag says.
    unsafe {
        let outcome = || pointer.cast::<Outcome<'r, X>>().as_ref();
        match encoded.addr() & TAG_BITS {
            PASSED => pointer
                .cast::<CheckSet<X>>()
                .as_ref()
                .map_or(State::Unchecked, State::Passed),
            CHECKED => outcome().map_or(State::Unchecked, State::Checked),
            REFUSED => State::Refused(outcome()),
            _ => State::SendingRefusal(outcome()),
        }
    }
}
