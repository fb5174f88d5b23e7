//! An actuator for Amazon EC2. It makes the few Query calls itself, because the official client for EC2 takes longer
//! to build than all the rest of machinist.

mod capacity;
mod client;
mod driver;
mod endpoint;
mod keys;
mod launch;
mod lookup;
mod refusal;
mod terminate;
mod wire;

use std::{sync::Arc, time::Duration};

pub use endpoint::Endpoint;
use machinist_actuator::{Credentials, Error};
use machinist_actuator_cloud::{Commons, Pace, Vendor, Web, read_spec, tags::Scheme};
use machinist_api::{ec2_machine::Ec2MachineSpec, keys::OWN_PREFIX};
use serde_json::Value;

use crate::{
    client::{Client, Limits},
    driver::Region,
    keys::Keys,
};

/// Prints an instance's provider ID, on the instance, as AWS's cloud controller manager would spell it.
pub const PROVIDER_ID_COMMAND: &str = r#"url=${MACHINIST_METADATA_URL:-http://169.254.169.254}/latest
ask() { curl --fail --silent --show-error --noproxy '*' --retry 5 --retry-connrefused --max-time 10 "$@"; }
token=$(ask -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300' "$url/api/token")
zone=$(ask -H "X-aws-ec2-metadata-token: $token" "$url/meta-data/placement/availability-zone")
id=$(ask -H "X-aws-ec2-metadata-token: $token" "$url/meta-data/instance-id")
echo "aws:///$zone/$id""#;

const TAGS: Scheme = Scheme(OWN_PREFIX);

/// EC2, in every region and account.
pub struct Ec2 {
    /// Where EC2's API is, if not at its public address.
    pub endpoint: Option<Endpoint>,
    /// The same for STS, which says whose credentials are in use.
    pub sts_endpoint: Option<Endpoint>,
    /// How often to ask.
    pub pace: Pace,
    web: Web,
    limits: Arc<Commons<Limits>>,
}

impl Ec2 {
    /// With the public endpoints, and a look every two seconds.
    pub fn new(web: Web) -> Self {
        let pace = Pace { poll: Duration::from_secs(2), settle: Pace::SETTLE };
        Self { endpoint: None, sts_endpoint: None, pace, web, limits: Arc::default() }
    }
}

impl Vendor for Ec2 {
    type Driver = Region;

    fn pace(&self) -> Pace {
        self.pace
    }

    fn place(&self, spec: &Value) -> Result<String, Error> {
        Ok(read_spec::<Ec2MachineSpec>(spec)?.region)
    }

    fn driver(&self, region: &str, credentials: Option<&Credentials>) -> Result<Region, Error> {
        let keys = match credentials {
            Some(credentials) => Keys::given(credentials)?,
            None => Keys::own(self.web.clone(), region, self.pace),
        };
        Ok(Region::new(Client::new(self, region, keys)?, self.pace))
    }
}
