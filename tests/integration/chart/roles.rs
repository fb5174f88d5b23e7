//! The chart grants what the binary asks for at its start, and little else.

use std::collections::BTreeSet;

use crate::env::*;

/// Each is a verb and a target, as the binary words them.
fn granted(objects: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    let part = |joint: &str, value: &Value| {
        if value.text().is_empty() { String::new() } else { format!("{joint}{}", value.text()) }
    };
    for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
        let roles = of_kind(objects, binding["roleRef"]["kind"].text());
        let role = roles.iter().find(|role| role.name() == binding["roleRef"]["name"]).unwrap();
        for rule in items(&role["rules"]) {
            let place =
                part(" named ", &rule["resourceNames"][0]) + &part(" in ", &binding["metadata"]["namespace"]);
            for group in items(&rule["apiGroups"]) {
                for resource in items(&rule["resources"]) {
                    let target = format!("{}{}{place}", resource.text(), part(".", group));
                    all.extend(items(&rule["verbs"]).iter().map(|verb| format!("{} {target}", verb.text())));
                }
            }
        }
    }
    all
}

fn demanded(complaint: &str) -> BTreeSet<String> {
    let line: Value = complaint.parse().unwrap();
    let (_, needs) = line["message"].text().split_once("a role must grant them: ").unwrap();
    let needs = needs.split("; ").map(|need| need.split_once(' ').unwrap());
    needs.flat_map(|(verbs, target)| verbs.split(',').map(move |verb| format!("{verb} {target}"))).collect()
}

#[tokio::test]
async fn for_each_controller_the_roles_and_the_check_at_the_start_agree() {
    let env = TestEnv::without_controller().await;
    let local = merged(env.with_local_cluster(), json!({"watchNamespace": env.namespace}));
    let singly =
        ["cluster", "machine", "machineset", "machinedeployment"].map(|it| json!({"controllers": [it]}));
    let others = [
        preset_values("companion"),
        json!({"actuators": {"ec2": {"enabled": true}}}),
        merged(preset_values("dry-run"), local.clone()),
        merged(
            preset_values("trial"),
            merged(local, json!({"ignoreUpstreamLease": true, "logFormat": "json"})),
        ),
    ];
    for values in singly.into_iter().chain(others) {
        // Like a provider's kinds, JoinConfigs may never be used.
        let objects =
            render(&env.namespace, "machinist", &merged(json!({"joinConfigs": false}), values.clone()))
                .unwrap();
        let complaint = run_command(&mut env.pod_command(&arguments(&objects), &env.kubeconfig_of("nobody")))
            .unwrap_err();
        let (mut granted, mut demanded) = (granted(&objects), demanded(&complaint));
        // Which of a provider's kinds will be used is not known at the start, and few clusters ask for `finalizers`.
        granted.retain(|right| !right.contains(" *.") && !right.contains("/finalizers"));
        demanded.retain(|right| !right.contains(".infrastructure."));
        if values["actuators"]["local"].is_object() {
            let leases = ["create", "patch"]
                .map(|verb| format!("{verb} leases.coordination.k8s.io in kube-node-lease"));
            demanded.extend(
                ["create nodes", "delete pods", "patch pods/status"]
                    .map(String::from)
                    .into_iter()
                    .chain(leases),
            );
        }
        assert_eq!(granted, demanded, "{values}");
    }
}

/// The tests' own provider is in another group, so no other test would miss these.
#[test]
fn each_controller_has_the_verbs_that_it_uses_on_the_standard_groups_of_providers() {
    for (controllers, groups, verbs) in [
        (json!(["cluster"]), "infrastructure controlplane", "get list watch patch delete"),
        (json!(["machine"]), "infrastructure bootstrap", "get list watch patch delete"),
        (json!(["machineset"]), "infrastructure bootstrap", "get list watch create patch delete"),
        (json!(["machinedeployment", "unregistered"]), "infrastructure bootstrap", "list watch"),
        (json!(["unregistered"]), "", ""),
    ] {
        let values = json!({"controllers": controllers, "crds": {"clusterAPI": false, "own": false}});
        let mut granted = granted(&render("system", "machinist", &values).unwrap());
        granted.retain(|right| right.contains('*'));
        let on_group = |group| verbs.split(' ').map(move |verb| format!("{verb} *.{group}.cluster.x-k8s.io"));
        assert_eq!(granted, groups.split_whitespace().flat_map(on_group).collect(), "{controllers}");
    }
}
