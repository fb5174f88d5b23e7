//! Tests of the `unregistered` controller, which removes Machines that never get a Node. Variables named
//! `dead` have the names of such Machines.

mod back_off;
mod companion;
mod concurrent_scaling;
mod detection;
mod failures;
mod policies;
