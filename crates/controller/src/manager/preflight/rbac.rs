//! Asks the API server whether this process has the RBAC permissions that it needs.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, ResourceRule, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
    SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
};
use kube::{Api, Client, api::PostParams};
use machinist_runtime::error::describe;

use crate::permissions::{Permissions, Target};

/// A `SelfSubjectRulesReview` must name a namespace. No namespace can have this name, so the review returns
/// only the cluster-wide rules.
const NO_NAMESPACE: &str = "-";

pub(super) async fn check(client: &Client, needed: &Permissions) -> Result<(), String> {
    let missing = match missing_permissions(client, needed).await {
        Ok(missing) => missing,
        // A cluster may forbid these reviews and still grant every needed permission.
        Err(error) if matches!(&error, kube::Error::Api(status) if status.code == 403) => {
            tracing::warn!(cause = describe(&error), "cannot check permissions");
            return Ok(());
        }
        Err(error) => return Err(format!("cannot use the API server: {}", describe(&error))),
    };
    let missing: Vec<_> =
        missing.iter().map(|(target, verbs)| format!("{} {target}", verbs.join(","))).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("these API requests are forbidden, and a role must grant them: {}", missing.join("; ")))
}

/// Returns the missing verbs for each target. One `SelfSubjectRulesReview` for each namespace confirms most
/// permissions. Only the RBAC authorizer lists its rules, so each remaining permission is checked with a
/// `SelfSubjectAccessReview`.
async fn missing_permissions<'a>(
    client: &Client,
    needed: &'a Permissions,
) -> kube::Result<BTreeMap<&'a Target, Vec<&'a str>>> {
    let namespaces: BTreeSet<_> = needed.0.iter().map(|(target, _)| &*target.namespace).collect();
    let reviews = namespaces.iter().map(|namespace| rules(client, namespace));
    let rules: BTreeMap<_, _> = namespaces.iter().copied().zip(try_join_all(reviews).await?).collect();

    let mut missing = BTreeMap::<_, Vec<_>>::new();
    for (target, verb) in &needed.0 {
        let is_granted =
            rules.get(&*target.namespace).into_iter().flatten().any(|it| grants(it, target, verb));
        if !is_granted && !is_allowed(client, target, verb).await? {
            missing.entry(target).or_default().push(*verb);
        }
    }
    Ok(missing)
}

async fn rules(client: &Client, namespace: &str) -> kube::Result<Vec<ResourceRule>> {
    let namespace = Some(if namespace.is_empty() { NO_NAMESPACE } else { namespace }.into());
    let review =
        SelfSubjectRulesReview { spec: SelfSubjectRulesReviewSpec { namespace }, ..Default::default() };
    let response = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(response.status.map(|status| status.resource_rules).unwrap_or_default())
}

fn grants(rule: &ResourceRule, target: &Target, verb: &str) -> bool {
    let covers =
        |list: Option<&Vec<String>>, wanted| list.into_iter().flatten().any(|it| it == "*" || it == wanted);
    covers(Some(&rule.verbs), verb)
        && covers(rule.api_groups.as_ref(), &target.group)
        && covers(rule.resources.as_ref(), &target.resource)
        && rule.resource_names.as_ref().is_none_or(|names| names.is_empty() || names.contains(&target.name))
}

async fn is_allowed(client: &Client, target: &Target, verb: &str) -> kube::Result<bool> {
    let (resource, subresource) = target.resource.split_once('/').unwrap_or((&target.resource, ""));
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        namespace: Some(target.namespace.clone()),
        group: Some(target.group.clone()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        name: Some(target.name.clone()),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let response = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(response.status.is_some_and(|status| status.allowed))
}
