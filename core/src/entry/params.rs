//! The parameters of a query, in an entry or a request.

use std::ops::Range;

use percent_encoding::percent_decode;

/// A query's parameters: decoded, sorted and distinct.
#[derive(Default)]
pub struct Params {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Params {
    /// Takes up another query in place of the last.
    pub fn read(&mut self, query: &[u8]) {
        let Self { bytes, spans } = self;
        bytes.clear();
        spans.clear();
        for param in query.split(|&byte| byte == b'&') {
            if param.is_empty() {
                continue;
            }
            let start = bytes.len();
            for word in param.split(|&byte| byte == b'+') {
                bytes.extend(percent_decode(word));
                bytes.push(b' ');
            }
            bytes.pop();
            // Servers read "name" and "name=" alike.
            if let [name @ .., b'='] = &bytes[start..]
                && !name.is_empty()
                && !name.contains(&b'=')
            {
                bytes.pop();
            }
            spans.push(start..bytes.len());
        }
        spans.sort_unstable_by_key(|span| &bytes[span.clone()]);
        spans.dedup_by_key(|span| &bytes[span.clone()]);
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.spans.len()).map(|index| self.get(index))
    }
}
