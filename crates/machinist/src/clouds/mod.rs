//! The cloud actuators, and their flags. Each actuator has its own Cargo feature.

#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "ec2")]
mod ec2;

use std::time::Duration;

use clap::Args;
use machinist_actuator::Notifier;
use machinist_actuator_cloud::{PollConfig, Pool, Vendor};
use machinist_api::unregistered::parse_timeout;
use machinist_controller::Builtin;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Flags {
    #[cfg(feature = "ec2")]
    #[command(flatten)]
    ec2: ec2::Flags,

    #[cfg(feature = "azure")]
    #[command(flatten)]
    azure: azure::Flags,

    /// How often to poll a cloud instance that is being created or deleted. Other instances are polled ten
    /// times less often [default: 2s for EC2, 5s for Azure]
    #[arg(long, env = "MACHINIST_CLOUD_POLL_INTERVAL", value_name = "DURATION", value_parser = parse_timeout)]
    cloud_poll_interval: Option<Duration>,

    /// How long after a launch the cloud's API may still answer "not found" for the new instance [default:
    /// 5m]
    #[arg(long, env = "MACHINIST_CLOUD_SETTLE_WINDOW", value_name = "DURATION", value_parser = parse_timeout)]
    cloud_settle_window: Option<Duration>,
}

impl Flags {
    fn poll_config(&self, default: PollConfig) -> PollConfig {
        let interval = self.cloud_poll_interval.unwrap_or(default.interval);
        PollConfig { interval, settle_window: self.cloud_settle_window.unwrap_or(default.settle_window) }
    }
}

fn enable(kind: Builtin, vendor: impl Vendor + 'static, credential_namespaces: &[String]) -> Builtin {
    let (notifier, notifications) = Notifier::channel();
    kind.with_cloud(Pool::new(vendor, notifier), notifications, credential_namespaces.to_vec())
}

fn namespace_or_all(text: &str) -> Result<String, &'static str> {
    if text == "*" { Ok(text.into()) } else { crate::run::name(text) }
}
