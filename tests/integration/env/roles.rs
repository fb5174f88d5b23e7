//! Installs the chart's RBAC objects and nothing else. Every controller in these tests runs under these
//! roles.

use std::sync::LazyLock;

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use tokio::sync::OnceCell;

use super::*;

pub(super) const SUITE_ACCOUNT: &str = "system:serviceaccount:machinist-system:machinist-suite";
const RBAC: &str = "rbac.authorization.k8s.io";

/// How a release's Pod would run.
pub struct Release {
    pub args: Vec<String>,
    pub kubeconfig: Value,
}

/// Each test's controller treats the test's namespace as its own, so the chart's Role for the controller's
/// own namespace becomes a ClusterRole here.
static SUITE_ROLES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let values = merged(preset_values("trial"), json!({"actuators": {"ec2": {"enabled": true}}}));
    let mut objects = render("machinist-system", "suite", &values).unwrap();
    for object in objects.iter_mut().filter(|object| object.name().ends_with(":own")) {
        let mut change =
            json!({"kind": format!("Cluster{}", object["kind"].text()), "metadata": {"namespace": null}});
        match object.get_mut("rules").and_then(Value::as_array_mut) {
            Some(rules) => rules.retain(|rule| rule["resources"][0] != "leases"),
            None => change["roleRef"] = json!({"kind": "ClusterRole"}),
        }
        *object = merged(object.take(), change);
    }
    objects
});

/// The ClusterRole that the fake provider would ship.
pub fn provider_role() -> Value {
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "provider", "labels": {"cluster.x-k8s.io/aggregate-to-manager": "true"}},
        "rules": [{"apiGroups": [SERVER.group], "resources": ["*"], "verbs": verbs}],
    })
}

impl TestEnv {
    pub(super) async fn grant_suite_roles(&self) {
        static ON_SHARED_CONTROL_PLANE: OnceCell<()> = OnceCell::const_new();
        let grant = async || self.grant(SUITE_ROLES.clone()).await;
        if self.is_on_shared_control_plane() {
            *ON_SHARED_CONTROL_PLANE.get_or_init(grant).await
        } else {
            grant().await
        }
    }

    /// Grants the workload-cluster role from the docs to the user `machinist`.
    pub async fn grant_documented_role(&self) {
        let example = include_str!("../../../docs/examples/workload-role.yaml");
        self.kubectl.run(&["apply", "--server-side", "-f", "-"], example).await.unwrap();
    }

    /// Grants the roles of a release that is installed in this test's namespace and watches only that
    /// namespace.
    pub async fn release(&self, values: Value) -> Release {
        let values = merged(json!({"watchNamespace": self.namespace}), values);
        let objects = render(&self.namespace, "machinist", &values).unwrap();
        let args = arguments(&objects);
        self.grant(objects).await;
        Release {
            args,
            kubeconfig: self.kubeconfig_of(&format!("system:serviceaccount:{}:machinist", self.namespace)),
        }
    }

    async fn grant(&self, mut objects: Vec<Value>) {
        objects.retain(|object| object["apiVersion"] == format!("{RBAC}/v1"));
        objects.push(provider_role());
        for object in &mut objects {
            // Only the shared control plane runs the controller that aggregates ClusterRoles.
            if object["aggregationRule"].is_object() && !self.is_on_shared_control_plane() {
                object["rules"] = provider_role()["rules"].take();
            }
            self.apply_rbac(object.clone()).await;
        }
        for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
            let role =
                objects.iter().find(|it| it["roleRef"].is_null() && it.name() == binding["roleRef"]["name"]);
            let provider = provider_role();
            self.until_bound(
                binding,
                items(&role.unwrap()["rules"]).first().unwrap_or(&provider["rules"][0]),
            )
            .await;
        }
    }

    async fn apply_rbac(&self, mut object: Value) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(RBAC, "v1", object["kind"].text()));
        object["apiVersion"] = json!(resource.api_version);
        let api = match object["metadata"]["namespace"].as_str() {
            Some(namespace) => {
                Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource)
            }
            None => Api::all_with(self.client.clone(), &resource),
        };
        // A new API server makes kube-node-lease a moment after it is ready.
        eventually(object.name(), async || {
            let applied =
                api.patch(object.name(), &PatchParams::apply("tests"), &Patch::Apply(&object)).await;
            applied.map_err(|error| error.to_string())
        })
        .await;
    }

    async fn until_bound(&self, binding: &Value, rule: &Value) {
        let subject = &binding["subjects"][0];
        let review: SubjectAccessReview = serde_json::from_value(json!({"spec": {
            "user": format!("system:serviceaccount:{}:{}", subject["namespace"].text(), subject["name"].text()),
            "resourceAttributes": {
                "namespace": binding["metadata"]["namespace"], "name": rule["resourceNames"][0],
                "group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0],
            },
        }}))
        .unwrap();
        eventually(binding.name(), async || {
            let answer = Api::all(self.client.clone()).create(&Default::default(), &review).await.unwrap();
            answer.status.filter(|status| status.allowed).ok_or("a refusal".into())
        })
        .await;
    }
}
