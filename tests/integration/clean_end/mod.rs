//! A deletion ends, and leaves nothing behind.

mod control_plane;
mod hosts;
mod returning_pods;
mod volumes;
