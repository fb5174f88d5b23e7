//! Measures a Machine controller from outside: it plays the users, the provider and the kubelets, and counts the
//! controller's requests in the API server's audit log.
#![expect(clippy::cast_precision_loss, reason = "no count comes near 2^52")]

mod audit;
mod cast;
pub mod chart;
mod contender;
mod figures;
mod floor;
mod reactions;
mod run;
pub mod table;

pub use contender::{Contender, Manager};
pub use figures::{Figures, Measure};
pub use run::{Load, Shape, measure};
