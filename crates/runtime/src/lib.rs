//! What machinist adds to kube and kube-runtime. Nothing here knows a Cluster API type.
//!
//! [`controller`] runs a reconciler on kube-runtime's `Controller`. It reads objects from a [`cache`], and reads and
//! writes them on the API server through [`api`].

pub mod api;
pub mod cache;
pub mod client;
pub mod clock;
pub mod controller;
pub mod error;
pub mod events;
pub mod health;
pub mod json;
pub mod leader;
pub mod listeners;
pub mod memory;
pub mod meta;
pub mod shared_read;
pub mod tasks;
pub mod text;
pub mod weak_map;
