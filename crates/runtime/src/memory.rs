//! Limits on the memory that a cluster can make this process use.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use serde::Serialize;

use crate::error::ClientError;

pub(crate) const MIB: usize = 1 << 20;

/// An amount of memory that several users share. Each user has a [`Reservation`].
#[derive(Clone)]
pub struct MemoryLimit {
    used: Arc<AtomicUsize>,
    mebibytes: usize,
    /// Completes the sentence "… take more than 100 MiB".
    what: &'static str,
}

/// A part of a [`MemoryLimit`]. Dropping it frees that part. The default reservation has no limit.
#[derive(Default)]
pub struct Reservation {
    limit: Option<MemoryLimit>,
    bytes: usize,
}

impl MemoryLimit {
    /// `what` names the things that are limited, in the plural.
    pub fn new(what: &'static str, mebibytes: usize) -> Self {
        Self { used: Arc::default(), mebibytes, what }
    }

    /// An empty reservation.
    pub fn reserve(&self) -> Reservation {
        Reservation { limit: Some(self.clone()), bytes: 0 }
    }
}

impl Reservation {
    /// Fails, and changes nothing, if the limit would be exceeded.
    pub fn grow(&mut self, bytes: usize) -> Result<(), ClientError> {
        let Some(MemoryLimit { used, mebibytes, what }) = &self.limit else { return Ok(()) };
        let add = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= mebibytes * MIB);
        used.try_update(Relaxed, Relaxed, add).map_err(|_| {
            ClientError::OverLimit(format!("{what} take more than {mebibytes} MiB of memory"))
        })?;
        self.bytes += bytes;
        Ok(())
    }

    /// Frees `bytes`, or everything if the reservation is smaller.
    pub fn shrink(&mut self, bytes: usize) {
        let (Some(limit), freed) = (&self.limit, bytes.min(self.bytes)) else { return };
        limit.used.fetch_sub(freed, Relaxed);
        self.bytes -= freed;
    }

    /// Accounts for a value of `old` bytes that is replaced with a value of `new` bytes.
    pub fn replace(&mut self, old: usize, new: usize) -> Result<(), ClientError> {
        self.grow(new.saturating_sub(old))?;
        self.shrink(old.saturating_sub(new));
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

/// Estimates the memory that a value takes, from its JSON. Each string counts as 32 bytes more than its text.
pub(crate) fn estimate<T: Serialize>(value: &T) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, json: &[u8]) -> io::Result<usize> {
            self.0 += if json == b"\"" { 17 } else { json.len() };
            Ok(json.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(size_of::<T>());
    serde_json::to_writer(&mut counter, value).map_or(usize::MAX, |()| counter.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_share_a_limit_until_they_are_dropped() {
        let limit = MemoryLimit::new("the objects", 2);
        let (mut first, mut second) = (limit.reserve(), limit.reserve());
        first.grow(2 * MIB).unwrap();
        assert_eq!(second.grow(1).unwrap_err().to_string(), "the objects take more than 2 MiB of memory");
        first.replace(2 * MIB, MIB).unwrap();
        assert!(second.grow(MIB).is_ok() && second.grow(1).is_err());
        drop(first);
        second.grow(MIB).unwrap();
    }

    #[test]
    fn the_estimate_is_not_below_the_size_of_many_empty_strings() {
        assert!(estimate(&vec![String::new(); 1000]) > 1000 * size_of::<String>());
    }
}
