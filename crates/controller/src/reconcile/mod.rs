//! Types and functions that all reconcilers use.

pub(crate) mod batch;
pub(crate) mod result;
pub(crate) mod status;
pub(crate) mod step;
