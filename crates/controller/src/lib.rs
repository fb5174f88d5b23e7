//! machinist's reconcilers. [`run`] is the way in, and `machine::deletion` is the heart of it.

mod access;
mod batch;
mod builtin;
mod cache;
mod claim;
mod client;
mod clock;
mod cluster;
mod context;
mod crew;
mod deletion_step;
mod election;
mod error;
mod events;
mod fence;
mod group;
mod leader_lease;
mod machine;
mod machine_deployment;
mod machine_set;
mod meta;
mod monitor;
mod node_deletion;
mod other_leaders;
mod provider;
mod queue;
mod result;
mod router;
mod safeguard;
mod secret;
mod settings;
mod shared;
mod shared_read;
mod startup;
#[doc(hidden)]
pub mod status;
mod step;
mod supervised;
mod sweep;
#[doc(hidden)]
pub mod testing;
mod text;
mod unclaimed;
mod unregistered;
mod upstream;
mod v1beta1;
mod workload;

pub use builtin::Builtin;
pub(crate) use context::Context;
pub use settings::{Controller, Settings};
pub use startup::{StartError, run};
