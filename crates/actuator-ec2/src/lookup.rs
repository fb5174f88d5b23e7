//! Finding instances by their tags, many in one call.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use machinist_actuator::{Instance, Listed, State, Token};
use machinist_actuator_cloud::{Absence, Failure, Fault, Sighting, tags::fingerprint};

use crate::{
    TAGS,
    client::{Client, Query},
    driver::Subject,
    wire::{Handle, Page, Server},
};

/// The most values that the filters of one call may have.
pub(crate) const BATCH: usize = 200;
/// Far more than an account's instances can fill, in case the pages never end.
const MOST_PAGES: usize = 200;

type Outcome = Result<Sighting, Failure>;

pub(crate) async fn look(client: &Client, subjects: &[Subject]) -> Vec<Outcome> {
    match search(client, subjects).await {
        Ok(servers) => judge_all(&servers, subjects),
        Err(failure) if failure.fault == Fault::Unsure => look_zone_by_zone(client, subjects, failure).await,
        Err(failure) => vec![Err(failure); subjects.len()],
    }
}

pub(crate) async fn list(client: &Client) -> Result<Vec<Listed>, Failure> {
    let scope = client.scope().await?;
    let listed = |server: Server| {
        let listed = TAGS.listed(&server.tags(), &scope, server.report())?;
        (server.state() != State::Gone && server.client_token == fingerprint(&listed.instance))
            .then_some(listed)
    };
    Ok(filtered(client, "tag-key", &[TAGS.token_key()]).await?.into_iter().filter_map(listed).collect())
}

/// An instance whose tags have been removed is not gone, so one that is missed is also sought by its ID.
async fn search(client: &Client, subjects: &[Subject]) -> Result<Vec<Server>, Failure> {
    let tokens: Vec<_> = subjects.iter().map(|subject| subject.instance.token.to_string()).collect();
    let mut servers = filtered(client, &format!("tag:{}", TAGS.token_key()), &tokens).await?;
    let is_missed = |id: &String| servers.iter().all(|server| server.instance_id != *id);
    let missed: Vec<_> =
        subjects.iter().filter_map(known).map(|handle| handle.id).filter(is_missed).collect();
    if !missed.is_empty() {
        servers.extend(filtered(client, "instance-id", &missed).await?);
    }
    Ok(servers)
}

/// While one zone is down, a search fails, and a call that names only other zones' instances works.
async fn look_zone_by_zone(client: &Client, subjects: &[Subject], failure: Failure) -> Vec<Outcome> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    subjects.iter().filter_map(known).for_each(|Handle { zone, id }| zones.entry(zone).or_default().push(id));
    let ask = async |ids| {
        client.describe::<Page>(Query::new("DescribeInstances").set_list("InstanceId", ids)).await
    };
    let pages = join_all(zones.into_values().map(ask)).await;
    let servers: Vec<_> = pages.into_iter().flatten().flat_map(servers_of).collect();
    let if_found =
        |outcome: Outcome| outcome.ok().filter(|it| it.found.is_ok()).ok_or_else(|| failure.clone());
    judge_all(&servers, subjects).into_iter().map(if_found).collect()
}

/// A filter, unlike a list of IDs, does not fail for the sake of one that is unknown.
async fn filtered(client: &Client, filter: &str, values: &[String]) -> Result<Vec<Server>, Failure> {
    let (mut servers, mut token) = (Vec::new(), None);
    for _ in 0..MOST_PAGES {
        let mut query = Query::new("DescribeInstances");
        query.set("Filter.1.Name", filter).set_list("Filter.1.Value", values);
        let page: Page =
            client.describe(query.set("MaxResults", "1000").set_some("NextToken", token)).await?;
        token = Some(page.next_token.clone()).filter(|token| !token.is_empty());
        servers.extend(servers_of(page));
        if token.is_none() {
            return Ok(servers);
        }
    }
    Err(Failure::new(Fault::Busy, format!("DescribeInstances had more than {MOST_PAGES} pages")))
}

fn servers_of(page: Page) -> impl Iterator<Item = Server> {
    page.reservation_set.item.into_iter().flat_map(|reservation| reservation.instances_set.item)
}

fn known(subject: &Subject) -> Option<Handle> {
    subject.notes.lock().clone().or_else(|| Handle::of(subject.instance.provider_id.as_ref()?))
}

fn judge_all(servers: &[Server], subjects: &[Subject]) -> Vec<Outcome> {
    let mut tagged = HashMap::<(_, Token), Vec<_>>::new();
    for server in servers {
        TAGS.owner(&server.tags())
            .into_iter()
            .for_each(|owner| tagged.entry(owner).or_default().push(server));
    }
    let judge_one = |subject: &Subject| {
        let Instance { name, token, .. } = &subject.instance;
        let tagged = tagged.get(&(name.clone(), *token)).map_or(&[][..], Vec::as_slice);
        let Some(server) = pick(&subject.instance, known(subject).as_ref(), tagged, servers)? else {
            return Ok(Err(Absence::Unexplained).into());
        };
        *subject.notes.lock() = Some(server.handle());
        Ok(Ok(server.report()).into())
    };
    subjects.iter().map(judge_one).collect()
}

/// The console passes an instance's tags on to a copy of it, but not its client token.
fn pick<'a>(
    instance: &Instance,
    known: Option<&Handle>,
    tagged: &[&'a Server],
    all: &'a [Server],
) -> Result<Option<&'a Server>, Failure> {
    let client_token = fingerprint(instance);
    let is_known = |server: &Server| known.is_some_and(|known| known.id == server.instance_id);
    let genuine = tagged.iter().filter(|server| server.client_token == client_token || is_known(server));
    if let Some(server) = genuine.min_by_key(|server| server.state() == State::Gone) {
        return Ok(Some(server));
    }
    if let Some(server) = all.iter().find(|server| is_known(server)) {
        let id = &server.instance_id;
        return if server.client_token != client_token {
            Err(Failure::new(Fault::Foreign, format!("{id} was not launched for {}", instance.name)))
        } else if instance.has_run && server.state() != State::Gone {
            Err(TAGS.lost(id, instance))
        } else {
            Ok(Some(server))
        };
    }
    match tagged.iter().find(|server| known.is_none() && server.state() != State::Gone) {
        Some(Server { instance_id: id, .. }) => {
            let message =
                format!("{id} has this object's tags, but was launched by something else; remove them");
            Err(Failure::new(Fault::Denied, message))
        }
        None => Ok(None),
    }
}
