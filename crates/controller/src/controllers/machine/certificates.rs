//! When a control-plane Machine's certificates expire. A kubeadm control plane replaces the Machine before
//! that time.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Name,
    condition::{reasons, types},
    machine::CERTIFICATES_EXPIRY,
};
use machinist_runtime::text::sanitize;

use super::Scope;
use crate::reconcile::result::ConditionValue;

const VALUE_BYTES: usize = 64;

/// Copies the expiry date into the status, from the annotation on the Machine or else on its bootstrap
/// object. If the annotation cannot be read, the status keeps the date that it has.
pub(super) fn sync(scope: &mut Scope<'_>) {
    if !scope.machine.is_control_plane() {
        return;
    }
    let own = scope.machine.annotations().get(CERTIFICATES_EXPIRY).cloned();
    let (text, source) = match &scope.machine.spec.bootstrap.config_ref {
        Some(reference) if own.is_none() => {
            // If the object is not available, `BootstrapConfigReady` already says why.
            let Ok(kind) = scope.context.providers.kind(reference) else { return };
            let Ok(Some(config)) = kind.cached(&Name::new(scope.namespace(), &reference.name)) else {
                return;
            };
            (config.annotations().get(CERTIFICATES_EXPIRY).cloned(), reference.to_string())
        }
        _ => (own, "the Machine".into()),
    };
    if let Ok(date) = text.as_deref().map(|text| text.trim().parse::<Timestamp>()).transpose() {
        scope.status.certificates_expiry_date = date.map(Into::into);
        scope.result.remove_condition(types::CERTIFICATES_EXPIRY_READ);
    } else {
        let message = format!(
            "the annotation {CERTIFICATES_EXPIRY} of {source} is {:?}; \
             expected a time such as 2030-01-31T12:00:00Z",
            sanitize(&text.unwrap_or_default(), VALUE_BYTES)
        );
        scope.result.set_condition(
            types::CERTIFICATES_EXPIRY_READ,
            ConditionValue::no(reasons::INVALID_CERTIFICATES_EXPIRY, message),
        );
    }
}
