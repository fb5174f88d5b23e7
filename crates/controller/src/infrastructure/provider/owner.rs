use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use machinist_api::{Cluster, Machine, keys};
use machinist_runtime::meta::{MetaExt, api_group};

use super::ProviderObject;

/// A Machine or a Cluster, as the owner of a provider's object.
pub(crate) struct Owner {
    reference: OwnerReference,
    cluster: String,
}

impl Owner {
    pub(crate) fn machine(name: &str, uid: String, cluster: &str) -> Self {
        let reference = OwnerReference {
            api_version: Machine::api_version(&()).into(),
            kind: Machine::kind(&()).into(),
            name: name.into(),
            uid,
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        Self { reference, cluster: cluster.into() }
    }

    pub(crate) fn is_controller_of(&self, object: &ProviderObject) -> bool {
        object.controller().is_some_and(|owner| owner.uid == self.reference.uid)
    }

    /// Whether this owner had adopted the object, but the owner reference has since been removed.
    /// `--cascade=orphan` does that.
    pub(crate) fn was_removed_as_owner_of(&self, object: &ProviderObject) -> bool {
        object.labels().get(keys::KEPT_FOR) == Some(&self.reference.uid) && !self.owns(object)
    }

    pub(crate) fn owns(&self, object: &ProviderObject) -> bool {
        object.owner_references().iter().any(|owner| owner.uid == self.reference.uid)
    }

    /// Whether this owner may delete the object. It may not if the object has a conflicting owner, or was
    /// orphaned. An object that still has some owner reference does not count as orphaned, because a
    /// foreground deletion also removes the reference from an object that has a second owner.
    pub(crate) fn may_delete(&self, object: &ProviderObject) -> bool {
        self.other_owner(object).is_none()
            && !(self.was_removed_as_owner_of(object) && object.owner_references().is_empty())
    }

    /// A message that names the object's conflicting owner, if there is one. Such an object is never adopted
    /// or deleted.
    pub(crate) fn other_owner(&self, object: &ProviderObject) -> Option<String> {
        if self.is_controller_of(object) {
            return None;
        }
        let conflicts = |other: &&OwnerReference| {
            let is_machine_or_cluster =
                api_group(other) == Machine::group(&()) && matches!(&*other.kind, "Machine" | "Cluster");
            other.uid != self.reference.uid
                && (is_machine_or_cluster || self.is_controller() && other.controller == Some(true))
        };
        let other = object.owner_references().iter().find(conflicts)?;
        let (object, OwnerReference { kind, name, uid, .. }) = (object.name_any(), other);
        Some(format!("{object} belongs to {kind} {name} (UID {uid})"))
    }

    /// Sets the owner reference and the labels on the object. Providers start work when they see the owner
    /// reference and the cluster name label.
    pub(crate) fn set_on(&self, object: &mut ProviderObject) {
        object.labels_mut().insert(keys::CLUSTER_NAME.into(), self.cluster.clone());
        object.labels_mut().insert(keys::KEPT_FOR.into(), self.reference.uid.clone());
        object.annotations_mut().remove(keys::instance::ABANDONED);
        let owners = object.owner_references_mut();
        if self.is_controller() {
            // A MachineSet or a control plane owns a cloned object only until the object's Machine exists.
            owners.retain(|owner| {
                owner.kind != "MachineSet" && api_group(owner) != "controlplane.cluster.x-k8s.io"
            });
        }
        match owners.iter_mut().find(|owner| owner.uid == self.reference.uid) {
            Some(existing) if self.is_controller() => existing.clone_from(&self.reference),
            Some(_) => {}
            None => owners.push(self.reference.clone()),
        }
    }

    fn is_controller(&self) -> bool {
        self.reference.controller == Some(true)
    }
}

impl From<&Machine> for Owner {
    fn from(machine: &Machine) -> Self {
        Self::machine(&machine.name_any(), machine.uid().unwrap_or_default(), &machine.spec.cluster_name)
    }
}

impl From<&Cluster> for Owner {
    fn from(cluster: &Cluster) -> Self {
        Self { reference: cluster.owner_ref(&()).unwrap_or_default(), cluster: cluster.name_any() }
    }
}
