//! MachineSets and MachineDeployments ("groups") in the states that tests start from.

use super::*;

pub fn replicas(count: usize) -> Value {
    json!({"spec": {"replicas": count}})
}

pub fn made_from(kind: Kind, template: &str) -> Value {
    in_template(json!({"spec": {"infrastructureRef": kind.reference(template)}}))
}

pub fn at_version(version: &str) -> Value {
    in_template(json!({"spec": {"version": version}}))
}

pub fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let limits = json!({"maxSurge": surge.into(), "maxUnavailable": unavailable.into()});
    json!({"spec": {"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}}}})
}

pub fn autoscaled(min: u32, max: u32) -> Value {
    json!({"metadata": {"annotations": {
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": min.to_string(),
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": max.to_string(),
    }}})
}

pub fn created(object: &Value) -> k8s_openapi::jiff::Timestamp {
    object["metadata"]["creationTimestamp"].text().parse().unwrap()
}

pub fn deletion_timestamp(object: &Value) -> k8s_openapi::jiff::Timestamp {
    object["metadata"]["deletionTimestamp"].text().parse().unwrap()
}

pub fn names<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    objects.into_iter().map(|object| object.name().to_owned()).collect()
}

pub fn node_of(machine: &Value) -> &str {
    machine["status"]["nodeRef"]["name"].text()
}

impl TestEnv {
    pub async fn local_template(&self, name: &str, spec: Value) {
        self.create(LOCAL_TEMPLATE, name, in_template(json!({"spec": spec}))).await;
    }

    /// Creates the group `g` of Cluster `main`, with the label `pool`, and two LocalMachineTemplates. The
    /// group uses the template `good`. Instances of the template `bad` never join.
    pub async fn group(&self, kind: Kind, count: usize, extra: Value) {
        self.local_template("good", json!({})).await;
        self.local_template("bad", json!({"bootSeconds": 86400})).await;
        self.another_group(kind, "g", merged(replicas(count), extra)).await;
    }

    pub async fn another_group(&self, kind: Kind, name: &str, extra: Value) {
        let spec = json!({"spec": {"clusterName": "main", "selector": {"matchLabels": {"pool": name}}}});
        let machine = json!({"spec": {"clusterName": "main", "bootstrap": {"dataSecretName": ""}}});
        let parts =
            [in_template(merged(labelled("pool", name), machine)), made_from(LOCAL_TEMPLATE, "good"), extra];
        self.create(kind, name, parts.into_iter().fold(spec, merged)).await;
    }

    /// Like [`group`](Self::group), and waits until all Machines are available. Returns them, sorted by name.
    pub async fn running_group(&self, kind: Kind, count: usize, extra: Value) -> Vec<Value> {
        self.group(kind, count, extra).await;
        self.until_settled(kind, count).await
    }

    /// Creates a group of Machines on Servers. The test decides whether to provision them.
    pub async fn server_group(&self, kind: Kind, count: usize, extra: Value) {
        self.create(SERVER_TEMPLATE, "small", in_template(json!({"spec": {"size": "small"}}))).await;
        self.group(kind, count, merged(made_from(SERVER_TEMPLATE, "small"), extra)).await;
    }

    /// Waits for `g` to have exactly `count` Machines, all available and up to date.
    pub async fn until_settled(&self, kind: Kind, count: usize) -> Vec<Value> {
        let is_settled = |machine: &Value| {
            !machine.is_deleting()
                && machine.status_reason("Available") == "True/Available"
                && machine.status_reason("UpToDate") != "False/NotUpToDate"
        };
        self.until(kind, "g", |group| {
            let status = &group["status"];
            status["observedGeneration"] == group["metadata"]["generation"]
                && [&status["replicas"], &status["availableReplicas"]] == [count; 2]
                && group.status_reason("RollingOut") != "True/RollingOut"
        })
        .await;
        self.until_all(MACHINE, |machines| machines.len() == count && machines.iter().all(is_settled)).await
    }

    pub async fn until_all(&self, kind: Kind, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually(kind.plural, async || {
            let objects = self.list(kind).await;
            let summary = |it: &Value| {
                json!([it.name(), it["spec"]["replicas"], it.is_deleting(), it["status"]]).to_string()
            };
            if holds(&objects) {
                Ok(objects)
            } else {
                Err(objects.iter().map(summary).collect::<Vec<_>>().join("\n"))
            }
        })
        .await
    }

    pub async fn until_count(&self, kind: Kind, count: usize) -> Vec<Value> {
        self.until_all(kind, |objects| objects.len() == count).await
    }

    pub async fn until_blocked(&self, kind: Kind, reason: &str, words: &str) -> Value {
        self.until_condition(kind, "g", "Blocked", &format!("True/{reason}"), words).await
    }

    /// Patches `g`, and waits for a reconcile of the change to finish.
    pub async fn change_group(&self, kind: Kind, patch: Value) -> Value {
        let generation = self.patch(kind, "g", patch).await["metadata"]["generation"].as_i64();
        self.until(kind, "g", |group| group["status"]["observedGeneration"].as_i64() >= generation).await
    }

    /// Triggers another reconcile of `g` and of each MachineSet and waits for them, to show that they change
    /// nothing.
    pub async fn after_next_group_reconcile(&self, kind: Kind) -> Value {
        let pattern = format!("{{{{ .machineSet.name }}}}-{}{{{{ .random }}}}", fastrand::u16(..));
        let group = self.change_group(kind, json!({"spec": {"machineNaming": {"template": pattern}}})).await;
        let is_observed = |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
        self.until_all(MACHINE_SET, |sets| sets.iter().all(is_observed)).await;
        group
    }

    /// A MachineDeployment of three, in mid-rollout to a template whose Machines never join.
    /// Returns its three old Machines and its two new ones.
    pub async fn stalled_rollout(&self) -> (Vec<Value>, Vec<Value>) {
        let old = self.running_group(MACHINE_DEPLOYMENT, 3, rolling(2, 0)).await;
        self.patch(MACHINE_DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "bad")).await;
        let is_up = |machine: &Value| machine["spec"]["providerID"].is_string();
        let mut new =
            self.until_all(MACHINE, |machines| machines.len() == 5 && machines.iter().all(is_up)).await;
        new.retain(|machine| !names(&old).contains(&machine.name().to_owned()));
        (old, new)
    }

    /// Kills a local Machine's process without the controller's involvement.
    pub fn kill_instance(&self, machine: &Value) {
        assert!(self.process_of(machine).signal(rustix::process::Signal::KILL).unwrap());
    }
}
