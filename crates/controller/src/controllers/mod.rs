//! The reconcilers. No folder uses another: they affect each other only through the objects that they watch.

mod cluster;
mod credentials;
mod instance_gc;
mod late_node_watch;
mod machine;
mod machine_deployment;
mod machine_pool;
mod machine_set;
mod node_tombstone;
mod orphan_instance;
mod replacement;
mod resource_set;
mod setup;
mod unregistered;

pub(crate) use cluster::prepare;
pub use machine::abandon_request;
pub(crate) use machine::drain_preview;
use setup::Registration;
pub(crate) use setup::Setup;

use crate::settings::Settings;

const ALL: [Registration; 13] = [
    cluster::REGISTRATION,
    resource_set::REGISTRATION,
    machine_pool::REGISTRATION,
    machine::REGISTRATION,
    node_tombstone::REGISTRATION,
    late_node_watch::REGISTRATION,
    orphan_instance::REGISTRATION,
    credentials::REGISTRATION,
    instance_gc::REGISTRATION,
    machine_set::REGISTRATION,
    replacement::REGISTRATION,
    machine_deployment::REGISTRATION,
    unregistered::REGISTRATION,
];

/// The names that `--controllers` takes. Some of them switch on several reconcilers.
pub fn names() -> Vec<&'static str> {
    let mut names = ALL.map(|controller| controller.name).to_vec();
    names.dedup();
    names
}

pub(crate) fn enabled(settings: &Settings) -> impl Iterator<Item = Registration> {
    ALL.into_iter().filter(|controller| settings.runs(controller.name))
}
