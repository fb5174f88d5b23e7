//! Finds instances by their tags, many in one API call.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use machinist_actuator::{Instance, Listed, State, Token};
use machinist_actuator_cloud::{Failure, FailureKind, NotFound, Observation};
use machinist_api::Name;

use crate::{
    TAGS,
    client::Ec2Client,
    driver::{TrackedInstance, known_ref},
    models::{Ec2Instance, InstanceRef, Page, Reservation},
    ownership::{self, Owned},
    query::Query,
};

/// The maximum number of filter values that EC2 allows in one call.
pub(crate) const BATCH_SIZE: usize = 200;

type Outcome = Result<Observation, Failure>;
/// The instances that have each object's tags.
type ByOwner<'a> = HashMap<(Name, Token), Vec<&'a Ec2Instance>>;

pub(crate) async fn poll(client: &Ec2Client, instances: &[TrackedInstance]) -> Vec<Outcome> {
    match search(client, instances).await {
        Ok(ec2_instances) => observe_all(&ec2_instances, instances),
        Err(failure) if failure.kind == FailureKind::OutcomeUnknown => {
            poll_by_zone(client, instances, failure).await
        }
        Err(failure) => vec![Err(failure); instances.len()],
    }
}

pub(crate) async fn list(client: &Ec2Client) -> Result<Vec<Listed>, Failure> {
    let scope = client.scope().await?;
    let listed = |ec2_instance: Ec2Instance| {
        let listed = TAGS.to_listed(&ec2_instance.tags(), &scope, ec2_instance.report())?;
        (ec2_instance.state() != State::Gone && ownership::is_listed(&ec2_instance, &listed.instance))
            .then_some(listed)
    };
    Ok(describe_with_filter(client, "tag-key", &[TAGS.token_key()])
        .await?
        .into_iter()
        .filter_map(listed)
        .collect())
}

/// Searches by tag, and then by ID for the instances that were not found. An instance whose tags were removed
/// is not gone.
async fn search(client: &Ec2Client, instances: &[TrackedInstance]) -> Result<Vec<Ec2Instance>, Failure> {
    let tokens: Vec<_> = instances.iter().map(|tracked| tracked.instance.token.to_string()).collect();
    let mut ec2_instances =
        describe_with_filter(client, &format!("tag:{}", TAGS.token_key()), &tokens).await?;
    let is_missing = |id: &String| ec2_instances.iter().all(|ec2_instance| ec2_instance.instance_id != *id);
    let missing_ids: Vec<_> =
        instances.iter().flat_map(all_known_refs).map(|it| it.id).filter(is_missing).collect();
    for ids in missing_ids.chunks(BATCH_SIZE) {
        ec2_instances.extend(describe_with_filter(client, "instance-id", ids).await?);
    }
    Ok(ec2_instances)
}

/// Describes the instances of each zone separately, by ID. During a zone outage a filtered search fails, but
/// a call that names only instances in other zones succeeds.
async fn poll_by_zone(client: &Ec2Client, instances: &[TrackedInstance], failure: Failure) -> Vec<Outcome> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    instances
        .iter()
        .flat_map(all_known_refs)
        .for_each(|InstanceRef { zone, id }| zones.entry(zone).or_default().push(id));
    let describe = async |ids| {
        client
            .describe::<Page<Reservation>>(Query::new("DescribeInstances").set_list("InstanceId", ids))
            .await
    };
    let pages = join_all(zones.into_values().map(describe)).await;
    let ec2_instances = instances_of(pages.into_iter().flatten().flat_map(|page| page.list.item));
    observe_known(&ec2_instances, instances, &failure)
}

/// Like [`observe_all`], for a result that may lack whole zones. An object gets `failure` unless all of its known
/// instances are in the result. Otherwise a duplicate in another zone would be forgotten, or be taken for the
/// object's instance.
fn observe_known(
    ec2_instances: &[Ec2Instance],
    instances: &[TrackedInstance],
    failure: &Failure,
) -> Vec<Outcome> {
    let tagged = by_owner(ec2_instances);
    let observe = |tracked: &TrackedInstance| {
        let is_described = |known: &InstanceRef| ec2_instances.iter().any(|it| it.instance_id == known.id);
        let known = all_known_refs(tracked);
        let is_complete = !known.is_empty() && known.iter().all(is_described);
        let outcome = is_complete.then(|| observe_one(&tagged, ec2_instances, tracked));
        outcome.and_then(Result::ok).filter(|it| it.found.is_ok()).ok_or_else(|| failure.clone())
    };
    instances.iter().map(observe).collect()
}

pub(crate) async fn describe_with_filter(
    client: &Ec2Client,
    filter: &str,
    values: &[String],
) -> Result<Vec<Ec2Instance>, Failure> {
    let query = Query::filtered("DescribeInstances", filter, values);
    Ok(instances_of(client.describe_all(&query).await?))
}

fn instances_of(reservations: impl IntoIterator<Item = Reservation>) -> Vec<Ec2Instance> {
    reservations.into_iter().flat_map(|reservation| reservation.instances_set.item).collect()
}

fn all_known_refs(tracked: &TrackedInstance) -> Vec<InstanceRef> {
    let duplicates = tracked.driver_state.lock().duplicates.clone();
    known_ref(tracked).into_iter().chain(duplicates).collect()
}

fn observe_all(ec2_instances: &[Ec2Instance], instances: &[TrackedInstance]) -> Vec<Outcome> {
    let tagged = by_owner(ec2_instances);
    instances.iter().map(|tracked| observe_one(&tagged, ec2_instances, tracked)).collect()
}

fn by_owner(ec2_instances: &[Ec2Instance]) -> ByOwner<'_> {
    let mut tagged = ByOwner::new();
    for ec2_instance in ec2_instances {
        if let Some(owner) = TAGS.owner(&ec2_instance.tags()) {
            tagged.entry(owner).or_default().push(ec2_instance);
        }
    }
    tagged
}

fn observe_one(tagged: &ByOwner<'_>, all: &[Ec2Instance], tracked: &TrackedInstance) -> Outcome {
    let Instance { name, token, .. } = &tracked.instance;
    let tagged = tagged.get(&(name.clone(), *token)).map_or(&[][..], Vec::as_slice);
    let Some(owned) = Owned::select(&tracked.instance, known_ref(tracked).as_ref(), tagged, all)? else {
        return Ok(Err(NotFound::Unexplained).into());
    };
    let mut state = tracked.driver_state.lock();
    state.found = Some(owned.main.instance_ref());
    state.duplicates = owned.duplicates.iter().map(|it| it.instance_ref()).collect();
    let report = owned.report();
    let launch_failure = owned.main.late_refusal().filter(|_| report.state == State::Gone);
    Ok(Observation { found: Ok(report), launch_failure })
}

#[cfg(test)]
mod tests {
    use std::{fmt::Write, sync::Arc};

    use machinist_actuator::Launch;

    use super::*;
    use crate::client_token;

    #[test]
    fn a_zone_that_does_not_answer_changes_nothing_that_is_known_of_an_object_with_an_instance_there() {
        let instance = Instance {
            cluster: "c".into(),
            ..Instance::new(Name::new("n", "m"), Token::random(), String::new())
        };
        let launched = |attempt| {
            let token = client_token::for_attempt(&instance, attempt);
            let mut xml = format!(
                "<item><instanceId>i-{attempt}</instanceId><clientToken>{token}</clientToken><tagSet>"
            );
            for (key, value) in TAGS.for_launch(&instance, &Launch::default(), &BTreeMap::new()).unwrap() {
                write!(xml, "<item><key>{key}</key><value>{value}</value></item>").unwrap();
            }
            quick_xml::de::from_str::<Ec2Instance>(&(xml + "</tagSet></item>")).unwrap()
        };
        let tracked = [TrackedInstance { instance: instance.clone(), driver_state: Arc::default() }];
        let known = || all_known_refs(&tracked[0]).into_iter().map(|it| it.id).collect::<Vec<_>>();
        let failure = Failure::new(FailureKind::OutcomeUnknown, "the zone is down");
        assert!(observe_all(&[launched(0), launched(1)], &tracked)[0].is_ok());

        for answered in [0, 1] {
            assert!(observe_known(&[launched(answered)], &tracked, &failure)[0].is_err());
            assert_eq!(known(), ["i-0", "i-1"]);
        }
        assert!(observe_known(&[launched(0), launched(1)], &tracked, &failure)[0].is_ok());
    }
}
