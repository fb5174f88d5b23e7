//! `machinist check`: what would stop or change if machinist took over a cluster or a set of manifests.
//!
//! `cluster` and `manifests` each fill an `Input`. `rules` turns it into findings, without I/O, and `report`
//! prints them.

mod cluster;
mod finding;
mod input;
mod kinds;
mod manifests;
mod metrics;
mod report;
mod rules;

use std::path::PathBuf;

use kube::Config;
use machinist_api::Time;
use report::Report;
pub use report::Verdict;

use crate::{Format, json::json, print};

/// What to check.
pub enum Source {
    /// A management cluster.
    Cluster(Box<ClusterQuery>),
    /// Files and folders. `-` is standard input.
    Manifests(Vec<PathBuf>),
}

/// What to read from a management cluster.
pub struct ClusterQuery {
    /// How to connect.
    pub config: Config,
    /// The namespace to read. Empty means all namespaces.
    pub namespace: String,
    /// The flags that make a suggested `kubectl` command connect to the same cluster as `config`.
    pub kubectl_flags: Vec<String>,
    /// Whether to leave out the API server's metrics.
    pub skip_metrics: bool,
}

/// Prints the report. Fails if there is nothing to report on.
pub async fn run(source: &Source, format: Format) -> Result<Verdict, String> {
    let input = match source {
        Source::Cluster(query) => cluster::read(query).await?,
        Source::Manifests(paths) => manifests::read(paths)?,
    };
    let report = Report::new(rules::apply(&input, Time::now()), input);
    let text = match format {
        Format::Text => report.text(),
        Format::Json => json(&report),
    };
    print(&text).map_err(|error| format!("cannot print the report: {error}"))?;
    Ok(report.verdict)
}
