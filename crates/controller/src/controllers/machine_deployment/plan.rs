//! What each MachineSet should look like.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    MachineDeployment, MachineSet, Time,
    keys::{self, group},
    machine_set::{FINALIZER, TemplateMeta},
    unregistered,
};
use machinist_runtime::meta::MetaExt;

use super::{
    family::Family,
    rollout::{self, Mode, Pace, Set},
};
use crate::group::{Group, Roster, inherit, naming, revision};

/// Annotations that are about the MachineDeployment alone, by how they begin.
const NOT_HANDED_DOWN: [&str; 6] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "cluster.x-k8s.io/conversion-data",
    "machinedeployment.clusters.x-k8s.io/",
    keys::DELETE_FOR_MOVE,
    keys::OWN_PREFIX,
    keys::PAUSED,
];

pub(super) struct Plan {
    /// In an order that is safe to stop at any point.
    pub writes: Vec<Write>,
    /// The revision of the current set, if the MachineDeployment has yet to show it.
    pub revision: Option<u64>,
    /// Old sets with nothing left in them.
    pub spent: Vec<Arc<MachineSet>>,
}

pub(super) struct Write {
    /// None for a set that is to be created.
    pub stored: Option<Arc<MachineSet>>,
    pub wanted: MachineSet,
}

impl Plan {
    pub(super) fn of(deployment: &MachineDeployment, family: &Family, pace: Pace, now: Time) -> Self {
        let children = &family.children;
        let mut sets: Vec<_> = children
            .iter()
            .map(|child| Set {
                roster: child.census.roster(&child.set),
                acted_on: child.acted_on().filter(|_| !child.set.is_deleting()),
                is_current: child.is_current,
                is_deleting: child.set.is_deleting(),
            })
            .collect();
        let current = children.iter().find(|child| child.is_current);
        if current.is_none() && pace.mode != Mode::Paused {
            sets.push(Set {
                roster: Roster::default(),
                acted_on: None,
                is_current: true,
                is_deleting: false,
            });
        }
        let others =
            children.iter().filter(|child| !child.is_current).map(|child| revision::number(&*child.set));
        let least = others.chain(current.is_none().then(|| revision::number(deployment))).max().unwrap_or(0);
        let revision = current.map_or(0, |it| revision::number(&*it.set)).max(least.saturating_add(1));
        let revision = (pace.mode != Mode::Paused).then_some(revision);

        let order = rollout::decide(&mut sets, pace, deployment.stored_surplus());
        let writes = order.into_iter().filter_map(|index| {
            let (size, stored) = (sets.get(index)?, children.get(index).map(|child| child.set.clone()));
            let mut wanted = stored.as_deref().cloned().unwrap_or_else(|| new_set(deployment, least, now));
            follow(&mut wanted, deployment, pace.mode == Mode::OnDelete && !size.is_current);
            resize(&mut wanted, size, pace);
            if let Some(revision) = revision.filter(|_| size.is_current) {
                wanted.set_annotation(group::REVISION, &revision.to_string());
            }
            (stored.as_deref() != Some(&wanted)).then_some(Write { stored, wanted })
        });
        let writes: Vec<_> = writes.collect();

        let spent = children.iter().filter(|child| {
            let is_empty = child.census.members.is_empty() && child.census.strays.is_empty();
            is_empty && child.set.replicas() == Some(0) && !child.is_current && !child.set.is_deleting()
        });
        let may_clear_up = writes.is_empty() && pace.mode != Mode::Paused;
        Self {
            spent: spent.filter(|_| may_clear_up).map(|child| child.set.clone()).collect(),
            writes,
            revision: revision.filter(|revision| *revision != revision::number(deployment)),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.writes.is_empty() && self.spent.is_empty() && self.revision.is_none()
    }
}

/// The set that comes after the one with revision `previous`.
fn new_set(deployment: &MachineDeployment, previous: u64, now: Time) -> MachineSet {
    let hash =
        revision::fingerprint(&deployment.spec().template.spec, revision::passed_after(deployment, now));
    let seed = format!("{} {previous} {hash}", deployment.uid().unwrap_or_default());
    let (name, suffix) = naming::set_name(&deployment.name_any(), &seed);
    let mut set = MachineSet::new(&name, deployment.spec().clone());
    set.spec.selector.match_labels.insert(group::TEMPLATE_HASH.into(), format!("{hash}-{suffix}"));
    set.spec.selector.match_labels.insert(keys::CLUSTER_NAME.into(), set.spec.cluster_name.clone());
    set.add_finalizer(FINALIZER);
    set
}

/// Gives the set all that changes in place.
fn follow(set: &mut MachineSet, deployment: &MachineDeployment, must_not_create: bool) {
    let (spec, mut legacy) = (deployment.spec(), inherit::legacy(deployment));
    // The set must go on selecting its Machines, and only them, whatever becomes of their other labels.
    legacy.labels.remove(group::TEMPLATE_HASH);
    for (key, value) in &set.spec.selector.match_labels {
        legacy.labels.entry(key.clone()).or_insert_with(|| value.clone());
    }
    let earlier = set.spec.selector.clone();
    set.spec.selector.widen_to(&legacy.labels);
    if set.spec.selector != earlier {
        let own_name = (group::SET_NAME.to_owned(), naming::label_value(&set.name_any()));
        set.spec.selector.match_labels.extend([own_name.clone()]);
        legacy.labels.extend([own_name]);
    }
    set.spec.deletion.clone_from(&spec.deletion);
    set.spec.machine_naming.clone_from(&spec.machine_naming);
    inherit::all_fields(&mut set.spec.template.spec, &spec.template.spec);

    // On a set that upstream's controller has had, nothing says that this was handed down.
    if !set.is_annotated(group::INHERITED) {
        set.annotations_mut().remove(group::DISABLE_CREATE);
    }
    let mut annotations = deployment.annotations().clone();
    // A set that is orphaned must not fall back to harsher rules than its MachineDeployment had.
    let is_rule = |key: &str| [unregistered::POLICY, unregistered::TIMEOUT].contains(&key);
    annotations.retain(|key, _| is_rule(key) || !NOT_HANDED_DOWN.iter().any(|start| key.starts_with(start)));
    annotations.extend(must_not_create.then(|| (group::DISABLE_CREATE.into(), "true".into())));
    inherit::metadata(set, &TemplateMeta { labels: legacy.labels.clone(), annotations });
    set.spec.template.metadata = legacy;
    deployment.adopt(set);
}

fn resize(set: &mut MachineSet, size: &Set, pace: Pace) {
    if set.replicas() != Some(size.roster.replicas) {
        set.set_replicas(size.roster.replicas);
        set.set_annotation(group::SURPLUS, &size.roster.choice());
    }
    set.set_annotation(group::DESIRED_REPLICAS, &size.acted_on.unwrap_or(pace.replicas).to_string());
    set.set_annotation(group::MAX_REPLICAS, &pace.most().to_string());
}
