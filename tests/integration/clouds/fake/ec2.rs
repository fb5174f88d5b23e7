//! A proxy to moto that adds what moto lacks: client tokens, lag, and shutdowns that take time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use async_trait::async_trait;
use futures::FutureExt;
use machinist_actuator_cloud::Pool;

use super::{moto::*, *};
use crate::env::{EC2_MACHINE, EC2_TEMPLATE, json};

const IMAGE: &str = "ami-03cf127a";
/// moto's error for a second termination of an instance. The real EC2 accepts a second termination.
const SECOND_TERMINATION_ERROR: &str = "InvalidNetworkInterfaceID.NotFound";
const NO_INSTANCES: &str = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";

pub struct Ec2 {
    pub moto: Moto,
    /// The account that every access key belongs to, if it is not moto's default.
    pub account: Mutex<Option<&'static str>>,
    /// While a zone is down, only calls that name instances work.
    pub fails_searches: Mutex<bool>,
    subnet: String,
    namespace: String,
    /// Each launch request and its response, by client token.
    launches: tokio::sync::Mutex<HashMap<String, (CloudRequest, String)>>,
    /// The instances whose shutdown is delayed. moto has them as stopped.
    shutting_down: tokio::sync::Mutex<Vec<String>>,
}

fn id_of(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap()
}

impl Ec2 {
    pub async fn on(moto: Moto, namespace: &str) -> Self {
        let subnet = elements(&moto.call_ok("ec2", "DescribeSubnets", &[]).await, "subnetId")[0].into();
        let (account, fails_searches, launches, shutting_down) = Default::default();
        Self { moto, account, fails_searches, subnet, namespace: namespace.into(), launches, shutting_down }
    }

    pub async fn protect(&self, provider_id: &str, is_on: bool) {
        let change =
            [("InstanceId", id_of(provider_id)), ("DisableApiTermination.Value", &is_on.to_string())];
        self.moto.call_ok("ec2", "ModifyInstanceAttribute", &change).await;
    }

    async fn forward(&self, request: &CloudRequest, action: &str) -> Reply {
        let mut parameters: BTreeMap<_, _> = request.parameters.iter().map(|(k, v)| (&**k, &**v)).collect();
        parameters.insert("Action", action);
        let service = request.header("authorization").split('/').nth(3).expect("the call is not signed");
        let account = *self.account.lock().unwrap();
        self.moto.call(service, account, &Vec::from_iter(parameters)).await
    }

    async fn launch(&self, request: &CloudRequest) -> Reply {
        let (mut launches, token) = (self.launches.lock().await, request.get("ClientToken"));
        assert!((1..=64).contains(&token.len()));
        match launches.get(token) {
            Some((first, answer)) if first.parameters == request.parameters => reply(200, answer),
            Some(_) => {
                Self::error_reply(CloudError(400, "IdempotentParameterMismatch", "The arguments differ."))
            }
            None => {
                let answer = self.forward(request, "RunInstances").await;
                if answer.status().is_success() {
                    launches.insert(token.into(), (request.clone(), answer.body().clone()));
                }
                answer
            }
        }
    }

    async fn terminate(&self, request: &CloudRequest) -> Reply {
        let answer = self.forward(request, "TerminateInstances").await;
        if !answer.body().contains(SECOND_TERMINATION_ERROR) {
            return answer;
        }
        let mut items = String::new();
        for id in request.list("InstanceId") {
            if let Some(error) = self.terminate_one(&id).await {
                return error;
            }
            items += &format!("<item><instanceId>{id}</instanceId></item>");
        }
        reply(200, format!("<Response><instancesSet>{items}</instancesSet></Response>"))
    }

    /// Returns the error response, if there is one.
    async fn terminate_one(&self, id: &str) -> Option<Reply> {
        let answer =
            self.moto.call("ec2", None, &[("Action", "TerminateInstances"), ("InstanceId.1", id)]).await;
        Some(answer).filter(|answer| {
            !answer.status().is_success() && !answer.body().contains(SECOND_TERMINATION_ERROR)
        })
    }

    async fn let_shutdowns_end(&self, behavior: Behavior) {
        if !behavior.delays_shutdown {
            for id in self.shutting_down.lock().await.drain(..) {
                self.destroy(&id).await;
            }
        }
    }
}

#[async_trait]
impl Backend for Ec2 {
    const NAME: &str = "ec2";
    const KIND: Kind = EC2_MACHINE;
    const TEMPLATE: Kind = EC2_TEMPLATE;
    const HAS_TLS: bool = false;
    const FIXABLE_ERRORS: [CloudError; 3] = [
        CloudError(400, "VcpuLimitExceeded", "Your limit is 32."),
        CloudError(500, "InsufficientInstanceCapacity", "The zone has none left."),
        CloudError(403, "UnauthorizedOperation", "No policy allows it."),
    ];
    const INVALID: CloudError = CloudError(400, "InvalidSubnetID.NotFound", "There is no such subnet.");
    const THROTTLING: CloudError = CloudError(503, "RequestLimitExceeded", "Slow down.");

    fn start(namespace: &str) -> impl Future<Output = Self> {
        Moto::shared().then(|moto| Self::on(moto, namespace))
    }

    fn verb(request: &CloudRequest) -> Verb {
        match request.get("Action") {
            "RunInstances" => Verb::Launch,
            "DescribeInstances" => Verb::Describe,
            "TerminateInstances" if request.get("SkipOsShutdown") == "true" => Verb::Remove(Removal::Forced),
            "TerminateInstances" => Verb::Remove(Removal::Graceful),
            _ => Verb::Other,
        }
    }

    fn error_reply(CloudError(status, code, message): CloudError) -> Reply {
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        reply(status, format!("<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>"))
    }

    async fn answer(&self, request: &CloudRequest, behavior: Behavior) -> Reply {
        self.let_shutdowns_end(behavior).await;
        match Self::verb(request) {
            Verb::Launch => self.launch(request).await,
            Verb::Describe if request.list("Filter.1.Value").len() > 200 => {
                Self::error_reply(CloudError(400, "FilterLimitExceeded", "There are more than 200 values."))
            }
            Verb::Describe
                if *self.fails_searches.lock().unwrap() && request.list("InstanceId").is_empty() =>
            {
                Self::error_reply(CloudError(503, "Unavailable", "A zone does not answer."))
            }
            Verb::Describe if behavior.hides_instances => reply(200, NO_INSTANCES),
            Verb::Describe if behavior.delays_shutdown => {
                let page = self.forward(request, "DescribeInstances").await;
                page.map(|xml| xml.replace("<name>stopped<", "<name>shutting-down<"))
            }
            Verb::Remove(Removal::Graceful) if behavior.delays_shutdown => {
                let mut shutting_down = self.shutting_down.lock().await;
                shutting_down.extend(request.list("InstanceId"));
                self.forward(request, "StopInstances").await
            }
            Verb::Remove(_) => self.terminate(request).await,
            _ => self.forward(request, request.get("Action")).await,
        }
    }

    async fn instances(&self, behavior: Behavior) -> Vec<ActualInstance> {
        self.let_shutdowns_end(behavior).await;
        let filter = [
            ("Filter.1.Name", "tag:machinist.cluster.x-k8s.io/namespace"),
            ("Filter.1.Value.1", &self.namespace),
        ];
        let page = self.moto.call_ok("ec2", "DescribeInstances", &filter).await;
        let actual = |xml| {
            let first = |name| elements(xml, name)[0];
            let state = match elements(first("instanceState"), "name")[0] {
                "running" => State::Running,
                "stopped" => State::Stopping,
                "terminated" => State::Gone,
                other => panic!("moto has an instance that is {other}"),
            };
            ActualInstance {
                provider_id: format!("aws:///{}/{}", first("availabilityZone"), first("instanceId")),
                state,
            }
        };
        elements(&page, "instancesSet").into_iter().map(actual).collect()
    }

    async fn destroy(&self, provider_id: &str) {
        assert_eq!(self.terminate_one(id_of(provider_id)).await.map(Reply::into_body), None);
    }

    async fn untag(&self, provider_id: &str) {
        let tag = [
            ("ResourceId.1", id_of(provider_id)),
            ("Tag.1.Key", "machinist.cluster.x-k8s.io/instance-token"),
        ];
        self.moto.call_ok("ec2", "DeleteTags", &tag).await;
    }

    async fn create_example_resources(&self) -> Vec<(&'static str, String)> {
        // Another test may have created the instance profile already.
        self.moto
            .call("iam", None, &[("Action", "CreateInstanceProfile"), ("InstanceProfileName", "workers")])
            .await;
        let group = [("GroupName", &*self.namespace), ("GroupDescription", "workers")];
        let group =
            elements(&self.moto.call_ok("ec2", "CreateSecurityGroup", &group).await, "groupId")[0].into();
        vec![
            ("ami-0123456789abcdef0", IMAGE.into()),
            ("subnet-0123456789abcdef0", self.subnet.clone()),
            ("sg-0123456789abcdef0", group),
        ]
    }

    fn spec(&self) -> Value {
        json!({"region": REGION, "imageID": IMAGE, "instanceType": "m6g.large", "subnetID": self.subnet})
    }

    fn credentials(who: &str) -> Vec<(&'static str, String)> {
        vec![("AWS_ACCESS_KEY_ID", who.into()), ("AWS_SECRET_ACCESS_KEY", "dummy".into())]
    }

    fn environment(url: &str) -> Vec<(&'static str, String)> {
        ["MACHINIST_EC2_ENDPOINT", "MACHINIST_STS_ENDPOINT", "AWS_ENDPOINT_URL"]
            .map(|name| (name, url.into()))
            .into()
    }

    fn in_process(url: &str, poll_config: PollConfig, notifier: Notifier) -> Box<dyn Cloud> {
        let mut ec2 = machinist_actuator_ec2::Ec2::new(web());
        (ec2.endpoint, ec2.sts_endpoint, ec2.poll_config) =
            (Some(url.parse().unwrap()), Some(url.parse().unwrap()), poll_config);
        Box::new(Pool::new(ec2, notifier))
    }

    fn bootstrap_data(launch: &CloudRequest) -> String {
        launch.get("UserData").into()
    }

    fn metadata(request: &CloudRequest, provider_id: &str) -> Option<String> {
        let resource = |from_the_end| provider_id.rsplit('/').nth(from_the_end).map(String::from);
        match (&*request.method, &*request.path, request.header("x-aws-ec2-metadata-token")) {
            ("PUT", "/latest/api/token", _) => request
                .header("x-aws-ec2-metadata-token-ttl-seconds")
                .parse::<u16>()
                .ok()
                .map(|_| "session".into()),
            ("GET", "/latest/meta-data/instance-id", "session") => resource(0),
            ("GET", "/latest/meta-data/placement/availability-zone", "session") => resource(1),
            _ => None,
        }
    }
}
