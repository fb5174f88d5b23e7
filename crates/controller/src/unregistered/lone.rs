//! Machines that are in no group. They are only reported, and let go if a group that has gone was holding them.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use machinist_api::{Machine, condition::reasons, unregistered::FINALIZER};

use super::{
    clock::{self, Clocks},
    family, hold,
    report::{self, Account, Herald},
};
use crate::{
    Context,
    clock::remaining_since,
    error::Result,
    meta::MetaExt,
    monitor::GaugeShare,
    queue::{Next, Reconciler},
};

pub(crate) struct LoneMachines(pub Arc<Context>);

#[derive(Default)]
pub(crate) struct Memory {
    clocks: Clocks,
    herald: Herald,
    overdue: Option<GaugeShare>,
}

impl Reconciler for LoneMachines {
    type Object = Machine;
    type Memory = Memory;

    fn concerns(machine: &Machine) -> bool {
        super::concerns(machine)
    }

    async fn reconcile(&self, machine: Arc<Machine>, state: &mut Memory) -> Result<Next> {
        let context = &*self.0;
        state.overdue = None;
        if context.options.is_dry_run && machine.has_finalizer(FINALIZER) {
            let summary =
                format!("an earlier run left the finalizer {FINALIZER}, which a dry run cannot lift");
            let account = Account { reason: reasons::DELETION_WITHHELD, summary, details: String::new() };
            state.herald.announce(context, &*machine, Some(&account));
            return Ok(Next::default());
        }
        if family::includes(context, &machine) {
            return Ok(Next::default());
        }
        if hold::is_on(&machine) && !context.options.is_dry_run {
            hold::lift(context, machine.clone()).await?;
        }
        let cluster = context.clusters.get(&machine.cluster_name()).and_then(|it| it.valid().cloned());
        let start = state.clocks.start(&machine, cluster.as_deref(), Some(clock::long_ago()));
        let Some(start) = start.filter(|_| !machine.is_deleting() && !machine.has_joined()) else {
            return Ok(Next::default());
        };
        let timeout = context.options.unregistered.timeout;
        if let Some(left) = remaining_since(start, timeout, Timestamp::now()) {
            return Ok(Next::after(left));
        }
        state.overdue = Some(GaugeShare::of(&context.metrics.unregistered, 1));
        let kept = match machine.controller() {
            _ if machine.is_control_plane() => "part of the control plane".into(),
            Some(owner) => format!("run by {} {}, and in no group that counts it", owner.kind, owner.name),
            None => "in no group".into(),
        };
        let summary = format!(
            "no Node within {}. It is {kept}, so it is only reported. Make sure that no Node is its own before you delete it",
            report::spelled(timeout)
        );
        let account = Account { reason: reasons::NEVER_JOINED, summary, details: report::cause(&machine) };
        state.herald.announce(context, &*machine, Some(&account));
        Ok(Next::default())
    }
}
