//! Standard output, which remembers whether its reader has gone.

use std::io::{self, ErrorKind, Write};

/// Standard output. It lets a broken pipe here be told from one anywhere else.
#[derive(Default)]
pub struct Stdout {
    is_closed: bool,
}

impl Stdout {
    /// Whether a write has failed because the reader closed its end.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn note<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        if let Err(error) = &outcome {
            self.is_closed |= error.kind() == ErrorKind::BrokenPipe;
        }
        outcome
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.note(io::stdout().flush())
    }
}
