//! The metrics that all controllers have.

use std::time::Duration;

use kube::runtime::controller::Action;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::ReconcileError;
use crate::error::Error;

/// The buckets for the duration of a reconcile, or of one call.
pub const CALL_SECONDS: [f64; 9] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

/// Counts and times reconciles.
#[derive(Clone)]
pub struct ReconcileMetrics {
    count: Family<[(&'static str, &'static str); 2], Counter>,
    seconds: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl ReconcileMetrics {
    /// Adds the metrics to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            count: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(CALL_SECONDS)),
        };
        registry.register("reconciles", "Reconciles, by controller and result", metrics.count.clone());
        registry.register("reconcile_duration_seconds", "Duration of a reconcile", metrics.seconds.clone());
        metrics
    }

    pub(super) fn record(
        &self,
        controller: &'static str,
        result: &Result<Action, ReconcileError>,
        took: Duration,
    ) {
        let result = match result.as_ref().map_err(|error| &error.cause) {
            Ok(_) => "ok",
            Err(Error::Stale) => "stale",
            Err(Error::Failed(_)) => "error",
        };
        let controller = ("controller", controller);
        self.count.get_or_create(&[controller, ("result", result)]).inc();
        self.seconds.get_or_create(&[controller]).observe(took.as_secs_f64());
    }
}
