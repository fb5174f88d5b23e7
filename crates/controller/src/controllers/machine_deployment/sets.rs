//! The MachineSets of a MachineDeployment: which sets belong to it, which set is current, and what they
//! report.

use std::sync::Arc;

use kube::{ResourceExt, core::SelectorExt};
use machinist_api::{
    Machine, MachineDeployment, MachineSet, Time,
    condition::{Truth, reasons, types},
    keys::group::{DEPLOYMENT_NAME, DESIRED_REPLICAS},
};
use machinist_runtime::{api::Decoded, error::Result, meta::MetaExt};

use crate::{
    context::Context,
    group::{Group, OwnedSet, OwnedSets, current_set, naming, revision, spec},
    index::Key,
    reconcile::step::Step,
};

/// If a set is blocked for one of these reasons, its MachineDeployment reports the same reason.
const REASONS_FROM_SETS: [&str; 9] = [
    reasons::CREATION_DISABLED,
    reasons::CREATION_FAILED,
    reasons::DELETION_WITHHELD,
    reasons::INTERNAL_ERROR,
    reasons::INVALID_SPEC,
    reasons::PREFLIGHT_CHECK_FAILED,
    reasons::TEMPLATE_UNUSABLE,
    reasons::TOO_MANY_STRAGGLERS,
    reasons::WAITING_FOR_CLUSTER,
];

pub(super) struct DeploymentSets {
    /// Sorted from the oldest revision to the newest, except that the current set is last.
    owned: OwnedSets,
    /// The UID of the set that creates Machines from the MachineDeployment's current template.
    current_uid: Option<String>,
}

impl DeploymentSets {
    pub(super) fn cached(context: &Context, deployment: &MachineDeployment, now: Time) -> Self {
        let keys = [deployment.as_owner(), Key::Unowned(deployment.cluster_name())];
        Self::new(deployment, OwnedSets::cached(context, &keys, |set| belongs(deployment, set)), now)
    }

    pub(super) async fn fetch(context: &Context, deployment: &MachineDeployment, now: Time) -> Result<Self> {
        let owned = OwnedSets::fetch(context, deployment, |set| belongs(deployment, set)).await?;
        Ok(Self::new(deployment, owned, now))
    }

    fn new(deployment: &MachineDeployment, mut owned: OwnedSets, now: Time) -> Self {
        owned
            .sets
            .sort_by_key(|OwnedSet { set, .. }| (revision::number(&**set), set.created(), set.name_any()));
        let current_uid = current_set(&owned.sets, deployment, now).and_then(|it| it.set.uid());
        owned.sets.sort_by_key(|it| it.set.uid() == current_uid);
        Self { owned, current_uid }
    }

    /// Every set, oldest first, with the current set last.
    pub(super) fn all(&self) -> &[OwnedSet] {
        &self.owned.sets
    }

    pub(super) fn is_current(&self, child: &OwnedSet) -> bool {
        child.set.uid() == self.current_uid
    }

    pub(super) fn current(&self) -> Option<&OwnedSet> {
        self.all().iter().find(|child| self.is_current(child))
    }

    /// Every set except the current one.
    pub(super) fn old(&self) -> impl Iterator<Item = &OwnedSet> {
        self.all().iter().filter(|child| !self.is_current(child))
    }

    pub(super) fn machines(&self) -> Vec<Arc<Machine>> {
        self.owned.machines()
    }

    pub(super) fn old_machines(&self) -> Vec<Arc<Machine>> {
        self.old().flat_map(|child| &child.machines.members).cloned().collect()
    }

    /// The last `replicas` of the MachineDeployment according to its sets, or `None` if it has no sets.
    pub(super) fn last_replicas(&self) -> Option<usize> {
        let not_deleting = || self.all().iter().filter(|child| !child.set.is_deleting());
        let total = not_deleting().map(|child| child.replicas().desired).reduce(usize::saturating_add);
        not_deleting().filter_map(|child| scaled_for(&child.set)).max().or(total)
    }

    /// Waits if one of the sets reports that it is paused or blocked, or if the current set was edited.
    pub(super) fn blocker(&self, deployment: &MachineDeployment) -> Step {
        let is_paused = deployment.spec.paused == Some(true);
        if is_paused && self.all().is_empty() && deployment.replicas() != Some(0) {
            return Step::wait(reasons::PAUSED, "no MachineSet is created while spec.paused is set");
        }
        let of_child = |child: &OwnedSet| {
            let conditions =
                [types::PAUSED, types::BLOCKED].map(|type_| child.set.status()?.conditions.get(type_));
            let active =
                conditions.into_iter().flatten().find(|condition| condition.status == Truth::True)?;
            let reason =
                REASONS_FROM_SETS.into_iter().chain([reasons::PAUSED]).find(|it| *it == active.reason)?;
            // For an old set, disabled creation is intended.
            (self.is_current(child) || reason != reasons::CREATION_DISABLED).then(|| {
                Step::wait(reason, format!("MachineSet {}: {}", child.set.name_any(), active.message))
            })
        };
        self.all()
            .iter()
            .rev()
            .find_map(of_child)
            .or_else(|| self.edited_set(deployment))
            .unwrap_or(Step::Done(()))
    }

    /// Reports a current set whose template differs from the MachineDeployment's. Creating another set would
    /// not help, because a webhook would change the new set in the same way.
    fn edited_set(&self, deployment: &MachineDeployment) -> Option<Step> {
        let set = &self.current()?.set;
        let differences = revision::template_diff(set, deployment, Time::now()).join("\n");
        let message = format!(
            "the template of MachineSet {} was changed, and its Machines are created from the changed \
             template; make it match the template of the MachineDeployment\n{differences}",
            set.name_any()
        );
        (!differences.is_empty()).then(|| Step::wait(reasons::SET_EDITED, message))
    }
}

/// The set's `desired-replicas` annotation. It is ignored on a set that has not been adopted yet, because
/// another MachineDeployment may have written it.
pub(super) fn scaled_for(set: &MachineSet) -> Option<usize> {
    set.controller()?;
    set.annotations().get(DESIRED_REPLICAS)?.parse().ok()
}

/// Whether the MachineDeployment controls the set or should adopt it. Adopting another MachineDeployment's
/// set would replace all Machines of that set. After a restore from a backup, only the deployment-name label
/// shows which MachineDeployment a set belongs to.
fn belongs(deployment: &MachineDeployment, set: &Decoded<MachineSet>) -> bool {
    let Some(set) = set.valid() else { return deployment.controls(set) };
    let selects = |selector: kube::core::Selector| {
        selector.matches(set.labels()) && selector.matches(&deployment.spec().template.metadata.labels)
    };
    deployment.controls(&**set)
        || set.controller().is_none()
            && !set.is_deleting()
            && !deployment.is_deleting()
            && set.cluster_name() == deployment.cluster_name()
            && spec::selector(deployment).is_ok_and(selects)
            && match set.labels().get(DEPLOYMENT_NAME) {
                Some(origin) => *origin == naming::label_value(&deployment.name_any()),
                None => !spec::selects_whole_cluster(deployment),
            }
}
