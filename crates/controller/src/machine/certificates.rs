//! When a control-plane Machine's certificates expire. A kubeadm control plane replaces the Machine before then.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Name,
    condition::{reasons, types},
    machine::CERTIFICATES_EXPIRY,
};

use super::Pass;
use crate::{findings::Verdict, text::fit};

const VALUE_BYTES: usize = 64;

/// Takes it from the Machine's annotation, or else from its bootstrap object's. A date that is known stays while the
/// annotation cannot be read.
pub(super) fn sync(pass: &mut Pass<'_>) {
    if !pass.machine.is_control_plane() {
        return;
    }
    let own = pass.machine.annotations().get(CERTIFICATES_EXPIRY).cloned();
    let (text, source) = match &pass.machine.spec.bootstrap.config_ref {
        Some(reference) if own.is_none() => {
            // `BootstrapConfigReady` says why the object cannot be had.
            let Ok(kind) = pass.context.providers.kind(reference) else { return };
            let Ok(Some(config)) = kind.cached(&Name::new(pass.namespace(), &reference.name)) else { return };
            (config.annotations().get(CERTIFICATES_EXPIRY).cloned(), reference.to_string())
        }
        _ => (own, "the Machine".into()),
    };
    if let Ok(date) = text.as_deref().map(|text| text.trim().parse::<Timestamp>()).transpose() {
        pass.status.certificates_expiry_date = date.map(Into::into);
        pass.findings.remove(types::CERTIFICATES_EXPIRY_READ);
    } else {
        let message = format!(
            "the annotation {CERTIFICATES_EXPIRY} of {source} is {:?}; expected a time such as 2030-01-31T12:00:00Z",
            fit(&text.unwrap_or_default(), VALUE_BYTES)
        );
        pass.findings
            .set(types::CERTIFICATES_EXPIRY_READ, Verdict::no(reasons::INVALID_CERTIFICATES_EXPIRY, message));
    }
}
