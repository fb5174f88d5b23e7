//! Access to the objects of Cluster API providers. A provider's kind is discovered from the contract labels
//! on its CRD, and is watched from the first time that an object refers to it.

mod actuator;
mod control_plane;
mod crd;
mod events;
mod kind;
mod object;
mod owner;
mod raw_json;
mod template;

use std::{collections::HashMap, sync::Arc};

use actuator::ProviderActuator;
pub(crate) use actuator::SCOPE;
pub use actuator::standalone_actuator;
pub(crate) use control_plane::ControlPlaneVersions;
use crd::Crd;
pub(crate) use events::ObjectChange;
use events::ProviderEvents;
use futures::future::BoxFuture;
pub(crate) use kind::ProviderKind;
use kube::{
    Client, CustomResourceExt, ResourceExt,
    api::{ApiResource, ListParams},
    runtime::watcher,
};
use machinist_actuator::Actuator;
use machinist_api::{MachineSet, Name, ProviderRef, condition::reasons, keys};
use machinist_runtime::{
    api::{ApiClient, Decoded, KubeObject},
    cache::{Cache, Change, Outage},
    error::{Error, Result, is_not_found},
    meta::MetaExt,
};
pub(crate) use object::{ContractFlag, ProviderObject};
pub(crate) use owner::Owner;
use parking_lot::Mutex;
pub(crate) use template::Template;

use crate::{
    index::Key,
    infrastructure::instrumented::Instrumentation,
    reconcile::{
        result::{ConditionValue, ReconcileResult},
        step::Step,
    },
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub(crate) fn of(reference: &ProviderRef) -> Self {
        Self { group: reference.api_group.clone(), kind: reference.kind.clone() }
    }

    /// The names of the cached objects that refer to an object of this kind.
    pub(crate) fn referrers<K: KubeObject>(&self, cache: &Cache<K, Key>) -> Vec<Name> {
        cache.names_where(|key| matches!(key, Key::Object(_, reference) if Self::of(reference) == *self))
    }
}

impl From<&ApiResource> for GroupKind {
    fn from(resource: &ApiResource) -> Self {
        Self { group: resource.group.clone(), kind: resource.kind.clone() }
    }
}

/// The version of the Cluster API provider contract that a provider implements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contract {
    V1Beta1,
    V1Beta2,
}

/// Why the objects of a kind cannot be read.
pub(crate) enum Unavailable {
    /// The CRD does not exist, so no object of the kind exists.
    NotInstalled,
    /// The CRD exists, but does not meet the provider contract. The string says why.
    Unsupported(String),
    Unreadable(Outage),
}

impl Unavailable {
    pub(crate) fn message(&self, reference: &ProviderRef) -> String {
        let ProviderRef { api_group, kind, .. } = reference;
        match self {
            Self::NotInstalled => format!("no CRD defines {kind} in {api_group}; install its provider"),
            Self::Unsupported(why) => why.clone(),
            Self::Unreadable(outage) => format!("cannot read {reference}: {}", outage.cause()),
        }
    }

    /// A cache that is still syncing gives [`Error::Stale`], which is not reported. The end of the sync
    /// triggers another reconcile.
    pub(crate) fn into_error(self, reference: &ProviderRef) -> Error {
        match &self {
            Self::Unreadable(Outage { cause: None, .. }) => Error::Stale,
            _ => Error::Failed(self.message(reference)),
        }
    }

    pub(crate) fn into_wait<T>(self, reason: &'static str, reference: &ProviderRef) -> Result<Step<T>> {
        match self.into_error(reference) {
            Error::Failed(why) => Ok(Step::wait(reason, why)),
            Error::Stale => Err(Error::Stale),
        }
    }
}

pub(crate) struct Providers {
    client: Client,
    namespace: String,
    pub events: Arc<ProviderEvents>,
    instrumentation: Instrumentation,
    pub crds: Arc<Cache<Crd, GroupKind>>,
    own_crds: Vec<Name>,
    /// The enabled built-in kinds. They are watched from startup, so that objects whose Machine is gone are
    /// cleaned up.
    builtin: HashMap<GroupKind, Arc<ProviderKind>>,
    discovered: Mutex<HashMap<GroupKind, Arc<ProviderKind>>>,
    /// The kinds that are referred to with an API version, by that version.
    versioned: Mutex<HashMap<(GroupKind, String), Arc<ProviderKind>>>,
}

impl Providers {
    pub(crate) fn new(
        client: &Client,
        namespace: &str,
        builtins: &[ApiResource],
        instrumentation: Instrumentation,
    ) -> Arc<Self> {
        let mut providers = Self {
            crds: Cache::indexed(ApiClient::new(client), Crd::keys),
            client: client.clone(),
            namespace: namespace.into(),
            events: Arc::default(),
            instrumentation,
            own_crds: machinist_api::crd_names().map(|name| Name::new("", name)).collect(),
            builtin: HashMap::new(),
            discovered: Mutex::default(),
            versioned: Mutex::default(),
        };
        let watch = |resource: &ApiResource| {
            (resource.into(), providers.watch_kind(resource.clone(), Contract::V1Beta2))
        };
        providers.builtin = builtins.iter().map(watch).collect();
        Arc::new(providers)
    }

    pub(crate) fn watch_crds(self: &Arc<Self>) -> BoxFuture<'static, ()> {
        self.crds.changes.subscribe(self, Self::crd_changed);
        self.crds.resyncs.subscribe(&self.events, |events, ()| events.resyncs.notify(&()));
        // Use small pages, because a page of CRDs with their schemas can be many megabytes.
        self.crds.watch("", watcher::Config::default().page_size(20))
    }

    fn crd_changed(&self, change: &Change<Crd>) {
        // A safeguard blocks all deletions while one of machinist's CRDs is being deleted. That CRD is now
        // gone, so the blocked objects must be reconciled again.
        if change.after.is_none() && self.own_crds.contains(&change.name) {
            self.events.resyncs.notify(&());
        }
        if let Some(crd) = change.deleted() {
            self.discovered.lock().remove(&crd.group_kind());
            self.versioned.lock().retain(|(kind, _), _| *kind != crd.group_kind());
        }
        change.valid_versions().for_each(|crd| self.events.kinds.notify(&crd.group_kind()));
    }

    /// Notifies subscribers about a built-in object that has not changed itself, but whose instance or
    /// credentials have changed.
    pub(crate) fn instance_changed(&self, kind: &GroupKind, name: Name) {
        self.events.objects.notify(&ObjectChange { kind: kind.clone(), name, object: None });
    }

    /// The actuator for an outside provider's kind.
    pub(crate) fn actuator(&self, kind: Arc<ProviderKind>) -> Arc<dyn Actuator> {
        self.instrumentation.wrap("provider", Arc::new(ProviderActuator(kind)))
    }

    /// The enabled built-in kinds.
    pub(crate) fn builtin_kinds(&self) -> impl Iterator<Item = &Arc<ProviderKind>> {
        self.builtin.values()
    }

    pub(crate) fn builtin_kind(&self, kind: &GroupKind) -> Option<&Arc<ProviderKind>> {
        self.builtin.get(kind)
    }

    pub(crate) fn kind(&self, reference: &ProviderRef) -> Result<Arc<ProviderKind>, Unavailable> {
        let group_kind = GroupKind::of(reference);
        let kind = self.builtin_kind(&group_kind).cloned().map_or_else(|| self.discover(group_kind), Ok)?;
        kind.objects.outage().map_or(Ok(kind), |outage| Err(Unavailable::Unreadable(outage)))
    }

    /// Like [`kind`](Self::kind), but a kind without a CRD is `None`, because it has no objects. A kind that cannot
    /// be read may have objects, so that is an error.
    pub(crate) fn installed_kind(&self, reference: &ProviderRef) -> Result<Option<Arc<ProviderKind>>> {
        match self.kind(reference) {
            Ok(kind) => Ok(Some(kind)),
            Err(Unavailable::NotInstalled) => Ok(None),
            Err(why) => Err(why.into_error(reference)),
        }
    }

    /// Like [`kind`](Self::kind), for a reference that has an API version. The CRD needs no contract label.
    pub(crate) fn kind_in_version(
        &self,
        reference: &ProviderRef,
        version: &str,
    ) -> Result<Arc<ProviderKind>, Unavailable> {
        let group_kind = GroupKind::of(reference);
        let resource = self.crd(&group_kind)?.in_version(version).map_err(Unavailable::Unsupported)?;
        let watch = || self.watch_kind(resource, Contract::V1Beta2);
        let kind = self.versioned.lock().entry((group_kind, version.into())).or_insert_with(watch).clone();
        kind.objects.outage().map_or(Ok(kind), |outage| Err(Unavailable::Unreadable(outage)))
    }

    /// Returns the referenced object, if it exists and `owner` may use it. Otherwise, sets the condition
    /// `type_` to say why not.
    pub(crate) fn find(
        &self,
        namespace: &str,
        reference: &ProviderRef,
        owner: &Owner,
        (result, type_): (&mut ReconcileResult, &'static str),
    ) -> Result<Option<(Arc<ProviderKind>, Arc<ProviderObject>)>> {
        let condition = match self.kind(reference) {
            Err(Unavailable::Unreadable(outage)) => {
                result.set_unreadable(type_, reasons::INTERNAL_ERROR, &reference.to_string(), &outage);
                return Ok(None);
            }
            Err(why @ Unavailable::Unsupported(_)) => {
                ConditionValue::no(reasons::UNSUPPORTED, why.message(reference))
            }
            Err(why @ Unavailable::NotInstalled) => {
                ConditionValue::no(reasons::OBJECT_DOES_NOT_EXIST, why.message(reference))
            }
            Ok(kind) => match kind.cached(&Name::new(namespace, &reference.name))? {
                None if result.source_existed(type_) => {
                    ConditionValue::no(reasons::OBJECT_DELETED, format!("{reference} has been deleted"))
                }
                None => {
                    ConditionValue::no(reasons::OBJECT_DOES_NOT_EXIST, format!("{reference} does not exist"))
                }
                Some(object) => match owner.other_owner(&object) {
                    Some(conflict) => ConditionValue::no(
                        reasons::OWNED_BY_ANOTHER,
                        format!("{} {conflict}", reference.kind),
                    ),
                    None => return Ok(Some((kind, object))),
                },
            },
        };
        result.set_condition(type_, condition);
        Ok(None)
    }

    /// Deletes the referenced object, and waits with `reason` until the object is gone. Does nothing if
    /// `owner` may not delete the object.
    pub(crate) async fn remove(
        &self,
        namespace: &str,
        reference: &ProviderRef,
        owner: &Owner,
        reason: &'static str,
    ) -> Result<Step> {
        let kind = match self.kind(reference) {
            Ok(kind) => kind,
            Err(Unavailable::NotInstalled) => return Ok(Step::Done(())),
            Err(why) => return why.into_wait(reason, reference),
        };
        let object = kind.confirmed(&Name::new(namespace, &reference.name)).await?;
        let Some(object) = object.filter(|object| owner.may_delete(object)) else {
            return Ok(Step::Done(()));
        };
        Ok(match kind.delete(object, owner).await? {
            Some(deleting) => Step::wait(
                reason,
                format!("waiting for {reference} to be deleted: {}", deleting.deletion_blockers()),
            ),
            None => Step::Done(()),
        })
    }

    /// The outside providers' objects that Machines of this Cluster have adopted. Only the kinds that are
    /// already watched are searched.
    pub(crate) fn adopted_in(&self, cluster: &Name) -> Vec<(Arc<ProviderKind>, Arc<ProviderObject>)> {
        let (kinds, key) = (self.discovered.lock(), Key::Cluster(cluster.clone()));
        let of_kind = |kind: &Arc<ProviderKind>| std::iter::repeat(kind.clone()).zip(kind.objects.find(&key));
        kinds.values().flat_map(of_kind).collect()
    }

    /// Starts a watch on each outside provider's kind that has an adopted object. A kind that cannot be
    /// listed now is watched from its first use.
    pub(crate) async fn watch_kinds_with_adopted_objects(&self) -> Vec<Arc<ProviderKind>> {
        let crds: Vec<_> = self.crds.all().filter_map(|crd| crd.valid().cloned()).collect();
        let (params, mut kinds) = (ListParams::default().labels(keys::KEPT_FOR).limit(1), Vec::new());
        for crd in crds.iter().filter(|crd| !self.own_crds.contains(&Name::of(&***crd))) {
            let Ok((resource, _)) = crd.resolve() else { continue };
            let api = ApiClient::<ProviderObject>::with_type(&self.client, Arc::new(resource))
                .kube_api(&self.namespace);
            if api.list_metadata(&params).await.is_ok_and(|list| !list.items.is_empty()) {
                kinds.extend(self.discover(crd.group_kind()).ok());
            }
        }
        kinds
    }

    /// Whether the CRDs have the status fields that Cluster API v1.14 added. The API server would drop them from older
    /// CRDs, and every reconcile would then write them again.
    pub(crate) fn serves_v1_14_fields(&self) -> bool {
        self.crds
            .get_valid(&Name::new("", MachineSet::crd_name()))
            .is_some_and(|crd| crd.has_status_versions())
    }

    pub(crate) fn own_crd_being_deleted(&self) -> Option<String> {
        self.own_crds
            .iter()
            .filter_map(|name| self.crds.get(name))
            .find(MetaExt::is_deleting)
            .map(|crd| crd.name_any())
    }

    pub(crate) async fn fetch_is_being_deleted(&self, crd: &str) -> Result<bool> {
        match self.crds.api.get_metadata(&Name::new("", crd)).await {
            Ok(metadata) => Ok(metadata.deletion_timestamp.is_some()),
            Err(error) if is_not_found(&error) => Ok(true),
            Err(error) => Err(Error::api(format_args!("read the CRD {crd}"), &error)),
        }
    }

    fn crd(&self, group_kind: &GroupKind) -> Result<Arc<Crd>, Unavailable> {
        let missing = || self.crds.outage().map_or(Unavailable::NotInstalled, Unavailable::Unreadable);
        self.crds.find(group_kind).pop().ok_or_else(missing)
    }

    fn discover(&self, group_kind: GroupKind) -> Result<Arc<ProviderKind>, Unavailable> {
        let (resource, contract) = self.crd(&group_kind)?.resolve().map_err(Unavailable::Unsupported)?;
        let mut discovered = self.discovered.lock();
        match discovered.get(&group_kind) {
            Some(kind) if **kind.objects.dyntype() == resource && kind.contract == contract => {
                Ok(kind.clone())
            }
            _ => {
                let kind = self.watch_kind(resource, contract);
                discovered.insert(group_kind, kind.clone());
                Ok(kind)
            }
        }
    }

    fn watch_kind(&self, resource: ApiResource, contract: Contract) -> Arc<ProviderKind> {
        let kind = GroupKind::from(&resource);
        ProviderKind::watch(&self.client, &self.namespace, (resource, contract), |objects| {
            let resynced = kind.clone();
            objects.resyncs.subscribe(&self.events, move |events, ()| events.kinds.notify(&resynced));
            objects.changes.subscribe(&self.events, move |events, change| {
                let object = change.after.as_ref().and_then(Decoded::valid).cloned();
                events.objects.notify(&ObjectChange {
                    kind: kind.clone(),
                    name: change.name.clone(),
                    object,
                });
            });
        })
    }
}
