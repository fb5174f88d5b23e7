//! Limits a group's requests to an external remediator. A faulty detector must not reboot a whole group at once.

use std::collections::HashMap;

use machinist_api::{Machine, health_check::REQUEST};
use machinist_runtime::meta::MetaExt;

use crate::controllers::replacement::snapshot::{ObservedGroup, Snapshot};

/// The number of open requests, by the group's name.
pub(super) struct OpenRequests<'a>(HashMap<&'a str, usize>);

impl<'a> OpenRequests<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let open =
            |group: &ObservedGroup| group.machines().filter(|it| it.machine.is_annotated(REQUEST)).count();
        Self(snapshot.groups.iter().map(|group| (&*group.name, open(group))).collect())
    }

    /// The error says why the Machine may not have a request yet.
    pub(super) fn add(&mut self, group: &ObservedGroup, machine: &Machine) -> Result<(), String> {
        let (name, limit) = (&group.name, group.max_repairs);
        match self.0.get_mut(&**name).filter(|_| !machine.is_annotated(REQUEST)) {
            Some(open) if *open >= limit => {
                return Err(format!(
                    "{name} repairs {limit} at a time (spec.remediation.maxInFlight), and the remediator is still working \
                     on another Machine"
                ));
            }
            Some(open) => *open += 1,
            None => {}
        }
        Ok(())
    }
}
