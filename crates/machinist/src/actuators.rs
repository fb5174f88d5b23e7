//! The built-in actuators, and their flags.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use machinist_actuator::Notifier;
use machinist_actuator_docker::{ContainerActuator, EngineAddress, PROVIDER_ID_COMMAND};
use machinist_actuator_local::LocalActuator;
use machinist_api::{AzureVirtualMachine, ContainerMachine, Ec2Machine, LocalMachine};
use machinist_controller::Builtin;

use crate::run::name;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The built-in actuators to enable, separated by commas. External providers are always enabled
    #[arg(long, env = "MACHINIST_ACTUATORS", value_delimiter = ',', value_name = "NAMES")]
    actuators: Vec<ActuatorName>,

    /// The directory for the state of the local actuator [default: ~/.local/state/machinist]
    #[arg(long, env = "MACHINIST_LOCAL_STATE_DIR", value_name = "DIR")]
    local_state_dir: Option<PathBuf>,

    /// The Docker Engine of the container actuator: `unix:///PATH`, or `tcp://HOST:PORT` without TLS
    #[arg(long, env = "MACHINIST_CONTAINER_ENGINE", value_name = "ADDRESS")]
    #[arg(default_value = "unix:///var/run/docker.sock")]
    container_engine: EngineAddress,

    /// The namespaces that may use the container actuator, separated by commas. Anyone who can create a
    /// Machine in one of them gets root access to the Docker host
    #[arg(long, env = "MACHINIST_CONTAINER_NAMESPACES", value_delimiter = ',', value_name = "NAMES", value_parser = name)]
    container_namespaces: Vec<String>,

    #[cfg(any(feature = "azure", feature = "ec2"))]
    #[command(flatten)]
    clouds: crate::clouds::Flags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ActuatorName {
    /// Processes on the controller's host, for trials and tests
    Local,
    /// Containers on a Docker Engine, like the nodes of a kind cluster
    Container,
    /// Instances on Amazon EC2
    Ec2,
    /// Virtual machines on Azure
    Azure,
}

/// Returns every built-in kind, without actuators.
pub(crate) fn builtins() -> Vec<Builtin> {
    ActuatorName::value_variants().iter().map(|name| name.kind()).collect()
}

/// Returns every built-in kind, and starts the actuators that `--actuators` names. Only the Machine
/// controller uses actuators, so none is started unless `runs_machines` is true.
pub(crate) fn start_enabled(flags: &Flags, runs_machines: bool) -> Result<Vec<Builtin>> {
    let is_enabled = |name| flags.actuators.contains(name) && runs_machines;
    let names = ActuatorName::value_variants().iter();
    names.map(|name| if is_enabled(name) { name.start(flags) } else { Ok(name.kind()) }).collect()
}

impl ActuatorName {
    fn kind(self) -> Builtin {
        match self {
            Self::Local => Builtin::new::<LocalMachine>("local"),
            Self::Container => {
                Builtin::new::<ContainerMachine>("container").with_provider_id_command(PROVIDER_ID_COMMAND)
            }
            Self::Ec2 => Builtin::new::<Ec2Machine>("ec2"),
            Self::Azure => Builtin::new::<AzureVirtualMachine>("azure"),
        }
    }

    fn start(self, flags: &Flags) -> Result<Builtin> {
        let (notifier, notifications) = Notifier::channel();
        Ok(match self {
            Self::Local => self.kind().with_actuator(local(flags, notifier)?, notifications),
            Self::Container => self.kind().with_actuator(container(flags, notifier)?, notifications),
            #[cfg(feature = "ec2")]
            Self::Ec2 => flags.clouds.ec2(self.kind())?,
            #[cfg(not(feature = "ec2"))]
            Self::Ec2 => anyhow::bail!("this binary has no ec2 actuator; build it with --features ec2"),
            #[cfg(feature = "azure")]
            Self::Azure => flags.clouds.azure(self.kind())?,
            #[cfg(not(feature = "azure"))]
            Self::Azure => {
                anyhow::bail!("this binary has no azure actuator; build it with --features azure")
            }
        })
    }
}

fn local(flags: &Flags, notifier: Notifier) -> Result<LocalActuator> {
    let default_dir = || env::home_dir().map(|home| home.join(".local/state/machinist"));
    let dir = flags
        .local_state_dir
        .clone()
        .or_else(default_dir)
        .context("cannot find the home directory; set --local-state-dir")?;
    LocalActuator::new(env::current_exe()?, &dir, notifier)
        .with_context(|| format!("cannot use {} for local instances", dir.display()))
}

fn container(flags: &Flags, notifier: Notifier) -> Result<ContainerActuator> {
    ensure!(
        !flags.container_namespaces.is_empty(),
        "the container actuator needs --container-namespaces; list only trusted namespaces, because its \
         containers have root access to the Docker host"
    );
    Ok(ContainerActuator::new(flags.container_engine.clone(), flags.container_namespaces.clone(), notifier))
}
