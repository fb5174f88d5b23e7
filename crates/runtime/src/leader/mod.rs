//! Leader election, and the check that keeps a former leader from writing.

mod election;
mod fence;
pub mod lease;
mod other_leaders;

pub use election::{Election, ElectionConfig};
pub use fence::LeaderFence;
