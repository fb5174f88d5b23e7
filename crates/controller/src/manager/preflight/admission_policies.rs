//! Checks that the admission policies are installed. They ship with the CRDs, and are easy to forget in an
//! upgrade.

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use kube::{Api, Client};
use machinist_api::ADMISSION_POLICY_NAMES;

/// A missing policy is only a warning. Some clusters do not allow admission policies, and background
/// cascading deletion, which is the default, is safe without them.
pub(super) async fn warn_if_missing(client: &Client) {
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    for policy in ADMISSION_POLICY_NAMES {
        if matches!(bindings.get_metadata(policy).await, Err(kube::Error::Api(status)) if status.code == 404)
        {
            tracing::warn!(
                policy,
                "an admission policy is missing, so a protected object can be deleted, and an infrastructure \
                 object can be deleted before its Node is drained; apply the policies that `machinist crds` \
                 prints"
            );
        }
    }
}
