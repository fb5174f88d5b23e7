//! Creates and deletes Machines under random faults, and checks machinist's promises from outside.

mod checker;
mod cloud;
mod faults;
mod history;
mod memory;
mod random;
mod replicas;
mod report;
mod run;
mod scenarios;
mod server;

pub use report::Report;
pub use run::{Options, soak};
