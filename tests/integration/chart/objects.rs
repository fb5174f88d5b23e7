//! What the chart renders.

use crate::env::*;

fn rendered(values: Value) -> Vec<Value> {
    render("system", "machinist", &values).unwrap()
}

fn pod(objects: &[Value]) -> &Value {
    &of_kind(objects, "Deployment")[0]["spec"]["template"]
}

#[test]
fn by_default_it_is_two_hardened_replicas_that_prefer_the_control_plane() {
    let objects = rendered(json!({}));
    let (deployment, pod) = (of_kind(&objects, "Deployment")[0], pod(&objects));
    let container = &pod["spec"]["containers"][0];
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert_eq!(container["image"], concat!("machinist:", env!("CARGO_PKG_VERSION")));
    assert_eq!(pod["spec"]["securityContext"]["runAsNonRoot"], true);
    assert_eq!(
        container["securityContext"],
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
    );
    let preference =
        &pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    for key in
        [&preference["preference"]["matchExpressions"][0]["key"], &pod["spec"]["tolerations"][0]["key"]]
    {
        assert_eq!(key, "node-role.kubernetes.io/control-plane");
    }
    let budget = &of_kind(&objects, "PodDisruptionBudget")[0]["spec"];
    assert_eq!(
        (&budget["maxUnavailable"], &budget["selector"]),
        (&json!(1), &deployment["spec"]["selector"])
    );
    assert!(arguments(&objects).contains(&"--leader-elect".into()));
}

#[test]
fn the_probes_and_the_service_reach_the_ports_that_the_flags_open() {
    let objects = rendered(json!({}));
    let container = &pod(&objects)["spec"]["containers"][0];
    let [live, ready] = ["livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]);
    assert_eq!([&live["path"], &ready["path"]], ["/healthz", "/readyz"]);
    let scraped = &of_kind(&objects, "Service")[0]["spec"]["ports"][0]["targetPort"];
    for (port, flag) in [(&live["port"], "health"), (&ready["port"], "health"), (scraped, "metrics")] {
        let number =
            &items(&container["ports"]).iter().find(|it| it["name"] == *port).unwrap()["containerPort"];
        assert!(arguments(&objects).contains(&format!("--{flag}-addr=:{number}")));
    }
}

#[test]
fn its_crds_are_the_binarys_and_no_tool_may_prune_them() {
    let objects = rendered(json!({}));
    let keep = json!({"metadata": {"annotations": {
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }}});
    let ours = machinist_api::crds();
    let crds = of_kind(&objects, "CustomResourceDefinition");
    assert_eq!(crds.len(), ours.len());
    for wanted in ours {
        let crd = crds.iter().find(|crd| crd.name() == wanted.metadata.name.as_ref().unwrap()).unwrap();
        assert_eq!(merged((*crd).clone(), keep.clone()), **crd);
        assert_eq!(wanted.spec, serde_json::from_value(crd["spec"].clone()).unwrap());
    }
}

#[test]
fn it_holds_nothing_whose_deletion_could_take_a_server_along() {
    let monitoring =
        json!({"monitoring": {"serviceMonitor": {"enabled": true}, "alerts": {"enabled": true}}});
    let objects = rendered(merged(preset_values("trial"), monitoring));
    let mut kinds: Vec<_> = objects.iter().map(|object| object["kind"].text()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    assert_eq!(
        kinds.join(" "),
        "ClusterRole ClusterRoleBinding CustomResourceDefinition Deployment PrometheusRule Role RoleBinding Service \
         ServiceAccount ServiceMonitor ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"
    );
}

#[test]
fn a_dry_run_can_only_read() {
    let objects = rendered(preset_values("dry-run"));
    let args = arguments(&objects);
    assert!(args.contains(&"--dry-run".into()) && !args.contains(&"--leader-elect".into()));
    let rules = objects.iter().flat_map(|object| items(&object["rules"]));
    let verbs: Vec<_> = rules.flat_map(|rule| items(&rule["verbs"])).map(Object::text).collect();
    assert!(
        !verbs.is_empty() && verbs.iter().all(|verb| ["get", "list", "watch"].contains(verb)),
        "{verbs:?}"
    );
    assert!(
        objects.iter().all(|it| it["aggregationRule"].is_null() && it["kind"] != "CustomResourceDefinition")
    );
}

#[test]
fn users_text_stays_text() {
    let text = "{{ fail \"x\" }}\n---\nkind: Namespace # 'é\"";
    let objects = rendered(json!({
        "podAnnotations": {"a": text}, "extraEnv": [{"name": "A", "value": text}], "priorityClassName": text,
        "watchNamespace": "123", "image": {"pullSecrets": [text]},
    }));
    let (pod, spec) = (pod(&objects), &pod(&objects)["spec"]);
    let places = [
        &pod["metadata"]["annotations"]["a"],
        &spec["containers"][0]["env"][0]["value"],
        &spec["priorityClassName"],
        &spec["imagePullSecrets"][0]["name"],
    ];
    assert_eq!(places, [text; 4]);
    assert!(objects.iter().any(|object| object["metadata"]["namespace"] == "123"));
}
