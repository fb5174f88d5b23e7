use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    str::FromStr,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use machinist_sandbox::{ControlPlane, Tools, User, free_port};
use serde_json::{Value, json};

use crate::process::Process;

/// The manager that a run measures.
pub enum Target {
    /// The build that `SANDBOX_MACHINIST` names.
    Machinist,
    /// A bare client that makes the fewest writes.
    Floor,
    /// Any other manager. With the `config` folder of a Cluster API release, the run installs that release's
    /// CRDs and webhooks. Without the folder, the run installs machinist's CRDs.
    Other(Manager, Option<PathBuf>),
}

/// A program that finds its cluster through `KUBECONFIG`. It is written `NAME=PROGRAM ARGUMENT…`.
#[derive(Clone)]
pub struct Manager {
    name: String,
    program: String,
    args: Vec<String>,
}

impl FromStr for Manager {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected NAME=PROGRAM, and any arguments, quoted as for a shell";
        let (name, command) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(EXPECTED)?;
        let mut words = shlex::split(command).ok_or(EXPECTED)?.into_iter();
        Ok(Self { name: name.into(), program: words.next().ok_or(EXPECTED)?, args: words.collect() })
    }
}

impl Target {
    pub(crate) const MACHINIST: &str = "machinist";
    pub(crate) const FLOOR: &str = "floor";

    /// The name in the result tables.
    pub fn name(&self) -> &str {
        match self {
            Self::Machinist => Self::MACHINIST,
            Self::Floor => Self::FLOOR,
            Self::Other(manager, _) => &manager.name,
        }
    }

    /// Installs the target's CRDs, and starts its process if it has one.
    pub(crate) async fn start(&self, tools: &Tools, plane: &ControlPlane) -> Result<Option<Process>> {
        let command = |program: &Path| {
            let (mut command, access) = (Command::new(program), plane.kubectl().acting_as(User::Measured));
            command.env_clear().env("HOME", plane.dir()).env("KUBECONFIG", access.kubeconfig());
            command
        };
        let mut command = match self {
            Self::Floor => return plane.install_crds().await.map(|()| None),
            Self::Machinist => {
                let mut command = command(tools.machinist());
                command.args(["run", "--leader-elect=false"]);
                command
            }
            Self::Other(Manager { program, args, .. }, _) => {
                let mut command = command(program.as_ref());
                command.args(args);
                command
            }
        };
        match self {
            Self::Other(_, Some(config)) => install_release(config, plane, &mut command).await?,
            _ => plane.install_crds().await?,
        }
        Process::start(command, plane.dir().join("manager.log")).map(Some)
    }
}

async fn install_release(config: &Path, plane: &ControlPlane, manager: &mut Command) -> Result<()> {
    let read =
        |path: PathBuf| fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
    let (kubectl, crds, port) = (plane.kubectl(), config.join("crd/bases"), free_port()?);
    for file in fs::read_dir(&crds).with_context(|| format!("cannot read {}", crds.display()))? {
        kubectl.install_crds(&read(file?.path())?).await?;
    }

    let authority = STANDARD.encode(read(plane.dir().join("ca.crt"))?);
    for mut configuration in
        serde_saphyr::from_multiple::<Value>(&read(config.join("webhook/manifests.yaml"))?)?
    {
        let webhooks = configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
        for target in webhooks.filter_map(|webhook| webhook.get_mut("clientConfig")) {
            let path = target.pointer("/service/path").and_then(Value::as_str).unwrap_or_default();
            *target = json!({"url": format!("https://127.0.0.1:{port}{path}"), "caBundle": authority});
        }
        kubectl.run(&["create", "-f", "-"], &configuration.to_string()).await?;
    }
    manager.arg(format!("--webhook-port={port}")).arg("--webhook-cert-dir").arg(plane.dir()).args([
        "--webhook-cert-name=server.crt",
        "--webhook-key-name=server.key",
        "--health-addr=127.0.0.1:0",
        "--diagnostics-address=0",
        "--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
    ]);
    Ok(())
}
