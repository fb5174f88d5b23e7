//! An actuator for Azure's virtual machines. It makes the few REST calls itself, because Microsoft publishes no
//! current crate for them.

mod arm;
mod blueprint;
mod capacity;
mod driver;
mod identity;
mod lookup;
mod names;
mod operation;
mod parts;
mod refusal;
mod wire;

use std::time::Duration;

pub use identity::Identity;
use machinist_actuator::{Credentials, Error};
use machinist_actuator_cloud::{Commons, Pace, Vendor, Web, read_spec, tags::Scheme};
use machinist_api::azure_virtual_machine::AzureVirtualMachineSpec;
use serde_json::Value;
use url::Url;

use crate::{
    arm::{Arm, Limits},
    driver::ResourceGroup,
    names::Place,
};

/// The address of Azure Resource Manager in the public cloud.
pub const PUBLIC_ENDPOINT: &str = "https://management.azure.com";

/// Prints a VM's provider ID, on the VM, as Azure's cloud controller manager would spell it.
pub const PROVIDER_ID_COMMAND: &str = r#"url=${MACHINIST_METADATA_URL:-http://169.254.169.254}/metadata/instance/compute
ask() {
  curl --fail --silent --show-error --noproxy '*' --retry 5 --retry-connrefused --max-time 10 \
    -H 'Metadata: true' "$url/$1?api-version=2021-02-01&format=text"
}
subscription=$(ask subscriptionId)
group=$(ask resourceGroupName)
name=$(ask name)
group=$(printf %s "$group" | tr '[:upper:]' '[:lower:]')
echo "azure:///subscriptions/$subscription/resourceGroups/$group/providers/Microsoft.Compute/virtualMachines/$name""#;

/// Azure allows no slash in a key.
const TAGS: Scheme = Scheme("machinist.cluster.x-k8s.io_");

/// Azure, in every subscription and resource group.
pub struct Azure {
    /// Where Microsoft Entra ID is. By default `AZURE_AUTHORITY_HOST` says, or else it is the public one.
    pub authority: Option<Url>,
    /// The controller's own identity, if it has one.
    pub identity: Option<Identity>,
    /// How often to ask.
    pub pace: Pace,
    endpoint: Url,
    web: Web,
    limits: Commons<Limits>,
}

impl Azure {
    /// With Resource Manager at `endpoint`, and a look every five seconds, which is all that Azure allows for one VM.
    pub fn new(web: Web, endpoint: Url) -> Self {
        let pace = Pace { poll: Duration::from_secs(5), settle: Pace::SETTLE };
        Self { authority: None, identity: None, pace, endpoint, web, limits: Commons::default() }
    }
}

impl Vendor for Azure {
    type Driver = ResourceGroup;

    fn pace(&self) -> Pace {
        self.pace
    }

    fn place(&self, spec: &Value) -> Result<String, Error> {
        let spec: AzureVirtualMachineSpec = read_spec(spec)?;
        Ok(format!("{}/{}", spec.subscription_id, spec.resource_group).to_ascii_lowercase())
    }

    fn driver(&self, place: &str, credentials: Option<&Credentials>) -> Result<ResourceGroup, Error> {
        let place = Place::parse(place)?;
        let identity = match credentials {
            Some(credentials) => Identity::given(credentials)?,
            None => self.identity.clone().ok_or_else(Identity::lacking)?,
        };
        Ok(ResourceGroup::new(Arm::new(self, place, &identity)?, self.pace))
    }
}
