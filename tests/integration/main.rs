//! The real binary against a real control plane. Run these with `hack/test`.

mod cli;
mod cluster;
mod conformance;
mod deletion;
mod demo;
mod isolation;
mod local;
mod providers;
mod schema;
mod tools;
mod victims;
mod workload;
mod world;
