//! Selects the cloud actuator for an object, from the location of its instance and from its credentials.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use machinist_actuator::{Actuator, Cloud, Error};
use machinist_api::{Name, builtin::CREDENTIALS_FIELD, keys};
use parking_lot::Mutex;
use serde_json::Value;

use super::{ActuatorSource, Builtin, CredentialsCache};
use crate::infrastructure::{
    instrumented::Instrumentation,
    provider::{GroupKind, ProviderObject},
};

/// In a list of namespaces, this entry matches every namespace.
const ALL_NAMESPACES: &str = "*";

/// A built-in kind whose actuators come from a [`Cloud`].
pub(crate) struct CloudKind {
    pub name: &'static str,
    pub kind: GroupKind,
    pub credentials: CredentialsCache,
    /// Every location for which an actuator was requested since this process started. The sweep searches
    /// these locations for stray instances.
    pub locations: Mutex<HashSet<CloudLocation>>,
    cloud: Arc<dyn Cloud>,
    /// The namespaces that may use the controller's own credentials.
    trusted_namespaces: Vec<String>,
    instrumentation: Instrumentation,
}

/// A place in a cloud, such as a region, where a Cluster has instances, and the Secret with the credentials
/// for that place.
#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct CloudLocation {
    pub cluster: Name,
    pub place: String,
    pub secret: Option<Name>,
}

impl CloudKind {
    /// Returns `None` if the kind is disabled, or is not a cloud kind.
    pub(crate) fn new(
        builtin: &Builtin,
        client: &Client,
        instrumentation: &Instrumentation,
    ) -> Option<Arc<Self>> {
        let Some(ActuatorSource::Cloud(cloud, trusted_namespaces)) = builtin.source.clone() else {
            return None;
        };
        let (name, kind) = (builtin.name, GroupKind::from(&builtin.resource));
        let (credentials, instrumentation) = (CredentialsCache::new(name, client), instrumentation.clone());
        Some(Arc::new(Self {
            name,
            kind,
            credentials,
            instrumentation,
            locations: Mutex::default(),
            cloud,
            trusted_namespaces,
        }))
    }

    pub(crate) fn location(&self, cluster: &Name, spec: &Value) -> Result<CloudLocation, Error> {
        Ok(CloudLocation {
            cluster: cluster.clone(),
            place: self.cloud.place(spec)?,
            secret: secret_of(cluster, spec),
        })
    }

    /// Returns `None` if no Machine has adopted the object.
    pub(crate) fn location_of(&self, object: &ProviderObject) -> Option<CloudLocation> {
        self.location(
            &Name::of(object).sibling(object.labels().get(keys::CLUSTER_NAME)?),
            &object.spec.to_value(),
        )
        .ok()
    }

    /// Whether the location's Secret is known to be gone or refused. A failed read does not show that.
    pub(crate) async fn has_lost_secret(&self, location: &CloudLocation) -> bool {
        let Some(name) = &location.secret else { return false };
        let is_usable = |found: Arc<Secret>| {
            crate::secret::require_cluster_secret(name, &found, &location.cluster.name).is_ok()
        };
        self.credentials.get(name).await.is_ok_and(|found| !found.is_some_and(is_usable))
    }

    pub(crate) async fn connect(&self, location: &CloudLocation) -> Result<Arc<dyn Actuator>, Error> {
        let namespace = &location.cluster.namespace;
        let credentials = match &location.secret {
            Some(secret) => Some(self.credentials.read(secret, &location.cluster.name).await?),
            None if self.trusted_namespaces.iter().any(|it| it == namespace || it == ALL_NAMESPACES) => None,
            None => {
                return Err(Error::Blocked(format!(
                    "namespace {namespace} may not use the controller's own credentials; name a Secret in \
                     spec.{CREDENTIALS_FIELD}, or add the namespace to --{}-credential-namespaces",
                    self.name
                )));
            }
        };
        Ok(self.instrumentation.wrap(self.name, self.cloud.connect(&location.place, credentials.as_ref())?))
    }
}

/// The name of the credentials Secret that `spec` refers to. The Secret is in the same namespace as `object`.
pub(crate) fn secret_of(object: &Name, spec: &Value) -> Option<Name> {
    Some(object.sibling(spec.get(CREDENTIALS_FIELD)?.as_str()?))
}
