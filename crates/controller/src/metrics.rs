//! The metrics. A label's value is a `&'static str`, so no name from a cluster can become one.

use std::time::Duration;

use machinist_runtime::controller::{CALL_SECONDS, ReconcileMetrics};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use crate::deletion_step::DeletionStep;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Timings<const N: usize> = Family<Labels<N>, Histogram>;

const WAIT_SECONDS: [f64; 12] =
    [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

pub(crate) struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    pub upstream_conflict: Gauge,
    pub reconciles: ReconcileMetrics,
    step_seconds: Timings<1>,
    pub node_lag_seconds: Histogram,
    pub deletions_waiting: Family<Labels<1>, Gauge>,
    pub oldest_deletion_seconds: Family<Labels<1>, Gauge>,
    pub unregistered: Gauge,
    pub removals: Family<Labels<1>, Counter>,
    pub rehearsed_removals: Family<Labels<1>, Gauge>,
    pub tombstones: Gauge,
    pub strays: Gauge,
    pub strays_removed: Counter,
    actuator_calls: Family<Labels<3>, Counter>,
    actuator_seconds: Timings<2>,
    pub clusters: Family<Labels<1>, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let (calls, waits) = (|| Histogram::new(CALL_SECONDS), || Histogram::new(WAIT_SECONDS));
        let mut registry = Registry::with_prefix("machinist");
        let r = &mut registry;
        let build: Family<Labels<1>, Gauge> = add(r, "build_info", "Always 1", Family::default());
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        Self {
            leader: add(r, "leader", "1 if this process reconciles", Gauge::default()),
            upstream_conflict: add(r, "upstream_conflict", "1 while it yields to upstream", Gauge::default()),
            reconciles: ReconcileMetrics::register(r),
            step_seconds: add(
                r,
                "deletion_step_duration_seconds",
                "Time for a step of a deletion",
                Timings::new_with_constructor(waits),
            ),
            node_lag_seconds: add(
                r,
                "instance_gone_to_node_gone_seconds",
                "From seeing an instance gone to deleting its Node",
                waits(),
            ),
            deletions_waiting: add(
                r,
                "deletions_waiting",
                "Machines that are being deleted",
                Family::default(),
            ),
            oldest_deletion_seconds: add(
                r,
                "oldest_deletion_age_seconds",
                "Time since the first of those was deleted",
                Family::default(),
            ),
            unregistered: add(
                r,
                "unregistered_machines",
                "Machines that are overdue to join",
                Gauge::default(),
            ),
            removals: add(
                r,
                "unregistered_removals",
                "Machines deleted for never joining",
                Family::default(),
            ),
            rehearsed_removals: add(
                r,
                "dry_run_removals",
                "Machines that a policy would remove",
                Family::default(),
            ),
            tombstones: add(r, "tombstones", "Nodes that are owed a deletion", Gauge::default()),
            strays: add(
                r,
                "stray_instances",
                "Instances with no Machine, at the last sweep",
                Gauge::default(),
            ),
            strays_removed: add(r, "stray_removals", "Such instances that were deleted", Counter::default()),
            actuator_calls: add(r, "actuator_calls", "Calls to actuators", Family::default()),
            actuator_seconds: add(
                r,
                "actuator_call_duration_seconds",
                "Time for such a call",
                Timings::new_with_constructor(calls),
            ),
            clusters: add(r, "clusters", "Clusters, by whether they can be reached", Family::default()),
            registry,
        }
    }
}

impl Metrics {
    pub(crate) fn step_ended(&self, step: DeletionStep, took: Duration) {
        self.step_seconds.get_or_create(&[("step", step.label())]).observe(took.as_secs_f64());
    }

    pub(crate) fn actuator_called(
        &self,
        name: &'static str,
        call: &'static str,
        result: &'static str,
        took: Duration,
    ) {
        let (actuator, call) = (("actuator", name), ("call", call));
        self.actuator_calls.get_or_create(&[actuator, call, ("result", result)]).inc();
        self.actuator_seconds.get_or_create(&[actuator, call]).observe(took.as_secs_f64());
    }

    pub(crate) fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &self.registry);
        page
    }
}

/// One object's part of a gauge. It leaves the sum when it is dropped.
pub(crate) struct GaugeShare(Gauge, i64);

impl GaugeShare {
    pub(crate) fn of(gauge: &Gauge, count: usize) -> Self {
        let count = count.try_into().unwrap_or_default();
        gauge.inc_by(count);
        Self(gauge.clone(), count)
    }
}

impl Drop for GaugeShare {
    fn drop(&mut self) {
        self.0.dec_by(self.1);
    }
}
