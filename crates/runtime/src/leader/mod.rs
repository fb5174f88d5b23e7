//! Leader election, and the check that keeps a former leader from writing.

mod election;
mod fence;
pub mod lease;
mod other_leaders;
mod thread;

pub use election::ElectionConfig;
pub use fence::LeaderFence;
pub use thread::ElectionThread;
