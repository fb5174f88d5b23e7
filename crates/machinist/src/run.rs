//! `machinist run`.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum, builder::BoolishValueParser};
use kube::{Config, config::Kubeconfig};
use machinist_actuator::Notifier;
use machinist_actuator_local::LocalActuator;
use machinist_api::{
    LocalMachine, Name,
    unregistered::{Policy, parse_timeout},
};
use machinist_controller::{Builtin, Controller, Settings};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Args)]
pub(crate) struct Flags {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, else the Pod's service account]
    #[arg(long, env = "MACHINIST_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Work only in this namespace [default: all]
    #[arg(long, env = "MACHINIST_NAMESPACE", value_parser = namespace)]
    namespace: Option<String>,

    /// The Cluster that stands for the management cluster itself, created if absent
    #[arg(long, env = "MACHINIST_LOCAL_CLUSTER", value_name = "NAMESPACE/NAME")]
    local_cluster: Option<Name>,

    /// The built-in actuators to switch on, separated by commas. Outside providers always work
    #[arg(long, env = "MACHINIST_ACTUATORS", value_delimiter = ',', value_name = "NAMES")]
    actuators: Vec<ActuatorName>,

    /// Where the local actuator keeps its instances [default: ~/.local/state/machinist]
    #[arg(long, env = "MACHINIST_LOCAL_STATE_DIR", value_name = "DIR")]
    local_state_dir: Option<PathBuf>,

    /// The controllers to run, separated by commas. Beside upstream's manager, only `unregistered` [default: all]
    #[arg(long, env = "MACHINIST_CONTROLLERS", value_delimiter = ',', value_name = "NAMES")]
    controllers: Vec<ControllerName>,

    /// How long a Machine has to get a Node, unless its group says otherwise [default: 20m]
    #[arg(long, env = "MACHINIST_UNREGISTERED_TIMEOUT", value_name = "DURATION", value_parser = parse_timeout)]
    unregistered_timeout: Option<Duration>,

    /// What to do with one that does not, unless its group says otherwise: Trim, Replace, Force or Ignore
    #[arg(long, env = "MACHINIST_UNREGISTERED_POLICY", value_name = "POLICY", default_value_t)]
    unregistered_policy: Policy,

    /// Run only `unregistered`, write nothing, and log what each policy would remove
    #[arg(long, env = "MACHINIST_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ActuatorName {
    /// Processes beside the controller, for trying and testing
    Local,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "lower")]
enum ControllerName {
    Cluster,
    Machine,
    MachineSet,
    MachineDeployment,
    Unregistered,
}

impl From<ControllerName> for Controller {
    fn from(name: ControllerName) -> Self {
        match name {
            ControllerName::Cluster => Self::Cluster,
            ControllerName::Machine => Self::Machine,
            ControllerName::MachineSet => Self::MachineSet,
            ControllerName::MachineDeployment => Self::MachineDeployment,
            ControllerName::Unregistered => Self::Unregistered,
        }
    }
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut settings = Settings::new(management_cluster(&flags)?);
    if !flags.controllers.is_empty() {
        settings.controllers = flags.controllers.iter().copied().map(Into::into).collect();
    } else if flags.dry_run {
        settings.controllers = vec![Controller::Unregistered];
    }
    settings.builtins = vec![local_actuator(&flags, &settings.controllers)?];
    settings.unregistered_timeout = flags.unregistered_timeout.unwrap_or(settings.unregistered_timeout);
    settings.unregistered_policy = flags.unregistered_policy;
    settings.dry_run = flags.dry_run;
    settings.namespace = flags.namespace;
    settings.local_cluster = flags.local_cluster;
    Ok(machinist_controller::run(settings, shutdown).await?)
}

/// `~/.kube/config` is not among the sources: a program that destroys servers must be told where.
fn management_cluster(flags: &Flags) -> Result<Config> {
    let kubeconfig = match &flags.kubeconfig {
        Some(path) => Kubeconfig::read_from(path).map(Some),
        None => Kubeconfig::from_env(),
    };
    let config = kubeconfig.and_then(|kubeconfig| kubeconfig.map(Config::try_from).transpose());
    // The parser's further lines quote the file, credentials and all.
    let first_line =
        |error: kube::config::KubeconfigError| error.to_string().lines().next().map(str::to_owned);
    match config
        .map_err(|error| anyhow!("cannot use the kubeconfig: {}", first_line(error).unwrap_or_default()))?
    {
        Some(config) => Ok(config),
        None => Config::incluster()
            .map_err(|_| anyhow!("not running in a Pod, so pass --kubeconfig or set KUBECONFIG")),
    }
}

fn local_actuator(flags: &Flags, controllers: &[Controller]) -> Result<Builtin> {
    let builtin = Builtin::new::<LocalMachine>("local");
    if !flags.actuators.contains(&ActuatorName::Local) || !controllers.contains(&Controller::Machine) {
        return Ok(builtin);
    }
    let default_dir = || env::home_dir().map(|home| home.join(".local/state/machinist"));
    let dir = flags
        .local_state_dir
        .clone()
        .or_else(default_dir)
        .context("no home directory, so pass --local-state-dir")?;
    let (notifier, notifications) = Notifier::channel();
    let actuator = LocalActuator::new(env::current_exe()?, &dir, notifier)
        .with_context(|| format!("cannot use {} for local instances", dir.display()))?;
    Ok(builtin.with_actuator(actuator, notifications))
}

fn namespace(text: &str) -> Result<String, &'static str> {
    format!("{text}/x").parse::<Name>().map(|name| name.namespace).map_err(|_| "not the name of a namespace")
}
