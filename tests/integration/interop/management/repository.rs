//! Local provider repositories, from which clusterctl installs.

use std::{fs, path::Path};

use super::{Management, UPSTREAM_VERSION};
use crate::{
    env::*,
    interop::{path, provider},
};

impl Management {
    /// Makes `cluster-api` mean upstream's core.
    pub async fn use_upstream_repository(&self) {
        let config = path("INTEROP_MANAGER_CONFIG");
        let url = self.repository(&format!("upstream/cluster-api/{UPSTREAM_VERSION}"), &config).await;
        self.configure(json!([{"name": "cluster-api", "type": "CoreProvider", "url": url}]));
    }

    /// Makes `cluster-api` mean machinist's release, and adds the provider `vsphere`.
    pub async fn use_machinist_repository(&self) {
        let version = clusterctl_repository(&self.env.dir);
        let core = self.env.dir.join("cluster-api").join(version).join("core-components.yaml");
        let config = path("INTEROP_VSPHERE_SOURCE").join("config");
        let vsphere = self.repository("infrastructure-vsphere/v1.15.3", &config).await;
        self.configure(json!([
            {"name": "cluster-api", "type": "CoreProvider", "url": core},
            {"name": "vsphere", "type": "InfrastructureProvider", "url": vsphere},
        ]));
    }

    /// Writes what a release of the provider has, with its webhooks on loopback. Returns the path of the components.
    async fn repository(&self, folder: &str, config: &Path) -> String {
        let dir = self.env.dir.join(folder);
        fs::create_dir_all(&dir).unwrap();
        fs::copy(config.join("../metadata.yaml"), dir.join("metadata.yaml")).unwrap();
        let objects = provider::components(&self.env, config, self.webhook_port).await;
        let documents: Vec<_> = objects.iter().map(|it| serde_saphyr::to_string(it).unwrap()).collect();
        self.env.file(&format!("{folder}/components.yaml"), documents.join("---\n")).display().to_string()
    }

    fn configure(&self, providers: Value) {
        fs::create_dir_all(self.env.dir.join(".cluster-api")).unwrap();
        self.env.file(".cluster-api/clusterctl.yaml", json!({"providers": providers}));
    }
}
