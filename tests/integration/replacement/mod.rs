//! The removal of Machines that nobody deleted: repairs, and planned replacement.

mod brakes;
mod do_not_disrupt;
mod external;
mod health_checks;
mod policies;
mod repairs;
mod replace_first;
