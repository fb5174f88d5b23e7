//! Deletions in which the garbage collector or the namespace controller takes part.

use machinist_testkit::AuditEntry;

use super::*;

fn without_living_owner() -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"});
    json!({"metadata": {"ownerReferences": [owner]}})
}

impl TestEnv {
    /// As `kubectl delete --cascade=CASCADE`.
    pub async fn delete_with(&self, cascade: &str, kind: Kind, name: &str) {
        // The garbage collector ignores a dependent that its watch has not delivered yet. Each watch is in order, so
        // it has caught up once it has collected a newer object, in any namespace.
        let elsewhere = Self::on(self.kubectl.clone()).await;
        elsewhere.machine("garbage", SERVER, without_living_owner()).await;
        elsewhere.another_group(MACHINE_SET, "garbage", without_living_owner()).await;
        elsewhere.until_garbage_collector_watches(&[SERVER]).await;
        elsewhere.until_gone(MACHINE, "garbage").await;
        elsewhere.until_gone(MACHINE_SET, "garbage").await;

        let (target, cascade) =
            (format!("{}.{}/{name}", kind.plural, kind.group), format!("--cascade={cascade}"));
        self.kubectl
            .run(&["delete", "--wait=false", "-n", &self.namespace, &cascade, &target], "")
            .await
            .unwrap();
    }

    /// Deletes an object in the foreground, and makes sure that the deletion reaches the MachineDeployments
    /// without the controller's help.
    ///
    /// A MachineDeployment does not block its Cluster's deletion. So the garbage collector can finish with
    /// the Cluster first, and then it leaves the MachineDeployment alone.
    pub async fn delete_down_to_groups(&self, kind: Kind, name: &str) {
        self.delete_with("foreground", kind, name).await;
        if kind.kind == CLUSTER.kind {
            for group in self.list(MACHINE_DEPLOYMENT).await {
                self.delete_with("foreground", MACHINE_DEPLOYMENT, group.name()).await;
            }
        }
    }

    /// Deletes a Cluster in the foreground, and waits until the garbage collector has tried to delete these kinds.
    ///
    /// None of a Cluster's own dependents blocks its deletion. So the garbage collector can finish with the Cluster
    /// first, and then it leaves them alone. A ConfigMap that does block prevents that.
    pub async fn delete_cluster_until_refused(&self, name: &str, refused: &[Kind]) {
        let owner = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": name,
            "uid": self.get(CLUSTER, name).await.uid(), "blockOwnerDeletion": true,
        });
        self.create_with_finalizer(CONFIG_MAP, "blocker", json!({"metadata": {"ownerReferences": [owner]}}))
            .await;
        self.until_garbage_collector_watches(&[refused, &[CONFIG_MAP]].concat()).await;
        self.delete_with("foreground", CLUSTER, name).await;
        for kind in refused {
            self.until_deletion_is_refused(*kind).await;
        }
        self.finish_deleting(CONFIG_MAP, "blocker").await;
    }

    /// Waits until the garbage collector handles these kinds. It takes up to 30 s to notice a new CRD.
    pub async fn until_garbage_collector_watches(&self, kinds: &[Kind]) {
        for kind in kinds {
            self.create(*kind, "garbage", without_living_owner()).await;
            self.until_gone(*kind, "garbage").await;
        }
    }

    /// Waits for Kubernetes to try to delete an object of this kind, and for admission to refuse that.
    pub async fn until_deletion_is_refused(&self, kind: Kind) {
        eventually(&format!("a refused deletion of {}", kind.plural), async || {
            let is_refusal = |entry: &AuditEntry| {
                entry.status_code() == 403
                    && entry.verb.starts_with("delete")
                    && entry.resource() == kind.plural
            };
            self.audit_log()
                .read_new(&self.namespace)
                .unwrap()
                .iter()
                .any(is_refusal)
                .then_some(())
                .ok_or("none".into())
        })
        .await;
    }

    /// Waits until the object with this UID is gone. Another object may have taken its name.
    pub async fn until_uid_gone(&self, kind: Kind, object: &Value) {
        eventually(&format!("{} {} to go", kind.kind, object.name()), async || {
            let same = self.find(kind, object.name()).await.filter(|it| it.uid() == object.uid());
            same.map_or(Ok(()), |it| Err(format!("{:#}", it["status"])))
        })
        .await;
    }
}
