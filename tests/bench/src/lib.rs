//! Measures a Machine controller from outside. The benchmark acts as the users, the provider and the
//! kubelets, and counts the controller's requests in the API server's audit log.
#![expect(clippy::cast_precision_loss, reason = "no count comes near 2^52")]

pub mod chart;
mod fakes;
mod fleet;
mod floor;
mod groups;
mod load;
mod meter;
mod process;
mod reactions;
mod requests;
mod results;
mod run;
pub mod table;
mod target;

pub use load::{Load, Shape};
pub use results::{Metric, Results};
pub use run::measure;
pub use target::{Manager, Target};
