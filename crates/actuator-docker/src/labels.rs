//! What ties a container and its volume to its infrastructure object.

use std::collections::HashMap;

use bollard::models::ContainerConfig;
use machinist_actuator::Instance;
use machinist_api::{
    Name, ProviderId,
    keys::instance::{OWNER, TOKEN},
};

pub(crate) fn of(instance: &Instance) -> HashMap<String, String> {
    [(TOKEN.into(), instance.token.to_string()), (OWNER.into(), instance.name.to_string())].into()
}

/// For a list of the containers or volumes that have them all.
pub(crate) fn filter(instance: &Instance) -> HashMap<String, Vec<String>> {
    [("label".into(), of(instance).into_iter().map(|(key, value)| format!("{key}={value}")).collect())].into()
}

pub(crate) fn owner(labels: &HashMap<String, String>) -> Option<Name> {
    labels.get(OWNER)?.parse().ok()
}

/// `docker commit` passes a container's labels on to others, but not its host name.
pub(crate) fn identify(container: &ContainerConfig, instance: &Instance) -> bool {
    let has = |(key, value): (String, String)| {
        container.labels.as_ref().and_then(|it| it.get(&key)) == Some(&value)
    };
    container.hostname == Some(instance.host_name()) && of(instance).into_iter().all(has)
}

pub(crate) fn provider_id(instance: &Instance) -> Option<ProviderId> {
    ProviderId::new(format!("container:///{}", instance.token))
}
