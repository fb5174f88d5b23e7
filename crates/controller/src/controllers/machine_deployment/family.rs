//! A MachineDeployment's sets, and their Machines.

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
    group::{Census, Group, naming, revision, spec},
    index::Key,
    reconcile::step::Step,
};

/// The reasons for which a set may be blocked, and its MachineDeployment with it.
const SHARED_OBSTACLES: [&str; 8] = [
    reasons::CREATION_DISABLED,
    reasons::CREATION_FAILED,
    reasons::DELETION_WITHHELD,
    reasons::INTERNAL_ERROR,
    reasons::INVALID_SPEC,
    reasons::TEMPLATE_UNUSABLE,
    reasons::TOO_MANY_STRAGGLERS,
    reasons::WAITING_FOR_CLUSTER,
];

pub(super) struct Family {
    /// The oldest first, and the current one last.
    pub children: Vec<Child>,
}

pub(super) struct Child {
    pub set: Arc<MachineSet>,
    pub census: Census,
    /// It is the one that makes Machines from the present template.
    pub is_current: bool,
}

impl Family {
    pub(super) fn cached(context: &Context, deployment: &MachineDeployment, now: Time) -> Self {
        let keys = [deployment.as_owner(), Key::Unowned(deployment.cluster_name())];
        let sets = keys.iter().flat_map(|key| context.sets.find(key)).filter(|set| belongs(deployment, set));
        Self::new(deployment, sets.map(|set| (Census::cached(context, &set), set)).collect(), now)
    }

    pub(super) async fn fetch(context: &Context, deployment: &MachineDeployment, now: Time) -> Result<Self> {
        let wanted = |set: &Decoded<MachineSet>| {
            set.valid().map_or_else(|| deployment.controls(set), |set| belongs(deployment, set))
        };
        let mut sets = Vec::new();
        for set in context.sets.api.list(&deployment.namespace().unwrap_or_default(), wanted).await? {
            let set = context.sets.api.require_valid(set)?;
            sets.push((Census::fetch(context, &set).await?, set));
        }
        Ok(Self::new(deployment, sets, now))
    }

    fn new(deployment: &MachineDeployment, mut sets: Vec<(Census, Arc<MachineSet>)>, now: Time) -> Self {
        sets.sort_by_key(|(_, set)| (revision::number(&**set), set.created(), set.name_any()));
        let fitting =
            sets.iter().filter(|(_, set)| !set.is_deleting() && revision::serves(set, deployment, now));
        // Of several that would do, the largest costs the fewest Machines.
        let joined = |census: &Census| census.members.iter().filter(|machine| machine.has_joined()).count();
        let current = fitting
            .max_by_key(|(census, set)| (set.replicas(), joined(census)))
            .and_then(|(_, set)| set.uid());
        let mut children: Vec<_> = sets
            .into_iter()
            .map(|(census, set)| Child { is_current: set.uid() == current, set, census })
            .collect();
        children.sort_by_key(|child| child.is_current);
        Self { children }
    }

    pub(super) fn machines(&self) -> Vec<Arc<Machine>> {
        self.children.iter().flat_map(|child| &child.census.members).cloned().collect()
    }

    /// The `replicas` that the MachineDeployment last had, if it has any sets to tell by.
    pub(super) fn size(&self) -> Option<usize> {
        let living = || self.children.iter().filter(|child| !child.set.is_deleting());
        let total =
            living().map(|child| child.census.roster(&child.set).replicas).reduce(usize::saturating_add);
        living().filter_map(Child::acted_on).max().or(total)
    }

    /// What holds one of the sets, by its own account.
    pub(super) fn obstacle(&self, deployment: &MachineDeployment) -> Step {
        let is_paused = deployment.spec.paused == Some(true);
        if is_paused && self.children.is_empty() && deployment.replicas() != Some(0) {
            return Step::wait(reasons::PAUSED, "no MachineSet is made while spec.paused is set");
        }
        let of_child = |child: &Child| {
            let conditions =
                [types::PAUSED, types::BLOCKED].map(|type_| child.set.status()?.conditions.get(type_));
            let held = conditions.into_iter().flatten().find(|condition| condition.status == Truth::True)?;
            let reason =
                SHARED_OBSTACLES.into_iter().chain([reasons::PAUSED]).find(|it| *it == held.reason)?;
            // An old set is meant to create nothing.
            (child.is_current || reason != reasons::CREATION_DISABLED)
                .then(|| Step::wait(reason, format!("MachineSet {}: {}", child.set.name_any(), held.message)))
        };
        self.children
            .iter()
            .rev()
            .find_map(of_child)
            .or_else(|| self.edited(deployment))
            .unwrap_or(Step::Done(()))
    }

    /// Another set would only be edited in the same way, so the difference is reported.
    fn edited(&self, deployment: &MachineDeployment) -> Option<Step> {
        let set = &self.children.last().filter(|child| child.is_current)?.set;
        let differences = revision::shortcomings(set, deployment, Time::now()).join("\n");
        let message = format!(
            "something has changed the template of MachineSet {}, and its Machines are made from that; \
             make the two templates agree\n{differences}",
            set.name_any()
        );
        (!differences.is_empty()).then(|| Step::wait(reasons::SET_EDITED, message))
    }
}

impl Child {
    /// A set that is yet to be adopted speaks of some other owner.
    pub(super) fn acted_on(&self) -> Option<usize> {
        self.set.controller()?;
        self.set.annotations().get(DESIRED_REPLICAS)?.parse().ok()
    }
}

/// Whether it controls the set, or is to adopt it. Adopting another group's set would replace all of its Machines, and
/// after a restore from a backup only the label tells whose a set is.
fn belongs(deployment: &MachineDeployment, set: &MachineSet) -> bool {
    let selects = |selector: kube::core::Selector| {
        selector.matches(set.labels()) && selector.matches(&deployment.spec().template.metadata.labels)
    };
    deployment.controls(set)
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
