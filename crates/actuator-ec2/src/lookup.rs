//! Finds instances by their tags, many in one API call.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use machinist_actuator::{Instance, Listed, State, Token};
use machinist_actuator_cloud::{Failure, FailureKind, NotFound, Observation, tags::fingerprint};

use crate::{
    TAGS,
    client::{Ec2Client, Query},
    driver::TrackedInstance,
    models::{DescribeInstancesResponse, Ec2Instance, InstanceRef},
};

/// The maximum number of filter values that EC2 allows in one call.
pub(crate) const BATCH_SIZE: usize = 200;
/// Protects against endless pagination. No account has enough instances to reach this limit.
const MAX_PAGES: usize = 200;

type Outcome = Result<Observation, Failure>;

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
        (ec2_instance.state() != State::Gone && ec2_instance.client_token == fingerprint(&listed.instance))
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
        instances.iter().filter_map(known_ref).map(|it| it.id).filter(is_missing).collect();
    if !missing_ids.is_empty() {
        ec2_instances.extend(describe_with_filter(client, "instance-id", &missing_ids).await?);
    }
    Ok(ec2_instances)
}

/// Describes the instances of each zone separately, by ID. During a zone outage a filtered search fails, but
/// a call that names only instances in other zones succeeds.
async fn poll_by_zone(client: &Ec2Client, instances: &[TrackedInstance], failure: Failure) -> Vec<Outcome> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    instances
        .iter()
        .filter_map(known_ref)
        .for_each(|InstanceRef { zone, id }| zones.entry(zone).or_default().push(id));
    let describe = async |ids| {
        client
            .describe::<DescribeInstancesResponse>(
                Query::new("DescribeInstances").set_list("InstanceId", ids),
            )
            .await
    };
    let pages = join_all(zones.into_values().map(describe)).await;
    let ec2_instances: Vec<_> = pages.into_iter().flatten().flat_map(instances_of).collect();
    let if_found =
        |outcome: Outcome| outcome.ok().filter(|it| it.found.is_ok()).ok_or_else(|| failure.clone());
    observe_all(&ec2_instances, instances).into_iter().map(if_found).collect()
}

/// Uses a filter instead of a list of IDs, because a list fails the whole call if one ID is unknown.
async fn describe_with_filter(
    client: &Ec2Client,
    filter: &str,
    values: &[String],
) -> Result<Vec<Ec2Instance>, Failure> {
    let (mut ec2_instances, mut token) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let mut query = Query::new("DescribeInstances");
        query.set("Filter.1.Name", filter).set_list("Filter.1.Value", values);
        let page: DescribeInstancesResponse =
            client.describe(query.set("MaxResults", "1000").set_some("NextToken", token)).await?;
        token = Some(page.next_token.clone()).filter(|token| !token.is_empty());
        ec2_instances.extend(instances_of(page));
        if token.is_none() {
            return Ok(ec2_instances);
        }
    }
    Err(Failure::new(FailureKind::Temporary, format!("DescribeInstances had more than {MAX_PAGES} pages")))
}

fn instances_of(page: DescribeInstancesResponse) -> impl Iterator<Item = Ec2Instance> {
    page.reservation_set.item.into_iter().flat_map(|reservation| reservation.instances_set.item)
}

fn known_ref(tracked: &TrackedInstance) -> Option<InstanceRef> {
    tracked
        .driver_state
        .lock()
        .clone()
        .or_else(|| InstanceRef::from_provider_id(tracked.instance.provider_id.as_ref()?))
}

fn observe_all(ec2_instances: &[Ec2Instance], instances: &[TrackedInstance]) -> Vec<Outcome> {
    let mut tagged = HashMap::<(_, Token), Vec<_>>::new();
    for ec2_instance in ec2_instances {
        TAGS.owner(&ec2_instance.tags())
            .into_iter()
            .for_each(|owner| tagged.entry(owner).or_default().push(ec2_instance));
    }
    let observe_one = |tracked: &TrackedInstance| {
        let Instance { name, token, .. } = &tracked.instance;
        let tagged = tagged.get(&(name.clone(), *token)).map_or(&[][..], Vec::as_slice);
        let Some(ec2_instance) =
            select_owned(&tracked.instance, known_ref(tracked).as_ref(), tagged, ec2_instances)?
        else {
            return Ok(Err(NotFound::Unexplained).into());
        };
        *tracked.driver_state.lock() = Some(ec2_instance.instance_ref());
        Ok(Ok(ec2_instance.report()).into())
    };
    instances.iter().map(observe_one).collect()
}

/// Selects the EC2 instance that belongs to `instance`. The AWS console copies the tags to a copy of an
/// instance, but does not copy the client token.
fn select_owned<'a>(
    instance: &Instance,
    known: Option<&InstanceRef>,
    tagged: &[&'a Ec2Instance],
    all: &'a [Ec2Instance],
) -> Result<Option<&'a Ec2Instance>, Failure> {
    let client_token = fingerprint(instance);
    let is_known =
        |ec2_instance: &Ec2Instance| known.is_some_and(|known| known.id == ec2_instance.instance_id);
    let owned = tagged.iter().filter(|it| it.client_token == client_token || is_known(it));
    if let Some(ec2_instance) = owned.min_by_key(|ec2_instance| ec2_instance.state() == State::Gone) {
        return Ok(Some(ec2_instance));
    }
    if let Some(ec2_instance) = all.iter().find(|ec2_instance| is_known(ec2_instance)) {
        let id = &ec2_instance.instance_id;
        return if ec2_instance.client_token != client_token {
            Err(Failure::new(FailureKind::Foreign, format!("{id} was not launched for {}", instance.name)))
        } else if instance.has_run && ec2_instance.state() != State::Gone {
            Err(TAGS.missing_tags_failure(id, instance))
        } else {
            Ok(Some(ec2_instance))
        };
    }
    match tagged.iter().find(|ec2_instance| known.is_none() && ec2_instance.state() != State::Gone) {
        Some(Ec2Instance { instance_id: id, .. }) => {
            let message =
                format!("{id} has this object's tags, but was not launched for it; remove the tags");
            Err(Failure::new(FailureKind::Denied, message))
        }
        None => Ok(None),
    }
}
