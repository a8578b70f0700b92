//! The limit on the work of one check, so that neither a request nor a damaged map can hang a worker.

/// A check ran out of its budget, and so has no verdict.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the check did not finish within its limit of work")]
pub struct Unfinished;

/// The steps that a check has left, over all its attempts. A step is about the work of reading one
/// slot of a table.
pub struct Budget(isize);

impl Budget {
    const BASE_STEPS: isize = 1 << 17;
    const STEPS_PER_BYTE_OF_TEXT: isize = 64;
    const STEPS_PER_ATTEMPT: usize = 128;

    // So much of each cheaper kind of work counts as one step.
    const COMPARISONS_PER_STEP: usize = 16;
    const DIGESTED_BYTES_PER_STEP: usize = 8;
    const HASHED_BYTES_PER_STEP: usize = 64;

    #[inline]
    pub fn new(text_bytes: usize) -> Self {
        Self(Self::BASE_STEPS + Self::STEPS_PER_BYTE_OF_TEXT * text_bytes as isize)
    }

    /// Once it is, nothing more is looked up, and what was found means nothing.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0 < 0
    }

    pub fn left(&self) -> usize {
        self.0.max(0).cast_unsigned()
    }

    #[inline]
    pub fn spend(&mut self, steps: usize) {
        self.0 -= steps as isize;
    }

    /// For starting again because the generation moved.
    #[inline]
    pub fn spend_on_retry(&mut self) {
        self.spend(Self::STEPS_PER_ATTEMPT);
    }

    pub fn spend_on_comparisons(&mut self, count: usize) {
        self.spend(1 + count / Self::COMPARISONS_PER_STEP);
    }

    pub fn spend_on_digest(&mut self, bytes: usize) {
        self.spend(1 + bytes / Self::DIGESTED_BYTES_PER_STEP);
    }

    pub fn spend_on_hash(&mut self, bytes: usize) {
        self.spend(bytes / Self::HASHED_BYTES_PER_STEP);
    }
}
