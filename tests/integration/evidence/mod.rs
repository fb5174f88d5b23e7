//! A server is destroyed, and a drain skipped, only on something that was seen or that a person asked for.

mod cascades;
mod failures;
mod groups;
mod heartbeats;
mod moves;
mod nodes;
mod owners;
mod protect;
mod unregistered;
