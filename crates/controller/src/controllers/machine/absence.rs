//! An instance that lookups do not find is gone only once its Node has stopped heartbeating.

use kube::ResourceExt;
use machinist_actuator::{Report, State};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::{Scope, deletion};
use crate::{deletion_step::is_forced, index::Key};

/// Turns an inferred `Gone` into `Absent`, with the reason, for as long as a kubelet may contradict it.
pub(super) async fn check(scope: &Scope<'_>, report: Report) -> Result<Report> {
    if !report.is_inferred || deletion::is_gone(scope) {
        return Ok(report);
    }
    Ok(match doubt(scope, &report).await? {
        Some(why) => {
            let detail = format!("{}, but {why}", report.detail);
            Report { state: State::Absent, is_inferred: false, detail, ..report }
        }
        None => report,
    })
}

async fn doubt(scope: &Scope<'_>, report: &Report) -> Result<Option<String>> {
    let connection = match scope.connection() {
        Ok(connection) => connection,
        Err(outage) => {
            let cause = outage.cause_or_stale()?;
            // Its Node is then left to a tombstone, which spares one that has heartbeated since.
            let was_meant_to_go = scope.machine.is_deleting()
                && (deletion::removal_was_asked(scope)
                    || is_forced(&scope.machine)
                    || scope.cluster_has_ended());
            let is_in_doubt = scope.may_have_joined() && !was_meant_to_go;
            return Ok(is_in_doubt.then(|| format!("its Node cannot be seen: {cause}")));
        }
    };
    let id = report.provider_id.as_ref().or(scope.machine.spec.provider_id.as_ref());
    let by_id = id.into_iter().flat_map(|id| connection.nodes.find(&Key::ProviderId(id.clone())));
    // A kubelet whose Node has been deleted still renews its Lease.
    let is_anothers = |name: &String| {
        let namesakes = connection.nodes.find(&Key::Address(name.clone()));
        namesakes.iter().any(|it| {
            it.name_any() == *name && it.spec.provider_id.is_some() && it.spec.provider_id.as_ref() != id
        })
    };
    let known = scope.status.node_ref.iter().map(|node| node.name.clone()).chain(report.node_name.clone());
    let mut names: Vec<_> =
        by_id.map(|node| node.name_any()).chain(known.filter(|it| !is_anothers(it))).collect();
    names.sort();
    names.dedup();
    for name in names {
        if connection.may_heartbeat(&name).await? {
            return Ok(Some(format!("Node {name} still heartbeats")));
        }
    }
    Ok(None)
}
