//! Which DisruptionPolicies apply to a Machine.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{DisruptionPolicy, Machine, Name};
use machinist_runtime::{api::Decoded, error::Result};

use crate::{
    context::Context,
    index::{InCluster, Key},
};

/// The DisruptionPolicies of one Cluster. A policy that cannot be understood selects all of the Cluster's Machines,
/// because it must not mean "no limit".
#[derive(Clone, Default)]
pub(crate) struct Policies {
    /// Sorted by name.
    pub decoded: Vec<Arc<DisruptionPolicy>>,
    /// The name of a policy in the Cluster's namespace that cannot be decoded. It may be for this Cluster.
    pub undecodable: Option<String>,
}

impl Policies {
    pub(crate) fn cached(context: &Context, cluster: &Name) -> Self {
        let decoded = context.policies.find(&Key::Cluster(cluster.clone())).into_iter().map(Decoded::Valid);
        let is_nearby = |policy: &Decoded<_>| Name::of(policy).namespace == cluster.namespace;
        Self::new(decoded.chain(context.policies.undecodable().into_iter().filter(is_nearby)).collect())
    }

    /// Lists the policies from the API server. One may have been applied together with the change that it should hold.
    pub(crate) async fn fetch(context: &Context, cluster: &Name) -> Result<Self> {
        let may_apply =
            |policy: &Decoded<DisruptionPolicy>| policy.valid().is_none_or(|it| it.cluster() == *cluster);
        context.policies.api.list(&cluster.namespace, may_apply).await.map(Self::new)
    }

    fn new(mut policies: Vec<Decoded<DisruptionPolicy>>) -> Self {
        policies.sort_by_key(ResourceExt::name_any);
        Self {
            decoded: policies.iter().filter_map(Decoded::valid).cloned().collect(),
            undecodable: policies.iter().find(|it| it.valid().is_none()).map(ResourceExt::name_any),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.decoded.is_empty() && self.undecodable.is_none()
    }

    /// The name of the first policy that selects the Machine.
    pub(crate) fn selecting(&self, machine: &Machine) -> Option<&str> {
        let policy = || self.decoded.iter().find(|policy| selects(policy, machine))?.metadata.name.as_deref();
        self.undecodable.as_deref().or_else(policy)
    }
}

fn selects(policy: &DisruptionPolicy, machine: &Machine) -> bool {
    policy.spec.selector.matches(machine.labels())
        || super::spec::parse_selector(&policy.spec.selector).is_err()
}
