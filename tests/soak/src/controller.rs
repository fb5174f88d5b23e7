//! The process under test: machinist's controllers, with the real cloud actuator behind `LocalMachine`.

use std::path::PathBuf;

use anyhow::Result;
use kube::{Config, config::Kubeconfig};
use machinist_actuator::Notifier;
use machinist_actuator_cloud::Pool;
use machinist_api::LocalMachine;
use machinist_controller::{Builtin, Settings};
use machinist_testkit::DEFAULT_NAMESPACE;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::driver::SimulatedCloud;

/// Runs until it is told to stop, or loses its Lease.
pub async fn run(socket: PathBuf) -> Result<()> {
    let targets = "info,kube=off".parse::<Targets>()?;
    tracing_subscriber::registry().with(tracing_subscriber::fmt::layer()).with(targets).init();
    let (notifier, notifications) = Notifier::channel();
    let (pool, namespaces) = (Pool::new(SimulatedCloud { socket }, notifier), vec![DEFAULT_NAMESPACE.into()]);
    let mut settings = Settings::new(Config::try_from(Kubeconfig::read()?)?);
    settings.builtins =
        vec![Builtin::new::<LocalMachine>("soak").with_cloud(pool, notifications, namespaces)];
    settings.leader_elect = true;
    Ok(machinist_controller::run(settings, machinist_sandbox::interruption()?).await?)
}
