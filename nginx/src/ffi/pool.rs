//! nginx's memory pools.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::NonNull;

use bloom_blocklist_core::check::NoMemory;
use nginx_sys::{ngx_palloc, ngx_pool_cleanup_add, ngx_pool_t};

use super::module::guard;

/// A pool that lives for `'p`.
#[derive(Clone, Copy)]
pub struct Pool<'p> {
    raw: *mut ngx_pool_t,
    // The lifetime cannot be shortened, or a value could borrow from what ends before it is dropped.
    lifetime: PhantomData<fn(&'p ()) -> &'p ()>,
}

impl<'p> Pool<'p> {
    /// # Safety
    /// The pool lives for `'p`, and whatever else lives for `'p` is still there as the pool is destroyed.
    #[inline]
    pub unsafe fn new(raw: *mut ngx_pool_t) -> Self {
        Self {
            raw,
            lifetime: PhantomData,
        }
    }

    /// Moves a value into the pool. It is dropped when the pool is destroyed.
    #[inline]
    pub fn keep<T: 'p>(self, value: T) -> Result<&'p mut T, NoMemory> {
        unsafe extern "C" fn drop_value<T>(value: *mut c_void) {
            // SAFETY: nginx calls a cleanup once, with the data that was set below.
            guard((), || unsafe { value.cast::<T>().drop_in_place() });
        }

        const { assert!(align_of::<T>() <= align_of::<usize>()) };
        // SAFETY: the pool is live, and its memory is aligned for `T`, as asserted. The value is
        // written before anything can destroy the pool.
        unsafe {
            let place = ngx_palloc(self.raw, size_of::<T>()).cast::<T>();
            let mut place = NonNull::new(place).ok_or(NoMemory)?;
            if std::mem::needs_drop::<T>() {
                let cleanup = ngx_pool_cleanup_add(self.raw, 0).as_mut().ok_or(NoMemory)?;
                cleanup.handler = Some(drop_value::<T>);
                cleanup.data = place.as_ptr().cast();
            }
            place.write(value);
            Ok(place.as_mut())
        }
    }
}
