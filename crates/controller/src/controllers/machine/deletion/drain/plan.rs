//! Which Pods to evict now and which to wait for, as a plain function of the Pods and a clock.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::drain_rule::{Behavior, Drain};

use crate::workload::Pod;

/// How far the kubelet can be relied on to stop a Pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kubelet {
    Well,
    /// It is not ready, or its Lease has lapsed. A Pod gets its grace period and no more.
    Ailing,
    /// Its Node is unreachable. Nothing is awaited from it.
    Silent,
}

#[derive(Default)]
pub(super) struct Plan {
    /// These three are of the lowest order that is still there.
    pub evict: Vec<Arc<Pod>>,
    pub stopping: Vec<Arc<Pod>>,
    pub completing: Vec<Arc<Pod>>,
    /// They stay until the instance goes, and so do their volumes.
    pub staying: Vec<Arc<Pod>>,
}

enum Treatment {
    Evict,
    AwaitStop,
    AwaitCompletion,
    Leave,
    /// It runs nothing any more, whatever keeps its object.
    Forget,
}

impl Plan {
    pub(super) fn new(
        pods: impl IntoIterator<Item = (Arc<Pod>, Drain)>,
        kubelet: Kubelet,
        now: Timestamp,
    ) -> Self {
        let treated = pods.into_iter().map(|(pod, drain)| {
            let order = drain.order.filter(|_| drain.behavior == Behavior::Drain).unwrap_or(0);
            (treatment(&pod, drain.behavior, kubelet, now), order, pod)
        });
        let treated: Vec<_> = treated.collect();
        let holding = treated
            .iter()
            .filter(|(treatment, ..)| !matches!(treatment, Treatment::Leave | Treatment::Forget));
        let lowest = holding.map(|(_, order, _)| *order).min();
        let mut plan = Self::default();
        for (treatment, order, pod) in treated {
            match treatment {
                Treatment::Leave => plan.staying.push(pod),
                Treatment::Evict if Some(order) == lowest => plan.evict.push(pod),
                Treatment::AwaitStop if Some(order) == lowest => plan.stopping.push(pod),
                Treatment::AwaitCompletion if Some(order) == lowest => plan.completing.push(pod),
                _ => {}
            }
        }
        plan
    }

    pub(super) fn is_done(&self) -> bool {
        self.evict.is_empty() && self.stopping.is_empty() && self.completing.is_empty()
    }
}

/// What is left of a terminating Pod's grace period, whose end is its deletion timestamp.
pub(super) fn grace_left(pod: &Pod, now: Timestamp) -> Option<Duration> {
    let end = pod.metadata.deletion_timestamp.as_ref()?.0;
    Duration::try_from(end.duration_since(now)).ok().filter(|left| !left.is_zero())
}

fn treatment(pod: &Pod, behavior: Behavior, kubelet: Kubelet, now: Timestamp) -> Treatment {
    let is_terminating = pod.metadata.deletion_timestamp.is_some();
    if pod.belongs_to_node() || behavior == Behavior::Skip {
        Treatment::Leave
    } else if !is_terminating && behavior == Behavior::Drain {
        Treatment::Evict
    } else if pod.has_finished() {
        // The kubelet is about to remove it. Left to the garbage collector, it holds a StatefulSet up for a minute.
        let is_going =
            kubelet == Kubelet::Well && pod.finalizers().is_empty() && grace_left(pod, now).is_some();
        if is_going { Treatment::AwaitStop } else { Treatment::Forget }
    } else if kubelet == Kubelet::Silent
        || kubelet == Kubelet::Ailing && is_terminating && grace_left(pod, now).is_none()
    {
        Treatment::Leave
    } else if is_terminating {
        Treatment::AwaitStop
    } else {
        Treatment::AwaitCompletion
    }
}
