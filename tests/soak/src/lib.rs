//! Runs Machines through their whole lives under random faults, and checks machinist's promises from outside.

mod checker;
mod cloud;
pub mod controller;
mod faults;
mod history;
mod lives;
mod memory;
mod replicas;
mod report;
mod run;

pub use report::Report;
pub use run::{Plan, soak};
