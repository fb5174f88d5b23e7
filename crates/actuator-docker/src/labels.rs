//! The labels that link a container and its volume to their infrastructure object.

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

/// A list filter that selects the containers or volumes that have all of the instance's labels.
pub(crate) fn filter(instance: &Instance) -> HashMap<String, Vec<String>> {
    [("label".into(), of(instance).into_iter().map(|(key, value)| format!("{key}={value}")).collect())].into()
}

pub(crate) fn owner(labels: &HashMap<String, String>) -> Option<Name> {
    labels.get(OWNER)?.parse().ok()
}

/// Also compares the host name, because `docker commit` copies a container's labels to other containers, but
/// not its host name.
pub(crate) fn matches(container: &ContainerConfig, instance: &Instance) -> bool {
    let has = |(key, value): (String, String)| {
        container.labels.as_ref().and_then(|it| it.get(&key)) == Some(&value)
    };
    container.hostname == Some(instance.host_name()) && of(instance).into_iter().all(has)
}

pub(crate) fn provider_id(instance: &Instance) -> Option<ProviderId> {
    ProviderId::new(format!("container:///{}", instance.token))
}
