//! What machinist's cloud actuators share. A cloud announces nothing, limits the rate of calls, and may deny for
//! minutes that an instance exists. A [`Driver`] makes one cloud's calls, and a [`Pool`] turns drivers into actuators
//! that poll, back off, and tell gone from not found.

mod batcher;
mod bucket;
mod dossier;
mod driver;
mod failure;
mod launches;
mod memo;
mod pace;
mod polled;
mod pool;
mod register;
pub mod tags;
mod web;

pub use batcher::Batcher;
pub use bucket::{Bucket, Commons};
pub use driver::{Absence, Driver, Sighting, Subject, Vendor, read_spec};
pub use failure::{Failure, Fault};
pub use memo::Memo;
pub use pace::Pace;
pub use pool::Pool;
pub use url::Url;
pub use web::{Web, endpoint, root_cause};
