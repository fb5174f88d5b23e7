//! An instance that the actuator cannot find counts as gone only after its Node has stopped heartbeating.

use kube::ResourceExt;
use machinist_actuator::{Report, State};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::{Scope, deletion};
use crate::{deletion_step::is_forced, index::Key, safeguard};

/// Changes an [inferred](Report::is_inferred) `Gone` into `Absent` while the instance's kubelet may still
/// run, and adds the reason to the report. Any other report is returned unchanged.
pub(super) async fn check_heartbeat(scope: &Scope<'_>, report: Report) -> Result<Report> {
    if !report.is_inferred || deletion::instance_is_gone(scope) {
        return Ok(report);
    }
    Ok(match why_it_may_run(scope, &report).await? {
        Some(why) => {
            let detail = format!("{}, but {why}", report.detail);
            Report { state: State::Absent, is_inferred: false, detail, ..report }
        }
        None => report,
    })
}

async fn why_it_may_run(scope: &Scope<'_>, report: &Report) -> Result<Option<String>> {
    let connection = match scope.connection() {
        Ok(connection) => connection,
        Err(outage) => {
            let cause = outage.cause_or_stale()?;
            // If the instance was meant to be removed, an outage does not block the deletion. A NodeTombstone
            // takes over, and keeps the Node if it turns out to have sent a heartbeat.
            let lost_in =
                scope.cluster.as_deref().and_then(|it| safeguard::control_plane_is_lost_in(it, &outage));
            let is_removal_expected = scope.machine.is_deleting()
                && (deletion::removal_was_requested(scope)
                    || is_forced(&scope.machine)
                    || scope.control_plane_may_be_gone()
                    || lost_in.is_some_and(|left| left.is_zero()));
            let may_run = scope.may_have_joined() && !is_removal_expected;
            return Ok(may_run.then(|| format!("its Node cannot be checked: {cause}")));
        }
    };
    let id = report.provider_id.as_ref().or(scope.machine.spec.provider_id.as_ref());
    let by_id = id.into_iter().flat_map(|id| connection.nodes.find(&Key::ProviderId(id.clone())));
    // A kubelet still renews its Lease after its Node is deleted, so Leases are also checked by the Node
    // names that are known. A name is skipped if another instance's Node has it now.
    let belongs_to_another = |name: &String| {
        let same_name = connection.nodes.find(&Key::Address(name.clone()));
        same_name.iter().any(|it| {
            it.name_any() == *name && it.spec.provider_id.is_some() && it.spec.provider_id.as_ref() != id
        })
    };
    let known = scope.status.node_ref.iter().map(|node| node.name.clone()).chain(report.node_name.clone());
    let mut names: Vec<_> =
        by_id.map(|node| node.name_any()).chain(known.filter(|it| !belongs_to_another(it))).collect();
    names.sort();
    names.dedup();
    for name in names {
        if connection.may_heartbeat(&name).await? {
            return Ok(Some(format!("Node {name} still sends heartbeats")));
        }
    }
    Ok(None)
}
