//! Tests of MachineDeployments and MachineSets, which are together called groups.

mod cloning;
mod membership;
mod preflight;
mod replacement;
mod rollouts;
mod scaling;
mod stale;
mod status;
