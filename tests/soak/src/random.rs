//! Random numbers that a seed determines.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use fastrand::Rng;

/// A random number generator that depends only on the seed and on `purpose`. Changing a purpose changes the
/// run that each seed produces.
pub(crate) fn seeded_rng(seed: u64, purpose: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    (seed, purpose).hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

pub(crate) fn random_duration(milliseconds: u64, rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(..milliseconds))
}
