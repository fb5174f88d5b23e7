//! Terminating instances in batches. One that is unknown or protected fails its whole call, so it is singled out.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use machinist_actuator::Removal;
use machinist_actuator_cloud::{Failure, Fault};

use crate::{
    client::{Client, Query},
    wire::Handle,
};

/// EC2 takes 1,000, and advises fewer.
const BATCH: usize = 100;

type Outcomes = Vec<(String, Result<(), Failure>)>;

/// One outcome for each order. Zones go apart, so that one which is down does not fail the others.
pub(crate) async fn all(client: &Client, orders: Vec<(Handle, Removal)>) -> Vec<Result<(), Failure>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (Handle { zone, id }, removal) in &orders {
        groups.entry((zone, *removal == Removal::Forced)).or_default().push(id.as_str());
    }
    let batches: Vec<_> = (groups.iter())
        .flat_map(|((_, is_forced), ids)| ids.chunks(BATCH).map(|ids| batch(client, ids, *is_forced)))
        .collect();
    let outcomes: HashMap<_, _> = join_all(batches).await.into_iter().flatten().collect();
    let left_out =
        |id| Err(Failure::new(Fault::Unsure, format!("the answer to TerminateInstances left out {id}")));
    orders
        .iter()
        .map(|(Handle { id, .. }, _)| outcomes.get(id).cloned().unwrap_or_else(|| left_out(id)))
        .collect()
}

/// A failed call may have terminated some all the same. It does no harm to name them again.
async fn batch(client: &Client, ids: &[&str], is_forced: bool) -> Outcomes {
    let (mut outcomes, mut parts) = (Outcomes::new(), vec![ids]);
    while let Some(ids) = parts.pop() {
        let mut query = Query::new("TerminateInstances");
        query.set_list("InstanceId", ids);
        if is_forced {
            // `Force` alone would still wait for the operating system, for a while.
            query.set("Force", "true").set("SkipOsShutdown", "true");
        }
        match client.terminate(&query, ids.len()).await {
            Ok(answer) => {
                outcomes.extend(answer.instances_set.item.into_iter().map(|it| (it.instance_id, Ok(()))));
            }
            Err(refusal) if ids.len() > 1 && refusal.may_be_due_to_one_instance() => {
                parts.extend(ids.chunks(ids.len().div_ceil(2)));
            }
            Err(refusal) => {
                let failure = Failure::from(refusal);
                outcomes.extend(ids.iter().map(|id| ((*id).into(), Err(failure.clone()))));
            }
        }
    }
    outcomes
}
