//! Asking the API server which of the needed permissions are lacking.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, ResourceRule, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
    SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
};
use kube::{Api, Client, api::PostParams};
use machinist_runtime::error::describe;

use crate::permissions::{Permissions, Target};

/// A review must name a namespace. None can be called this, so only cluster-wide rules come back.
const NO_NAMESPACE: &str = "-";

pub(super) async fn check(client: &Client, needs: &Permissions) -> Result<(), String> {
    let lacking = match lacking(client, needs).await {
        Ok(lacking) => lacking,
        // A cluster may hide these reviews, and grant the rest.
        Err(error) if matches!(&error, kube::Error::Api(status) if status.code == 403) => {
            tracing::warn!(cause = describe(&error), "cannot check permissions");
            return Ok(());
        }
        Err(error) => return Err(format!("cannot use the API server: {}", describe(&error))),
    };
    let lacking: Vec<_> =
        lacking.iter().map(|(target, verbs)| format!("{} {target}", verbs.join(","))).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(format!("these calls are forbidden, and a role must grant them: {}", lacking.join("; ")))
}

/// A list of rules settles most needs in one call. Only RBAC gives one, so the others are asked about singly.
async fn lacking<'a>(
    client: &Client,
    needs: &'a Permissions,
) -> kube::Result<BTreeMap<&'a Target, Vec<&'a str>>> {
    let namespaces: BTreeSet<_> = needs.0.iter().map(|(target, _)| &*target.namespace).collect();
    let reviews = namespaces.iter().map(|namespace| rules(client, namespace));
    let rules: BTreeMap<_, _> = namespaces.iter().copied().zip(try_join_all(reviews).await?).collect();

    let mut lacking = BTreeMap::<_, Vec<_>>::new();
    for (target, verb) in &needs.0 {
        let is_granted =
            rules.get(&*target.namespace).into_iter().flatten().any(|it| grants(it, target, verb));
        if !is_granted && !is_allowed(client, target, verb).await? {
            lacking.entry(target).or_default().push(*verb);
        }
    }
    Ok(lacking)
}

async fn rules(client: &Client, namespace: &str) -> kube::Result<Vec<ResourceRule>> {
    let namespace = Some(if namespace.is_empty() { NO_NAMESPACE } else { namespace }.into());
    let review =
        SelfSubjectRulesReview { spec: SelfSubjectRulesReviewSpec { namespace }, ..Default::default() };
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.map(|status| status.resource_rules).unwrap_or_default())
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
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
