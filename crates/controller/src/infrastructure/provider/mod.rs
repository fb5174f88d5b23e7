//! Providers' objects. Their kinds are found by the labels on their CRDs, and watched from first use.

mod actuator;
mod crd;
mod events;
mod kind;
mod object;
mod owner;
mod raw_json;

use std::{collections::HashMap, sync::Arc};

use actuator::ProviderActuator;
pub(crate) use actuator::SCOPE;
pub use actuator::standalone_actuator;
use crd::Crd;
pub(crate) use events::ObjectChange;
use events::ProviderEvents;
use futures::future::BoxFuture;
pub(crate) use kind::ProviderKind;
use kube::{
    Client, ResourceExt,
    api::{ApiResource, ListParams},
    runtime::watcher,
};
use machinist_actuator::Actuator;
use machinist_api::{Name, ProviderRef, condition::reasons, keys};
use machinist_runtime::{
    api::{ApiClient, Decoded, KubeObject},
    cache::{Cache, Change, Outage},
    error::{Error, Result, is_not_found},
    meta::MetaExt,
};
pub(crate) use object::{ContractFlag, ProviderObject};
pub(crate) use owner::Owner;
use parking_lot::Mutex;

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

/// The version of Cluster API's rules that a provider follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contract {
    V1Beta1,
    V1Beta2,
}

/// Why a kind's objects cannot be looked at.
pub(crate) enum Unavailable {
    /// There is no such CRD, so there are no such objects.
    NotInstalled,
    Unusable(String),
    Unreadable(Outage),
}

impl Unavailable {
    pub(crate) fn explain(&self, reference: &ProviderRef) -> String {
        let ProviderRef { api_group, kind, .. } = reference;
        match self {
            Self::NotInstalled => format!("no CRD defines {kind} in {api_group}; install its provider"),
            Self::Unusable(why) => why.clone(),
            Self::Unreadable(outage) => format!("cannot read {reference}: {}", outage.cause()),
        }
    }

    /// A cache that is merely being filled wakes the pass again, so that is nothing to report.
    pub(crate) fn into_error(self, reference: &ProviderRef) -> Error {
        match &self {
            Self::Unreadable(Outage { cause: None, .. }) => Error::Stale,
            _ => Error::Failed(self.explain(reference)),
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
    /// The built-in kinds that are on. They are watched from the start, to clean up after vanished Machines.
    pinned: HashMap<GroupKind, Arc<ProviderKind>>,
    discovered: Mutex<HashMap<GroupKind, Arc<ProviderKind>>>,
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
            pinned: HashMap::new(),
            discovered: Mutex::default(),
        };
        let watch = |resource: &ApiResource| {
            (resource.into(), providers.watch_kind((resource.clone(), Contract::V1Beta2)))
        };
        providers.pinned = builtins.iter().map(watch).collect();
        Arc::new(providers)
    }

    pub(crate) fn watch_crds(self: &Arc<Self>) -> BoxFuture<'static, ()> {
        self.crds.changes.subscribe(self, Self::crd_changed);
        self.crds.resyncs.subscribe(&self.events, |events, ()| events.resyncs.notify(&()));
        // A page of whole CRDs can be many megabytes.
        self.crds.watch("", watcher::Config::default().page_size(20))
    }

    fn crd_changed(&self, change: &Change<Crd>) {
        // Any deletion may have been withheld while one of our CRDs was being deleted.
        if change.after.is_none() && self.own_crds.contains(&change.name) {
            self.events.resyncs.notify(&());
        }
        if let Some(crd) = change.deleted() {
            self.discovered.lock().remove(&crd.group_kind());
        }
        change.valid_versions().for_each(|crd| self.events.kinds.notify(&crd.group_kind()));
    }

    /// Reports a change that concerns a built-in object, though the object itself is the same.
    pub(crate) fn instance_changed(&self, kind: &GroupKind, name: Name) {
        self.events.objects.notify(&ObjectChange { kind: kind.clone(), name, object: None });
    }

    /// The actuator for an outside provider's kind.
    pub(crate) fn actuator(&self, kind: Arc<ProviderKind>) -> Arc<dyn Actuator> {
        self.instrumentation.wrap("provider", Arc::new(ProviderActuator(kind)))
    }

    /// The built-in kinds that are on.
    pub(crate) fn builtin_kinds(&self) -> impl Iterator<Item = &Arc<ProviderKind>> {
        self.pinned.values()
    }

    pub(crate) fn builtin_kind(&self, kind: &GroupKind) -> Option<&Arc<ProviderKind>> {
        self.pinned.get(kind)
    }

    pub(crate) fn kind(&self, reference: &ProviderRef) -> Result<Arc<ProviderKind>, Unavailable> {
        let group_kind = GroupKind::of(reference);
        let kind = self.builtin_kind(&group_kind).cloned().map_or_else(|| self.discover(group_kind), Ok)?;
        kind.objects.outage().map_or(Ok(kind), |outage| Err(Unavailable::Unreadable(outage)))
    }

    /// The object behind a reference, if it is there for `owner` to use. Otherwise the condition `type_` says why.
    pub(crate) fn find(
        &self,
        namespace: &str,
        reference: &ProviderRef,
        owner: &Owner,
        (result, type_): (&mut ReconcileResult, &'static str),
    ) -> Result<Option<(Arc<ProviderKind>, Arc<ProviderObject>)>> {
        let verdict = match self.kind(reference) {
            Err(Unavailable::Unreadable(outage)) => {
                result.set_unreadable(type_, reasons::INTERNAL_ERROR, &reference.to_string(), &outage);
                return Ok(None);
            }
            Err(why @ Unavailable::Unusable(_)) => {
                ConditionValue::no(reasons::UNSUPPORTED, why.explain(reference))
            }
            Err(why @ Unavailable::NotInstalled) => {
                ConditionValue::no(reasons::OBJECT_DOES_NOT_EXIST, why.explain(reference))
            }
            Ok(kind) => match kind.cached(&Name::new(namespace, &reference.name))? {
                None if result.source_existed(type_) => {
                    ConditionValue::no(reasons::OBJECT_DELETED, format!("{reference} has been deleted"))
                }
                None => {
                    ConditionValue::no(reasons::OBJECT_DOES_NOT_EXIST, format!("{reference} does not exist"))
                }
                Some(object) => match owner.other_owner(&object) {
                    Some(rival) => {
                        ConditionValue::no(reasons::OWNED_BY_ANOTHER, format!("{} {rival}", reference.kind))
                    }
                    None => return Ok(Some((kind, object))),
                },
            },
        };
        result.set_condition(type_, verdict);
        Ok(None)
    }

    /// Deletes the object behind a reference, unless it is someone else's, and waits with `reason` until it is gone.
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
            Some(kept) => {
                Step::wait(reason, format!("waiting for {reference} to go: {}", kept.deletion_blockers()))
            }
            None => Step::Done(()),
        })
    }

    /// The outside providers' objects that Machines of this Cluster have adopted, of the kinds that are watched.
    pub(crate) fn adopted_in(&self, cluster: &Name) -> Vec<(Arc<ProviderKind>, Arc<ProviderObject>)> {
        let (kinds, key) = (self.discovered.lock(), Key::Cluster(cluster.clone()));
        let of_kind = |kind: &Arc<ProviderKind>| std::iter::repeat(kind.clone()).zip(kind.objects.find(&key));
        kinds.values().flat_map(of_kind).collect()
    }

    /// Starts to watch each outside provider's kind of which some object has been adopted. One that cannot be listed is
    /// left to its first use.
    pub(crate) async fn watch_kinds_with_adopted_objects(&self) -> Vec<Arc<ProviderKind>> {
        let crds: Vec<_> = self.crds.all().filter_map(|crd| crd.valid().cloned()).collect();
        let (selection, mut kinds) = (ListParams::default().labels(keys::KEPT_FOR).limit(1), Vec::new());
        for crd in crds.iter().filter(|crd| !self.own_crds.contains(&Name::of(&***crd))) {
            let Ok((resource, _)) = crd.resolve() else { continue };
            let api = ApiClient::<ProviderObject>::with_type(&self.client, Arc::new(resource))
                .kube_api(&self.namespace);
            if api.list_metadata(&selection).await.is_ok_and(|list| !list.items.is_empty()) {
                kinds.extend(self.discover(crd.group_kind()).ok());
            }
        }
        kinds
    }

    pub(crate) fn own_crd_being_deleted(&self) -> Option<String> {
        self.own_crds
            .iter()
            .filter_map(|name| self.crds.get(name))
            .find(MetaExt::is_deleting)
            .map(|crd| crd.name_any())
    }

    pub(crate) async fn fetch_is_being_deleted(&self, crd: &str) -> Result<bool> {
        match self.crds.api.kube_api("").get_metadata(crd).await {
            Ok(crd) => Ok(crd.is_deleting()),
            Err(error) if is_not_found(&error) => Ok(true),
            Err(error) => Err(Error::api(format_args!("read the CRD {crd}"), &error)),
        }
    }

    fn discover(&self, group_kind: GroupKind) -> Result<Arc<ProviderKind>, Unavailable> {
        let Some(crd) = self.crds.find(&group_kind).pop() else {
            return Err(self.crds.outage().map_or(Unavailable::NotInstalled, Unavailable::Unreadable));
        };
        let (resource, contract) = crd.resolve().map_err(Unavailable::Unusable)?;
        let mut discovered = self.discovered.lock();
        match discovered.get(&group_kind) {
            Some(kind) if **kind.objects.dyntype() == resource && kind.contract == contract => {
                Ok(kind.clone())
            }
            _ => {
                let kind = self.watch_kind((resource, contract));
                discovered.insert(group_kind, kind.clone());
                Ok(kind)
            }
        }
    }

    fn watch_kind(&self, served: (ApiResource, Contract)) -> Arc<ProviderKind> {
        let kind = GroupKind::from(&served.0);
        ProviderKind::watch(&self.client, &self.namespace, served, |objects| {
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
