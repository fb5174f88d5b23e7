//! The process under test: machinist's controllers, with an actuator for the soak's cloud behind
//! `LocalMachine`.

use std::{io, path::PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use kube::{Config, config::Kubeconfig};
use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Removal, Report, State};
use machinist_api::{LocalMachine, Name, ProviderId};
use machinist_controller::{Builtin, Settings};
use machinist_testkit::DEFAULT_NAMESPACE;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::UnixStream,
    sync::OnceCell,
};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::cloud::{Answer, Call, InstanceTags, Phase};

/// Runs until it is told to stop, or loses its Lease.
pub async fn run(socket: PathBuf) -> Result<()> {
    let targets = "info,kube=off".parse::<Targets>()?;
    tracing_subscriber::registry().with(tracing_subscriber::fmt::layer()).with(targets).init();
    let (notifier, notifications) = Notifier::channel();
    let actuator = Remote { socket, notifier, subscription: OnceCell::new() };
    let mut settings = Settings::new(Config::try_from(Kubeconfig::read()?)?);
    settings.builtins = vec![Builtin::new::<LocalMachine>("soak").with_actuator(actuator, notifications)];
    settings.leader_elect = true;
    Ok(machinist_controller::run(settings, machinist_sandbox::interruption()?).await?)
}

struct Remote {
    socket: PathBuf,
    notifier: Notifier,
    /// Made at the first call, because nothing reads a standby's notifications.
    subscription: OnceCell<()>,
}

impl Remote {
    async fn ask(&self, call: fn(InstanceTags) -> Call, instance: &Instance) -> Result<Report, Error> {
        let tags = InstanceTags {
            token: instance.token.to_string(),
            machine: instance.machine.clone(),
            cluster: instance.cluster.clone(),
        };
        let answer = async {
            self.subscription.get_or_try_init(|| self.subscribe()).await?;
            let line = self.send(&call(tags)).await?.next_line().await?;
            io::Result::Ok(serde_json::from_str(&line.unwrap_or_default())?)
        };
        match answer.await.map_err(|error| Error::Transient(error.to_string()))? {
            Answer::Failed => Err(Error::Transient("the cloud failed".into())),
            Answer::Denied => Err(Error::Blocked("the cloud denied it".into())),
            Answer::NotFound => Ok(Report::new(State::Absent, "")),
            Answer::Found(phase, provider_id) => {
                let state = match phase {
                    Phase::Pending => State::Pending,
                    Phase::Running => State::Running,
                    Phase::Stopping => State::Stopping,
                    Phase::Gone => State::Gone,
                };
                Ok(Report { provider_id: provider_id.and_then(ProviderId::new), ..Report::new(state, "") })
            }
        }
    }

    async fn subscribe(&self) -> io::Result<()> {
        let (mut names, notifier) = (self.send(&Call::Subscribe).await?, self.notifier.clone());
        // The first line says that the subscription stands.
        names.next_line().await?;
        tokio::spawn(async move {
            while let Ok(Some(name)) = names.next_line().await {
                notifier.notify(Name::new(DEFAULT_NAMESPACE, name));
            }
        });
        Ok(())
    }

    async fn send(&self, call: &Call) -> io::Result<Lines<BufReader<UnixStream>>> {
        let mut stream = UnixStream::connect(&self.socket).await?;
        stream.write_all((serde_json::to_string(call)? + "\n").as_bytes()).await?;
        Ok(BufReader::new(stream).lines())
    }
}

#[async_trait]
impl Actuator for Remote {
    async fn scope(&self) -> Result<String, Error> {
        Ok("the soak".into())
    }

    async fn create(&self, instance: &Instance, _: &Launch) -> Result<Report, Error> {
        self.ask(Call::Create, instance).await
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        self.ask(Call::Observe, instance).await
    }

    async fn delete(&self, instance: &Instance, _: Removal) -> Result<Report, Error> {
        self.ask(Call::Delete, instance).await
    }
}
