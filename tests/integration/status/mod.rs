//! `machinist status`.

mod command;
mod machine;
mod tree;
