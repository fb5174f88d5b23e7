//! The cloud actuators, and their flags. A cargo feature brings in each.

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

    /// How often to look at a cloud's instance that is coming or going; others get a tenth as many looks
    /// [default: 2s for EC2, 5s for Azure]
    #[arg(long, env = "MACHINIST_CLOUD_POLL_INTERVAL", value_name = "DURATION", value_parser = parse_timeout)]
    cloud_poll_interval: Option<Duration>,

    /// For how long after a launch a cloud may deny that the instance exists [default: 5m]
    #[arg(long, env = "MACHINIST_CLOUD_SETTLE_WINDOW", value_name = "DURATION", value_parser = parse_timeout)]
    cloud_settle_window: Option<Duration>,
}

impl Flags {
    fn poll_config(&self, default: PollConfig) -> PollConfig {
        let interval = self.cloud_poll_interval.unwrap_or(default.interval);
        PollConfig { interval, settle_window: self.cloud_settle_window.unwrap_or(default.settle_window) }
    }
}

fn switch_on(kind: Builtin, vendor: impl Vendor + 'static, trusted: &[String]) -> Builtin {
    let (notifier, notifications) = Notifier::channel();
    kind.with_cloud(Pool::new(vendor, notifier), notifications, trusted.to_vec())
}

fn namespace_or_all(text: &str) -> Result<String, &'static str> {
    if text == "*" { Ok(text.into()) } else { crate::run::name(text) }
}
