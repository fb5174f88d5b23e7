//! The simulated cloud as EC2's Query API, with random faults. It has only the calls and fields that machinist
//! needs for an on-demand instance in one subnet.

use std::{collections::HashMap, fmt::Write, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use http::{Request, Response, StatusCode};
use hyper::body::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{Cloud, Instance, Launch, Phase};
use crate::{random::seeded_rng, server};

/// EC2 allows two launches a second in each region, so a soak needs several.
pub(crate) const REGIONS: [&str; 6] =
    ["eu-north-1", "eu-west-1", "eu-west-2", "us-east-1", "us-east-2", "us-west-2"];
const IMAGE: &str = "ami-0123456789abcdef0";
const TAG_PREFIX: &str = "machinist.cluster.x-k8s.io/";

/// The spec of an `EC2Machine`.
pub(crate) fn spec(region: &str) -> Value {
    json!({"region": region, "imageID": IMAGE, "instanceType": "m6i.large", "subnetID": "subnet-0123456789abcdef0"})
}

#[derive(Clone)]
struct Ec2 {
    cloud: Cloud,
    rng: Arc<Mutex<Rng>>,
    /// Each instance is listed under its ID, its client token and its instance token.
    index: Arc<Mutex<HashMap<String, Vec<Arc<Ec2Instance>>>>>,
}

struct Ec2Instance {
    instance: Arc<Instance>,
    region: String,
    /// The fields that never change, as XML.
    fields: String,
}

struct Call {
    region: String,
    parameters: HashMap<String, String>,
}

#[derive(Clone, Copy, PartialEq)]
enum CallFault {
    Unavailable,
    Denied,
    /// The call takes effect, and the connection closes without an answer.
    LostReply,
    /// The answer comes from a replica that knows none of the instances.
    StaleRead,
    Throttled,
}

impl Cloud {
    /// Serves EC2 and STS. The path of a request is its region.
    pub(crate) async fn serve_ec2(&self) -> Result<SocketAddr> {
        let rng = Arc::new(Mutex::new(seeded_rng(self.seed, "call faults")));
        let ec2 = Ec2 { cloud: self.clone(), rng, index: Arc::default() };
        server::serve(None, &self.tasks, move |request| ec2.clone().answer(request)).await
    }
}

impl Ec2 {
    async fn answer(self, request: Request<Bytes>) -> Option<Response<String>> {
        let region = request.uri().path().trim_matches('/').into();
        let call = Call { region, parameters: form_urlencoded::parse(request.body()).into_owned().collect() };
        let fault = self.random_fault();
        let outcome = match fault {
            Some(CallFault::Unavailable) => Ok(error(StatusCode::SERVICE_UNAVAILABLE, "Unavailable")),
            Some(CallFault::Denied) => Ok(error(StatusCode::FORBIDDEN, "UnauthorizedOperation")),
            Some(CallFault::Throttled) => Ok(error(StatusCode::SERVICE_UNAVAILABLE, "RequestLimitExceeded")),
            _ => self.execute(&call, fault == Some(CallFault::StaleRead)).await,
        };
        match outcome {
            Ok(response) => Some(response).filter(|_| fault != Some(CallFault::LostReply)),
            Err(error) => {
                self.cloud.tasks.spawn(async { Err(error) });
                None
            }
        }
    }

    fn random_fault(&self) -> Option<CallFault> {
        let fault = match self.rng.lock().u32(..100) {
            0..3 => CallFault::Unavailable,
            3 => CallFault::Denied,
            4..7 => CallFault::LostReply,
            7 => CallFault::StaleRead,
            50.. if self.cloud.trouble.borrow().is_throttling => CallFault::Throttled,
            _ => return None,
        };
        self.cloud.faults.count("EC2 calls with a fault");
        Some(fault)
    }

    async fn execute(&self, call: &Call, is_stale: bool) -> Result<Response<String>> {
        let body = match call.get("Action")? {
            "RunInstances" => instances_set(&[self.launch(call)?]),
            "DescribeInstances" => {
                let found = if is_stale { Vec::new() } else { self.search(call) };
                format!("<reservationSet><item>{}</item></reservationSet>", instances_set(&found))
            }
            "TerminateInstances" => {
                let found = self.search(call);
                if is_stale || found.len() < call.list("InstanceId").count() {
                    return Ok(error(StatusCode::BAD_REQUEST, "InvalidInstanceID.NotFound"));
                }
                for it in &found {
                    self.cloud.delete(&it.instance).await?;
                }
                instances_set(&found)
            }
            "GetCallerIdentity" => {
                "<GetCallerIdentityResult><Account>123456789012</Account></GetCallerIdentityResult>".into()
            }
            "DescribeImages" => format!(
                "<imagesSet><item><imageId>{IMAGE}</imageId><rootDeviceName>/dev/xvda</rootDeviceName></item></imagesSet>"
            ),
            "DescribeInstanceTypes" => {
                "<instanceTypeSet><item><vCpuInfo><defaultVCpus>2</defaultVCpus></vCpuInfo>\
                <memoryInfo><sizeInMiB>8192</sizeInMiB></memoryInfo><processorInfo><supportedArchitectures>\
                <item>x86_64</item></supportedArchitectures></processorInfo></item></instanceTypeSet>"
                    .into()
            }
            "DescribeInstanceStatus" => "<instanceStatusSet/>".into(),
            other => bail!("the simulated EC2 does not have the action {other}"),
        };
        Ok(Response::new(format!("<Response>{body}</Response>")))
    }

    /// Launches an instance, unless one with the same client token exists.
    fn launch(&self, call: &Call) -> Result<Arc<Ec2Instance>> {
        let (client_token, mut index) = (call.get("ClientToken")?, self.index.lock());
        if let Some(earlier) = index.get(client_token).and_then(|it| it.first()) {
            return Ok(earlier.clone());
        }
        let tags = call.tags();
        let tag = |key| {
            tags.get(&*format!("{TAG_PREFIX}{key}")).map(ToString::to_string).context("a tag is missing")
        };
        let (id, zone) = (format!("i-{:017x}", index.len()), format!("{}a", call.region));
        let mut fields = format!(
            "<instanceId>{id}</instanceId><clientToken>{client_token}</clientToken>\
             <placement><availabilityZone>{zone}</availabilityZone></placement><tagSet>"
        );
        for (key, value) in &tags {
            write!(fields, "<item><key>{key}</key><value>{value}</value></item>")?;
        }
        let provider_id = Some(format!("aws:///{zone}/{id}"));
        let launch = Launch { id: id.clone(), machine: tag("name")?, cluster: tag("cluster")?, provider_id };
        let (instance, region) = (self.cloud.launch(launch), call.region.clone());
        let launched = Arc::new(Ec2Instance { instance, region, fields: fields + "</tagSet>" });
        for key in [id, client_token.into(), tag("instance-token")?] {
            index.entry(key).or_default().push(launched.clone());
        }
        Ok(launched)
    }

    /// The instances that the call names, or that match its filter.
    fn search(&self, call: &Call) -> Vec<Arc<Ec2Instance>> {
        let (index, trouble) = (self.index.lock(), self.cloud.trouble.borrow());
        let mut found: Vec<_> = if call.get("Filter.1.Name").is_ok_and(|name| name == "tag-key") {
            let by_id = index.iter().filter(|(key, _)| key.starts_with("i-")).flat_map(|(_, it)| it);
            by_id.filter(|it| it.instance.phase() != Phase::Gone).cloned().collect()
        } else {
            let keys = call.list("Filter.1.Value").chain(call.list("InstanceId"));
            keys.filter_map(|key| index.get(key)).flatten().cloned().collect()
        };
        found.retain(|it| it.region == call.region && !trouble.hidden.contains(&it.instance.launch.machine));
        found
    }
}

impl Call {
    fn get(&self, name: &str) -> Result<&str> {
        self.parameters.get(name).map(String::as_str).with_context(|| format!("the call has no {name}"))
    }

    fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        (1..).map_while(move |number| self.parameters.get(&format!("{name}.{number}")).map(String::as_str))
    }

    fn tags(&self) -> HashMap<&str, &str> {
        let part = |number, part| self.get(&format!("TagSpecification.1.Tag.{number}.{part}")).ok();
        (1..).map_while(|number| part(number, "Key").zip(part(number, "Value"))).collect()
    }
}

fn instances_set(instances: &[Arc<Ec2Instance>]) -> String {
    let item = |it: &Arc<Ec2Instance>| {
        let state = match it.instance.phase() {
            Phase::Pending => "pending",
            Phase::Running => "running",
            Phase::Stopping => "shutting-down",
            Phase::Gone => "terminated",
        };
        format!("<item>{}<instanceState><name>{state}</name></instanceState></item>", it.fields)
    };
    format!("<instancesSet>{}</instancesSet>", instances.iter().map(item).collect::<String>())
}

fn error(status: StatusCode, code: &str) -> Response<String> {
    let mut response =
        Response::new(format!("<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>"));
    *response.status_mut() = status;
    response
}
