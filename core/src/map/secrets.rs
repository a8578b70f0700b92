//! The keys of a map's hashes.

/// They are random, so that nobody who cannot read the map can choose entries that collide.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Secrets {
    pub seed: u64,
    pub digest_key: [u64; 2],
}

impl Secrets {
    /// New secrets, from the system's generator.
    pub fn random() -> std::io::Result<Self> {
        Ok(Self {
            seed: getrandom::u64()?,
            digest_key: [getrandom::u64()?, getrandom::u64()?],
        })
    }
}
