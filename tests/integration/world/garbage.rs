//! Deletions in which the garbage collector or the namespace controller takes part.

use super::*;

impl World {
    /// As `kubectl delete --cascade=CASCADE`.
    pub async fn delete_with(&self, cascade: &str, kind: Kind, name: &str) {
        let (target, cascade) =
            (format!("{}.{}/{name}", kind.plural, kind.group), format!("--cascade={cascade}"));
        self.kubectl
            .run(&["delete", "--wait=false", "-n", &self.namespace, &cascade, &target], "")
            .await
            .unwrap();
    }

    /// Deletes it in the foreground, and makes sure that this reaches the groups without the controller's help.
    ///
    /// A group does not block its Cluster's deletion. So the garbage collector may finish with the Cluster first, and
    /// then leaves the group alone.
    pub async fn delete_down_to_groups(&self, kind: Kind, name: &str) {
        self.delete_with("foreground", kind, name).await;
        if kind.kind == CLUSTER.kind {
            for group in self.list(DEPLOYMENT).await {
                self.delete_with("foreground", DEPLOYMENT, group.name()).await;
            }
        }
    }

    /// The garbage collector takes up to 30 s to notice a new CRD, and until then leaves its objects alone.
    pub async fn until_collected(&self, kinds: &[Kind]) {
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"});
        for kind in kinds {
            self.create(*kind, "garbage", json!({"metadata": {"ownerReferences": [owner]}})).await;
            self.until_gone(*kind, "garbage").await;
        }
    }

    /// Waits for Kubernetes to try to delete an object of this kind, and for admission to refuse that.
    pub async fn until_deletion_is_refused(&self, kind: Kind) {
        eventually(&format!("a refused deletion of {}", kind.plural), async || {
            let log = self.audit_log();
            let mut entries =
                log.lines().filter(|line| line.contains(&self.namespace) && line.contains(r#""code":403"#));
            let is_refusal = |entry: Value| {
                entry["verb"].text().starts_with("delete") && entry["objectRef"]["resource"] == kind.plural
            };
            entries.any(|line| line.parse().is_ok_and(is_refusal)).then_some(()).ok_or("none".into())
        })
        .await;
    }

    /// Waits for this object to have gone, although another may have taken its name.
    pub async fn until_ended(&self, kind: Kind, object: &Value) {
        eventually(&format!("{} {} to go", kind.kind, object.name()), async || {
            let same = self
                .find(kind, object.name())
                .await
                .filter(|it| it["metadata"]["uid"] == object["metadata"]["uid"]);
            same.map_or(Ok(()), |it| Err(format!("{:#}", it["status"])))
        })
        .await;
    }
}
