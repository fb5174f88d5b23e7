//! Creates and deletes Machines under random faults, and checks machinist's promises from outside.

mod checker;
mod cloud;
pub mod controller;
mod driver;
mod faults;
mod history;
mod memory;
mod replicas;
mod report;
mod run;
mod scenarios;

pub use report::Report;
pub use run::{Options, soak};
