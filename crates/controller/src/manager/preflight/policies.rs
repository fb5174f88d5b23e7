//! Whether the admission policies are installed. They come with the CRDs, and are easily left out of an upgrade.

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use kube::{Api, Client};
use machinist_api::ADMISSION_POLICY_NAMES;

/// It does not stop the start: some clusters allow no policies, and deletions in the background need none.
pub(super) async fn warn_if_missing(client: &Client) {
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    for policy in ADMISSION_POLICY_NAMES {
        if matches!(bindings.get_metadata(policy).await, Err(kube::Error::Api(status)) if status.code == 404)
        {
            tracing::warn!(
                policy,
                "an admission policy is missing, so Kubernetes can delete a provider's object before its Node is \
                 drained, or a protected object; apply the policies that `machinist crds` prints"
            );
        }
    }
}
