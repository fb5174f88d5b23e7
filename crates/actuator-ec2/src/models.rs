//! The fields of EC2's responses that machinist reads. A required list has no default, so that an unrelated
//! XML document is not mistaken for an empty result.

use machinist_actuator::{Report, State};
use machinist_actuator_cloud::{Failure, FailureKind, RulesOut, tags::Tags};
use machinist_api::{
    ProviderId,
    launch::Candidate,
    machine::{Address, AddressType},
};
use serde::Deserialize;

/// If a volume's KMS key cannot be used, EC2 accepts the launch, and then terminates the instance without
/// naming the key.
const KMS_ADVICE: &str = "; check that the KMS keys of its volumes are enabled, and that the credentials may use \
    them (kms:CreateGrant and others). The image's key and the account's default EBS key count too";

#[derive(Clone, Deserialize)]
pub(crate) struct List<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

/// One page of the response to a call that lists resources. Each call has its own name for the list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page<T> {
    #[serde(
        rename = "reservationSet",
        alias = "instanceStatusSet",
        alias = "spotInstanceRequestSet",
        alias = "subnetSet"
    )]
    pub list: List<T>,
    /// Empty on the last page.
    #[serde(default)]
    pub next_token: String,
}

#[derive(Deserialize)]
pub(crate) struct CallerIdentity {
    #[serde(rename = "GetCallerIdentityResult")]
    pub result: Caller,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Caller {
    pub account: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reservation {
    pub instances_set: List<Ec2Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TerminateInstancesResponse {
    pub instances_set: List<Ec2Instance>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Ec2Instance {
    pub instance_id: String,
    pub client_token: String,
    instance_state: InstanceState,
    state_reason: StateReason,
    placement: Placement,
    instance_lifecycle: String,
    instance_type: String,
    subnet_id: String,
    private_ip_address: String,
    private_dns_name: String,
    ipv6_address: String,
    ip_address: String,
    dns_name: String,
    tag_set: List<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InstanceState {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateReason {
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    availability_zone: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

/// The zone and the ID of an EC2 instance.
#[derive(Clone, PartialEq)]
pub(crate) struct InstanceRef {
    pub zone: String,
    pub id: String,
}

impl InstanceRef {
    pub(crate) fn from_provider_id(provider_id: &ProviderId) -> Option<Self> {
        let (zone, id) = provider_id.as_str().strip_prefix("aws:///")?.split_once('/')?;
        let is_valid = id.strip_prefix("i-")?.chars().all(|c| c.is_ascii_hexdigit());
        is_valid.then(|| Self { zone: zone.into(), id: id.into() })
    }
}

impl Ec2Instance {
    pub(crate) fn instance_ref(&self) -> InstanceRef {
        InstanceRef { zone: self.placement.availability_zone.clone(), id: self.instance_id.clone() }
    }

    pub(crate) fn tags(&self) -> Tags {
        self.tag_set.item.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
    }

    pub(crate) fn is_spot(&self) -> bool {
        self.instance_lifecycle == "spot"
    }

    pub(crate) fn state(&self) -> State {
        match self.instance_state.name.as_str() {
            "running" => State::Running,
            // EC2's `stopping` does not mean removal: the instance can be started again.
            "stopping" | "stopped" => State::Stopped,
            "shutting-down" => State::Stopping,
            "terminated" => State::Gone,
            _ => State::Pending,
        }
    }

    /// EC2 may accept a launch, and then terminate the instance because there is no capacity after all.
    pub(crate) fn late_refusal(&self) -> Option<Failure> {
        let reason = &self.state_reason.message;
        reason.starts_with("Server.InsufficientInstanceCapacity").then(|| {
            Failure::new(FailureKind::OutOfCapacity, reason.clone()).ruling_out(Some(RulesOut::Candidate))
        })
    }

    pub(crate) fn report(&self) -> Report {
        let (InstanceRef { zone, id }, state) = (self.instance_ref(), self.state());
        let detail = match (state, self.state_reason.message.as_str()) {
            (State::Running, _) => String::new(),
            (State::Pending, _) | (_, "") => format!("{id} is {}", self.instance_state.name),
            (_, reason) if reason.starts_with("Client.InternalError") || reason.contains("KMS") => {
                format!("{id} is {} ({reason}){KMS_ADVICE}", self.instance_state.name)
            }
            (_, reason) => format!("{id} is {} ({reason})", self.instance_state.name),
        };
        let addresses = [
            (AddressType::InternalIP, &self.private_ip_address),
            (AddressType::InternalIP, &self.ipv6_address),
            (AddressType::InternalDNS, &self.private_dns_name),
            (AddressType::ExternalIP, &self.ip_address),
            (AddressType::ExternalDNS, &self.dns_name),
        ];
        let addresses = addresses.into_iter().filter(|(_, it)| (1..=Address::MAX_LENGTH).contains(&it.len()));
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let launched = known(&self.instance_type).map(|instance_type| Candidate {
            instance_type,
            subnet_id: known(&self.subnet_id),
            zone: known(&zone),
            spot: self.is_spot(),
        });
        Report {
            provider_id: ProviderId::new(format!("aws:///{zone}/{id}")),
            addresses: addresses
                .map(|(type_, address)| Address { type_, address: address.clone() })
                .collect(),
            failure_domain: known(&zone),
            interruptible: self.is_spot(),
            launched,
            ..Report::new(state, detail)
        }
    }
}
