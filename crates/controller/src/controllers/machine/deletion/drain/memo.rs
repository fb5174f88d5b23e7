//! Remembers what selectors said about a Pod's labels. Matching every Pod against hundreds of selectors in every
//! reconcile would be most of a drain's CPU time.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
};

/// The results of a function, for one version of the selectors.
pub(super) struct Memo<T> {
    /// By the hash of the input. The hash has a random seed.
    results: HashMap<u64, T>,
    selectors: u64,
    hasher: RandomState,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { results: HashMap::new(), selectors: 0, hasher: RandomState::new() }
    }
}

impl<T> Memo<T> {
    /// More than a Node has Pods. It only matters if labels keep changing.
    const MAX_RESULTS: usize = 4096;

    /// Forgets the results if `version` differs from that of the last call.
    pub(super) fn use_selectors(&mut self, version: impl Hash) {
        let selectors = self.hasher.hash_one(version);
        if std::mem::replace(&mut self.selectors, selectors) != selectors
            || self.results.len() > Self::MAX_RESULTS
        {
            self.results.clear();
        }
    }

    pub(super) fn get(&mut self, input: impl Hash, compute: impl FnOnce() -> T) -> &T {
        self.results.entry(self.hasher.hash_one(input)).or_insert_with(compute)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_computed_again_only_for_another_input_or_other_selectors() {
        let (mut memo, mut computed) = (Memo::default(), 0..);
        let results = [(1, "a"), (1, "a"), (1, "b"), (2, "a")].map(|(version, labels)| {
            memo.use_selectors(version);
            *memo.get(labels, || computed.next().unwrap())
        });
        assert_eq!(results, [0, 0, 1, 2]);
    }
}
