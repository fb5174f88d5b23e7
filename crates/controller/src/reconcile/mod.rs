//! The values that every reconciler is written with.

pub(crate) mod batch;
pub(crate) mod result;
pub(crate) mod status;
pub(crate) mod step;
