//! What the benchmark and the soak need to play the world around a manager: its users, its providers and its
//! kubelets. It knows Cluster API's wire format, and nothing of machinist.

mod api;
mod gateway;
mod journal;
pub mod kinds;
pub mod manifests;
pub mod node;
mod object;
mod tasks;
pub mod usage;

use std::process::ExitCode;

pub use api::{Api, is_refusal};
pub use gateway::{Gateway, Line, acceptor};
pub use journal::{Entry, Journal};
use machinist_sandbox::{INTERRUPTED, interruption};
pub use object::{Mark, Object};
pub use tasks::Tasks;

/// Runs a program's `work` until it ends or a signal comes. It says whether all was well.
pub async fn main(program: &str, work: impl Future<Output = anyhow::Result<bool>>) -> ExitCode {
    let outcome = async {
        anyhow::Ok(tokio::select! {
            biased;
            () = interruption()? => ExitCode::from(INTERRUPTED),
            is_well = work => if is_well? { ExitCode::SUCCESS } else { ExitCode::FAILURE },
        })
    };
    outcome.await.unwrap_or_else(|error| {
        eprintln!("{program}: {error:#}");
        ExitCode::FAILURE
    })
}
