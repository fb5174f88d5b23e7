//! The controller is as patient with a cluster as kubectl, and limits what a cluster can cost it.

mod credentials;
mod limits;
mod patience;
mod rewinds;
