//! The controller deletes an instance, or skips a drain, only because of something that it observed or that a
//! user requested. docs/evidence.md describes the rules.

mod cascades;
mod clusterctl_move;
mod failures;
mod groups;
mod heartbeats;
mod nodes;
mod owners;
mod protect;
mod unregistered;
