use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// The programs that a sandbox runs, and the CRDs that it serves. The scripts in `hack/` set the variables.
#[derive(Clone)]
pub struct Tools {
    assets: PathBuf,
    machinist: PathBuf,
    upstream_crds: Option<PathBuf>,
}

impl Tools {
    /// Reads `KUBEBUILDER_ASSETS`, `SANDBOX_MACHINIST` and, to serve upstream's CRDs,
    /// `SANDBOX_UPSTREAM_CRDS`.
    pub fn from_env() -> Result<Self> {
        let existing = |variable: &str| -> Result<PathBuf> {
            let path = env::var_os(variable)
                .with_context(|| format!("{variable} is not set; use hack/test or hack/demo"))?;
            fs::canonicalize(&path).with_context(|| format!("{variable} names {}", path.display()))
        };
        let upstream_crds =
            env::var_os("SANDBOX_UPSTREAM_CRDS").map(|_| existing("SANDBOX_UPSTREAM_CRDS")).transpose()?;
        Ok(Self {
            assets: existing("KUBEBUILDER_ASSETS")?,
            machinist: existing("SANDBOX_MACHINIST")?,
            upstream_crds,
        })
    }

    /// Where one of Kubernetes' programs, or etcd, is.
    pub fn path(&self, program: &str) -> PathBuf {
        self.assets.join(program)
    }

    /// Where the `machinist` binary is.
    pub fn machinist(&self) -> &Path {
        &self.machinist
    }

    /// The directory of upstream's CRDs, if those are served in place of ours.
    pub fn upstream_crds(&self) -> Option<&Path> {
        self.upstream_crds.as_deref()
    }

    /// Whether upstream's CRD of this name is served in place of ours.
    pub fn is_upstream_crd(&self, name: &str) -> bool {
        let groups = ["cluster.x-k8s.io", "addons.cluster.x-k8s.io", "ipam.cluster.x-k8s.io"];
        self.upstream_crds.is_some() && name.split_once('.').is_some_and(|(_, group)| groups.contains(&group))
    }

    /// The CRDs to serve, as YAML: what `machinist crds` prints, with upstream's for the kinds that both
    /// have.
    pub(crate) fn crds(&self) -> Result<String> {
        let output =
            Command::new(&self.machinist).arg("crds").output().context("cannot run machinist crds")?;
        ensure!(
            output.status.success(),
            "machinist crds failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let ours = String::from_utf8(output.stdout)?;
        let Some(dir) = &self.upstream_crds else { return Ok(ours) };

        let mut crds: Vec<serde_json::Value> = serde_saphyr::from_multiple(&ours)?;
        crds.retain(|crd| {
            let name = crd.pointer("/metadata/name").and_then(|name| name.as_str());
            !name.is_some_and(|name| self.is_upstream_crd(name))
        });
        let mut documents = vec![serde_saphyr::to_string_multiple(&crds)?];
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "yaml") {
                documents.push(fs::read_to_string(path)?);
            }
        }
        ensure!(documents.len() > 1, "{} has no .yaml files", dir.display());
        Ok(documents.join("\n---\n"))
    }
}
