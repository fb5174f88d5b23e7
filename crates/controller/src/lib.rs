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
mod debt;
mod error;
mod events;
mod findings;
mod group;
mod machine;
mod machine_deployment;
mod machine_set;
mod meta;
mod provider;
mod queue;
mod router;
mod safeguard;
mod secret;
mod settings;
mod shared;
mod startup;
mod step;
#[doc(hidden)]
pub mod testing;
mod text;
mod unregistered;
mod v1beta1;
mod workload;

pub use builtin::Builtin;
pub(crate) use context::Context;
pub use settings::{Controller, Settings};
pub use startup::{StartError, run};
