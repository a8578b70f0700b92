//! Disk space set aside, so that entries can still be removed when the disk is full.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::files;

/// A file beside the store that holds nothing but its place on the disk.
pub(super) struct Reserve {
    path: PathBuf,
    held: u64,
}

impl Reserve {
    pub fn beside(store: &Path) -> Self {
        Self {
            path: store.with_extension("reserve"),
            held: 0,
        }
    }

    /// Holds a quarter of the store's size, from 256 KiB to 64 MiB.
    pub fn hold_for(&mut self, store_bytes: u64) -> io::Result<()> {
        let wanted = (store_bytes / 4)
            .next_power_of_two()
            .clamp(256 << 10, 64 << 20);
        if self.held < wanted {
            let file = files::open_private(&self.path)?;
            if let Err(error) = nix::fcntl::posix_fallocate(&file, 0, wanted as _) {
                // A failed allocation may keep what it got.
                file.set_len(self.held)?;
                return Err(error.into());
            }
            self.held = wanted;
        }
        Ok(())
    }

    /// Gives the space back to the disk.
    pub fn release(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.held = 0;
    }
}
