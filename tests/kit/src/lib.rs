//! The test kit that the integration tests, the benchmark and the soak share: a JSON client, manifests, a
//! watch recorder, an audit-log reader and a TCP proxy. The kit depends on Cluster API's wire format and not
//! on machinist's types, so the benchmark can drive other managers too.

mod audit;
mod client;
mod cluster_view;
mod cluster_watches;
pub mod kinds;
pub mod manifests;
pub mod node;
mod object;
mod recorder;
mod tasks;
mod tcp_proxy;
mod totals;
pub mod usage;

use std::process::ExitCode;

pub use audit::{AuditEntry, AuditLog};
pub use client::{DEFAULT_NAMESPACE, JsonClient, WatchStart, has_status_code, if_found};
pub use cluster_view::ClusterView;
pub use cluster_watches::ClusterWatches;
use machinist_sandbox::{INTERRUPTED, interruption};
pub use object::{Object, items, merged};
pub use recorder::{Milestone, Reached, Recorder};
pub use tasks::Tasks;
pub use tcp_proxy::{ProxyState, TcpProxy, tls_acceptor};
pub use totals::Totals;

/// Runs a program's `work` until the work ends or a signal arrives. `work` returns whether it succeeded.
pub async fn main(program: &str, work: impl Future<Output = anyhow::Result<bool>>) -> ExitCode {
    let outcome = async {
        anyhow::Ok(tokio::select! {
            biased;
            () = interruption()? => ExitCode::from(INTERRUPTED),
            succeeded = work => if succeeded? { ExitCode::SUCCESS } else { ExitCode::FAILURE },
        })
    };
    outcome.await.unwrap_or_else(|error| {
        eprintln!("{program}: {error:#}");
        ExitCode::FAILURE
    })
}
