//! A proxy to moto that adds what moto lacks: client tokens, lag, and shutdowns that take time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use async_trait::async_trait;
use futures::FutureExt;
use machinist_actuator_cloud::Pool;

use super::{moto::*, *};
use crate::world::{EC2_MACHINE, EC2_TEMPLATE, json};

const IMAGE: &str = "ami-03cf127a";
/// What moto says to a second termination. EC2 takes that as it took the first.
const REPEATED: &str = "InvalidNetworkInterfaceID.NotFound";
const NO_INSTANCES: &str = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";

pub struct Ec2 {
    pub moto: Moto,
    /// The account that every key leads to, if not the usual one.
    pub account: Mutex<Option<&'static str>>,
    /// While a zone is down, only calls that name instances work.
    pub fails_searches: Mutex<bool>,
    subnet: String,
    namespace: String,
    /// Each call and its answer, by the client token.
    launches: tokio::sync::Mutex<HashMap<String, (Asked, String)>>,
    /// moto holds these as stopped.
    lingering: tokio::sync::Mutex<Vec<String>>,
}

fn id_of(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap()
}

impl Ec2 {
    pub async fn on(moto: Moto, namespace: &str) -> Self {
        let subnet = elements(&moto.ask("ec2", "DescribeSubnets", &[]).await, "subnetId")[0].into();
        let (account, fails_searches, launches, lingering) = Default::default();
        Self { moto, account, fails_searches, subnet, namespace: namespace.into(), launches, lingering }
    }

    pub async fn protect(&self, provider_id: &str, is_on: bool) {
        let change =
            [("InstanceId", id_of(provider_id)), ("DisableApiTermination.Value", &is_on.to_string())];
        self.moto.ask("ec2", "ModifyInstanceAttribute", &change).await;
    }

    async fn forward(&self, asked: &Asked, action: &str) -> Reply {
        let mut parameters: BTreeMap<_, _> = asked.parameters.iter().map(|(k, v)| (&**k, &**v)).collect();
        parameters.insert("Action", action);
        let service = asked.header("authorization").split('/').nth(3).expect("the call is not signed");
        let account = *self.account.lock().unwrap();
        self.moto.call(service, account, &Vec::from_iter(parameters)).await
    }

    async fn launch(&self, asked: &Asked) -> Reply {
        let (mut launches, token) = (self.launches.lock().await, asked.get("ClientToken"));
        assert!((1..=64).contains(&token.len()));
        match launches.get(token) {
            Some((first, answer)) if first.parameters == asked.parameters => reply(200, answer),
            Some(_) => Self::refuse(Refusal(400, "IdempotentParameterMismatch", "The arguments differ.")),
            None => {
                let answer = self.forward(asked, "RunInstances").await;
                if answer.status().is_success() {
                    launches.insert(token.into(), (asked.clone(), answer.body().clone()));
                }
                answer
            }
        }
    }

    async fn terminate(&self, asked: &Asked) -> Reply {
        let answer = self.forward(asked, "TerminateInstances").await;
        if !answer.body().contains(REPEATED) {
            return answer;
        }
        let mut items = String::new();
        for id in asked.list("InstanceId") {
            if let Some(refusal) = self.terminate_one(&id).await {
                return refusal;
            }
            items += &format!("<item><instanceId>{id}</instanceId></item>");
        }
        reply(200, format!("<Response><instancesSet>{items}</instancesSet></Response>"))
    }

    /// Gives the refusal, if there is one.
    async fn terminate_one(&self, id: &str) -> Option<Reply> {
        let answer =
            self.moto.call("ec2", None, &[("Action", "TerminateInstances"), ("InstanceId.1", id)]).await;
        Some(answer).filter(|answer| !answer.status().is_success() && !answer.body().contains(REPEATED))
    }

    async fn let_shutdowns_end(&self, mood: Mood) {
        if !mood.lingers {
            for id in self.lingering.lock().await.drain(..) {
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
    const HEALABLE: [Refusal; 3] = [
        Refusal(400, "VcpuLimitExceeded", "Your limit is 32."),
        Refusal(500, "InsufficientInstanceCapacity", "The zone has none left."),
        Refusal(403, "UnauthorizedOperation", "No policy allows it."),
    ];
    const INVALID: Refusal = Refusal(400, "InvalidSubnetID.NotFound", "There is no such subnet.");
    const THROTTLING: Refusal = Refusal(503, "RequestLimitExceeded", "Slow down.");

    fn start(namespace: &str) -> impl Future<Output = Self> {
        Moto::shared().then(|moto| Self::on(moto, namespace))
    }

    fn verb(asked: &Asked) -> Verb {
        match asked.get("Action") {
            "RunInstances" => Verb::Launch,
            "DescribeInstances" => Verb::Look,
            "TerminateInstances" if asked.get("SkipOsShutdown") == "true" => Verb::Remove(Removal::Forced),
            "TerminateInstances" => Verb::Remove(Removal::Graceful),
            _ => Verb::Other,
        }
    }

    fn refuse(Refusal(status, code, message): Refusal) -> Reply {
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        reply(status, format!("<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>"))
    }

    async fn answer(&self, asked: &Asked, mood: Mood) -> Reply {
        self.let_shutdowns_end(mood).await;
        match Self::verb(asked) {
            Verb::Launch => self.launch(asked).await,
            Verb::Look if asked.list("Filter.1.Value").len() > 200 => {
                Self::refuse(Refusal(400, "FilterLimitExceeded", "There are more than 200 values."))
            }
            Verb::Look if *self.fails_searches.lock().unwrap() && asked.list("InstanceId").is_empty() => {
                Self::refuse(Refusal(503, "Unavailable", "A zone does not answer."))
            }
            Verb::Look if mood.lags => reply(200, NO_INSTANCES),
            Verb::Look if mood.lingers => {
                let page = self.forward(asked, "DescribeInstances").await;
                page.map(|xml| xml.replace("<name>stopped<", "<name>shutting-down<"))
            }
            Verb::Remove(Removal::Graceful) if mood.lingers => {
                let mut lingering = self.lingering.lock().await;
                lingering.extend(asked.list("InstanceId"));
                self.forward(asked, "StopInstances").await
            }
            Verb::Remove(_) => self.terminate(asked).await,
            _ => self.forward(asked, asked.get("Action")).await,
        }
    }

    async fn instances(&self, mood: Mood) -> Vec<Truth> {
        self.let_shutdowns_end(mood).await;
        let filter = [
            ("Filter.1.Name", "tag:machinist.cluster.x-k8s.io/namespace"),
            ("Filter.1.Value.1", &self.namespace),
        ];
        let page = self.moto.ask("ec2", "DescribeInstances", &filter).await;
        let truth = |xml| {
            let first = |name| elements(xml, name)[0];
            let state = match elements(first("instanceState"), "name")[0] {
                "running" => State::Running,
                "stopped" => State::Stopping,
                "terminated" => State::Gone,
                other => panic!("moto has an instance that is {other}"),
            };
            Truth {
                provider_id: format!("aws:///{}/{}", first("availabilityZone"), first("instanceId")),
                state,
            }
        };
        elements(&page, "instancesSet").into_iter().map(truth).collect()
    }

    async fn destroy(&self, provider_id: &str) {
        assert_eq!(self.terminate_one(id_of(provider_id)).await.map(Reply::into_body), None);
    }

    async fn untag(&self, provider_id: &str) {
        let tag = [
            ("ResourceId.1", id_of(provider_id)),
            ("Tag.1.Key", "machinist.cluster.x-k8s.io/instance-token"),
        ];
        self.moto.ask("ec2", "DeleteTags", &tag).await;
    }

    async fn furnish(&self) -> Vec<(&'static str, String)> {
        // Another test may have made it.
        self.moto
            .call("iam", None, &[("Action", "CreateInstanceProfile"), ("InstanceProfileName", "workers")])
            .await;
        let group = [("GroupName", &*self.namespace), ("GroupDescription", "workers")];
        let group = elements(&self.moto.ask("ec2", "CreateSecurityGroup", &group).await, "groupId")[0].into();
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

    fn in_process(url: &str, pace: Pace, notifier: Notifier) -> Box<dyn Cloud> {
        let mut ec2 = machinist_actuator_ec2::Ec2::new(web());
        (ec2.endpoint, ec2.sts_endpoint, ec2.pace) =
            (Some(url.parse().unwrap()), Some(url.parse().unwrap()), pace);
        Box::new(Pool::new(ec2, notifier))
    }

    fn bootstrap_data(launch: &Asked) -> String {
        launch.get("UserData").into()
    }

    fn metadata(asked: &Asked, provider_id: &str) -> Option<String> {
        let part = |from_the_end| provider_id.rsplit('/').nth(from_the_end).map(String::from);
        match (&*asked.method, &*asked.path, asked.header("x-aws-ec2-metadata-token")) {
            ("PUT", "/latest/api/token", _) => asked
                .header("x-aws-ec2-metadata-token-ttl-seconds")
                .parse::<u16>()
                .ok()
                .map(|_| "session".into()),
            ("GET", "/latest/meta-data/instance-id", "session") => part(0),
            ("GET", "/latest/meta-data/placement/availability-zone", "session") => part(1),
            _ => None,
        }
    }
}
