//! Measures a Machine controller from outside. The benchmark acts as the users, the provider and the
//! kubelets, and counts the controller's requests in the API server's audit log.
#![expect(clippy::cast_precision_loss, reason = "no count comes near 2^52")]

pub mod chart;
mod fakes;
mod floor;
mod reactions;
mod requests;
mod results;
mod run;
pub mod table;
mod target;

pub use results::{Metric, Results};
pub use run::{Load, Shape, measure};
pub use target::{Manager, Target};
