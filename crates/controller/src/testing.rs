//! For this project's own tests. Not part of the public interface.

use std::sync::Arc;

use kube::{Client, api::ApiResource};
use machinist_actuator::{Actuator, Notifier};

use crate::{
    cache::Change,
    provider::{Contract, ProviderActuator, ProviderKind},
};

/// The provider-contract actuator for one kind, to run the conformance suite on.
pub async fn provider_actuator(
    client: Client,
    namespace: &str,
    resource: ApiResource,
    notifier: Notifier,
) -> Arc<dyn Actuator> {
    let kind = ProviderKind::watch(client, namespace, (resource, Contract::V1Beta2), move |_, change| {
        if let Change::Object { name, .. } = change {
            notifier.notify(name);
        }
    });
    kind.objects.wait_for_sync().await;
    Arc::new(ProviderActuator(kind))
}
