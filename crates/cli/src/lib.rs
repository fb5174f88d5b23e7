//! The commands that people run. They only read, and need no controller to be running.

pub mod status;
