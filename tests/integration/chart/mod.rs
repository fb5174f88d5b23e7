//! The Helm chart.

mod install;
mod objects;
mod roles;
mod values;
