//! Counts the objects of one kind over time, for checks such as "never more than four Machines".
#![allow(clippy::indexing_slicing, reason = "reading a missing field of a JSON value gives null")]

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{Object, client::Change};

/// What has happened to the objects of one kind since its watch began.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// How many objects were created after the first list.
    pub created: usize,
    /// The highest number of objects that existed at one time.
    pub most: usize,
    /// The lowest number of objects that were `Available` and not being deleted at one time.
    pub fewest_available: usize,
    /// The same for the Machines that had a Node and were not being deleted. It stays 0 for a client that
    /// does not decode all fields.
    pub fewest_joined: usize,
    joined: HashSet<String>,
    pub(crate) deleted: Vec<String>,
    /// The revision of each object that exists, and whether the object is available.
    present: HashMap<String, (u64, bool)>,
    available: usize,
    pub(crate) has_synced: bool,
}

impl Totals {
    /// The sorted names of the objects whose deletion has begun or ended.
    pub fn deleted(&self) -> Vec<&str> {
        self.deleted.iter().map(String::as_str).collect()
    }

    /// Whether the watch has seen exactly these objects, in exactly these versions.
    pub fn is_current_with(&self, objects: &[Value]) -> bool {
        let is_seen = |it: &Value| self.present.get(it.name()).is_some_and(|seen| seen.0 == it.revision());
        self.present.len() == objects.len() && objects.iter().all(is_seen)
    }

    pub(crate) fn update(&mut self, change: &Change) {
        match change {
            Change::Applied(it) if !it.is_deleting() && it["status"]["nodeRef"].is_object() => {
                self.joined.insert(it.name().into());
            }
            Change::Applied(it) | Change::Deleted(it) => drop(self.joined.remove(it.name())),
            Change::Synced => self.fewest_joined = usize::MAX,
        }
        self.fewest_joined = self.fewest_joined.min(self.joined.len());
        let previous = match change {
            Change::Applied(object) => {
                let is_available =
                    !object.is_deleting() && object.status_reason("Available") == "True/Available";
                let previous = self.present.insert(object.name().into(), (object.revision(), is_available));
                self.available += usize::from(is_available);
                self.created += usize::from(previous.is_none() && self.has_synced);
                previous
            }
            Change::Deleted(object) => self.present.remove(object.name()),
            Change::Synced => {
                (self.has_synced, self.fewest_available) = (true, usize::MAX);
                None
            }
        };
        self.available -= usize::from(previous.is_some_and(|(_, was_available)| was_available));
        self.fewest_available = self.fewest_available.min(self.available);
        self.most = self.most.max(self.present.len());
    }
}
