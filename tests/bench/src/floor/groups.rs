//! The floor for groups. It has no MachineDeployment or MachineSet to write, and it knows when a
//! PodDisruptionBudget allows an eviction without asking.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use machinist_testkit::{
    Milestone, Object,
    kinds::{MACHINE, NODE, POD, RECIPE, SERVER},
    manifests::{self, Bootstrap, CLUSTER_LABEL, DEPLOYMENT_LABEL},
    merged,
};
use serde_json::json;

use super::{FINALIZER, Floor};
use crate::{fakes::pods_on, load::Group};

/// Does the work for all items at once.
async fn for_each<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    act: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(None, act).await
}

impl Floor {
    pub(crate) async fn create_groups(&self, groups: &[Group]) -> Result<()> {
        let members = groups.iter().flat_map(|group| (0..group.size).map(move |number| (group, number)));
        for_each(members, async |(group, number)| self.create_member(group, &old_name(group, number)).await)
            .await
    }

    /// Replaces each Machine by a new one, which is available first.
    pub(crate) async fn upgrade_groups(&self, groups: &[Group]) -> Result<()> {
        for_each(groups, async |group| {
            let replace = async |number| {
                self.create_member(group, &format!("{}-new-{number}", group.name)).await?;
                self.delete_member(&old_name(group, number)).await
            };
            stream::iter(0..group.size).map(Ok).try_for_each_concurrent(group.max_surge(), replace).await
        })
        .await
    }

    pub(crate) async fn delete_members(&self, names: &[String]) -> Result<()> {
        for_each(names, |name| self.delete_member(name)).await
    }

    /// Seven writes.
    async fn create_member(&self, Group { name: group, cluster, .. }: &Group, name: &str) -> Result<()> {
        let (api, recorder) = (&self.api, &self.fakes.recorder);
        let labels = json!({CLUSTER_LABEL: cluster, DEPLOYMENT_LABEL: group});
        self.in_turn(async {
            let bootstrap = Bootstrap::Config(RECIPE.reference(name));
            let machine = manifests::machine(cluster, &SERVER.reference(name), bootstrap);
            let metadata = json!({"metadata": {"labels": labels, "finalizers": [FINALIZER]}});
            let owner =
                MACHINE.owner(name, api.create(MACHINE, name, merged(machine, metadata)).await?.uid());
            let metadata = json!({"metadata": {"labels": labels, "ownerReferences": [owner]}});
            api.create(RECIPE, name, merged(manifests::recipe(), metadata.clone())).await?;
            api.create(SERVER, name, merged(manifests::server(), metadata)).await
        })
        .await?;
        recorder.until(RECIPE, name, Milestone::HasBootstrapData).await?;
        let bootstrap =
            json!({"spec": {"bootstrap": {"dataSecretName": manifests::bootstrap_secret(cluster)}}});
        self.in_turn(api.patch(MACHINE, name, bootstrap)).await?;
        self.join(name, cluster).await
    }

    /// Seven writes, and one eviction for each Pod.
    async fn delete_member(&self, name: &str) -> Result<()> {
        let (api, recorder) = (&self.api, &self.fakes.recorder);
        self.in_turn(async {
            api.force_delete(MACHINE, name).await?;
            self.cordon(name).await
        })
        .await?;
        for_each(pods_on(name), async |pod| {
            let evict =
                async |namespace: String| self.in_turn(api.in_namespace(&namespace).evict(&pod)).await;
            self.fakes.workloads.evict_when_allowed(&pod, evict).await?;
            recorder.until(POD, &pod, Milestone::Gone).await.map(drop)
        })
        .await?;
        self.in_turn(api.force_delete(SERVER, name)).await?;
        recorder.until(SERVER, name, Milestone::Gone).await?;
        api.force_delete(NODE, name).await?;
        self.in_turn(async {
            api.force_delete(RECIPE, name).await?;
            api.patch(MACHINE, name, manifests::no_finalizers()).await.map(drop)
        })
        .await
    }
}

fn old_name(group: &Group, number: usize) -> String {
    format!("{}-old-{number}", group.name)
}
