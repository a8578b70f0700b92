//! The parameters of a query, in an entry or a request.

use std::cell::{RefCell, RefMut};
use std::ops::Range;

use percent_encoding::percent_decode;

/// Decoded, sorted and distinct.
#[derive(Default)]
pub struct Params {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    walk: RefCell<Walk>,
}

/// Room for a lookup's walk through the parameters, kept with them so that it allocates nothing.
#[derive(Default)]
pub(crate) struct Walk {
    /// One for each parameter, once worked out.
    pub marks: Vec<u32>,
    /// Each chosen parameter's index, the hash so far, and the mark of what may follow.
    pub stems: Vec<(usize, u64, u32)>,
}

impl Params {
    pub(super) fn read(&mut self, query: &[u8]) {
        let Self { bytes, spans, walk } = self;
        walk.get_mut().marks.clear();
        bytes.clear();
        spans.clear();
        for param in query
            .split(|&byte| byte == b'&')
            .filter(|param| !param.is_empty())
        {
            let start = bytes.len();
            for word in param.split(|&byte| byte == b'+') {
                bytes.extend(percent_decode(word));
                bytes.push(b' ');
            }
            bytes.pop();
            // Servers read "name" and "name=" alike.
            if bytes.len() > start + 1
                && memchr::memchr(b'=', &bytes[start..]) == Some(bytes.len() - start - 1)
            {
                bytes.pop();
            }
            spans.push(start..bytes.len());
        }
        spans.sort_unstable_by_key(|span| &bytes[span.clone()]);
        spans.dedup_by_key(|span| &bytes[span.clone()]);
    }

    pub(crate) fn walk(&self) -> RefMut<'_, Walk> {
        self.walk.borrow_mut()
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }
}
