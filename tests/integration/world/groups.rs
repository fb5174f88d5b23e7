//! MachineSets and MachineDeployments in the states that tests start from.

use super::*;

pub const MARK: &str = "cluster.x-k8s.io/delete-machine";

pub fn replicas(count: usize) -> Value {
    json!({"spec": {"replicas": count}})
}

pub fn in_template(content: Value) -> Value {
    json!({"spec": {"template": content}})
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

pub fn names<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    objects.into_iter().map(|object| object.name().to_owned()).collect()
}

pub fn node_of(machine: &Value) -> &str {
    machine["status"]["nodeRef"]["name"].text()
}

impl World {
    pub async fn local_template(&self, name: &str, spec: Value) {
        self.create(LOCAL_TEMPLATE, name, in_template(json!({"spec": spec}))).await;
    }

    /// The group `g` of Cluster `main`, with the label `pool`. Its Machines are clones of the local template `good`,
    /// which is made too, as is `bad`, whose instances never join.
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

    /// The same as [`group`](Self::group), once all its Machines are available. Returns them by name.
    pub async fn running_group(&self, kind: Kind, count: usize, extra: Value) -> Vec<Value> {
        self.group(kind, count, extra).await;
        self.until_settled(kind, count).await
    }

    /// A group of an outside provider's servers, which the test provisions or not.
    pub async fn server_group(&self, kind: Kind, count: usize, extra: Value) {
        self.create(SERVER_TEMPLATE, "small", in_template(json!({"spec": {"size": "small"}}))).await;
        self.group(kind, count, merged(made_from(SERVER_TEMPLATE, "small"), extra)).await;
    }

    /// Waits for `g` to have just so many Machines, all of them available and none out of date.
    pub async fn until_settled(&self, kind: Kind, count: usize) -> Vec<Value> {
        let is_settled = |machine: &Value| {
            !machine.is_deleting()
                && machine.says("Available") == "True/Available"
                && machine.says("UpToDate") != "False/NotUpToDate"
        };
        self.until(kind, "g", |group| {
            let status = &group["status"];
            status["observedGeneration"] == group["metadata"]["generation"]
                && [&status["replicas"], &status["availableReplicas"]] == [count; 2]
                && group.says("RollingOut") != "True/RollingOut"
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
        self.until_it_says(kind, "g", "Blocked", &format!("True/{reason}"), words).await
    }

    /// Changes `g`, and waits for a whole pass over the change.
    pub async fn change_group(&self, kind: Kind, patch: Value) -> Value {
        let generation = self.patch(kind, "g", patch).await["metadata"]["generation"].as_i64();
        self.until(kind, "g", |group| group["status"]["observedGeneration"].as_i64() >= generation).await
    }

    /// Waits for a further whole pass over `g`, and over each set, to show that it changes nothing.
    pub async fn after_another_group_pass(&self, kind: Kind) -> Value {
        let pattern = format!("{{{{ .machineSet.name }}}}-{}{{{{ .random }}}}", fastrand::u16(..));
        let group = self.change_group(kind, json!({"spec": {"machineNaming": {"template": pattern}}})).await;
        let is_observed = |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
        self.until_all(SET, |sets| sets.iter().all(is_observed)).await;
        group
    }

    /// A MachineDeployment of three, in mid-rollout to a template whose Machines never join.
    /// Returns its three old Machines and its two new ones.
    pub async fn stalled_rollout(&self) -> (Vec<Value>, Vec<Value>) {
        let old = self.running_group(DEPLOYMENT, 3, rolling(2, 0)).await;
        self.patch(DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "bad")).await;
        let is_up = |machine: &Value| machine["spec"]["providerID"].is_string();
        let mut new =
            self.until_all(MACHINE, |machines| machines.len() == 5 && machines.iter().all(is_up)).await;
        new.retain(|machine| !names(&old).contains(&machine.name().to_owned()));
        (old, new)
    }

    /// Ends a local Machine's process, unasked.
    pub fn kill_instance(&self, machine: &Value) {
        assert!(self.process_of(machine).signal(rustix::process::Signal::KILL).unwrap());
    }
}
