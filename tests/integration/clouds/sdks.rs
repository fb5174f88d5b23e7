//! Compares the actuators' requests, and checks the fake Azure API, with the clouds' official Python SDKs.

use std::time::Duration;

use machinist_actuator::{Instance, Launch, Notifier, Removal, State, Token};
use machinist_actuator_cloud::PollConfig;
use machinist_api::Name;

use super::fake::*;
use crate::env::*;

/// The Python scripts hard-code this instance's tags and names, so the tests also detect a change to those
/// stored formats.
async fn launch_and_delete<B: Backend>(cloud: &FakeCloud<B>, extra: Value) {
    let (notifier, mut notifications) = Notifier::channel();
    let actuator = cloud.actuator(Duration::from_millis(50), PollConfig::DEFAULT_SETTLE_WINDOW, notifier);
    let (instance, launch) = cloud.prepare(Name::new("team", "m"), actuator.scope().await.unwrap());
    let instance =
        Instance { token: Token::parse("11111111-2222-4333-8444-555555555555").unwrap(), ..instance };
    let (spec, cluster_uid) = (merged(launch.spec, extra), Some("uid".into()));
    let launch = Launch { spec, bootstrap_data: "#!/bin/sh é\n".into(), cluster_uid, ..Launch::default() };
    while actuator.create(&instance, &launch).await.unwrap().state != State::Running {
        with_timeout(notifications.next()).await;
    }
    while actuator.delete(&instance, Removal::Forced).await.unwrap().state != State::Gone {
        with_timeout(notifications.next()).await;
    }
}

async fn run_python(script: &str, arguments: &[&str]) {
    let mut python = Moto::python();
    python.arg(project_file("tests/python").join(script)).args(arguments);
    tokio::task::spawn_blocking(move || run_command(&mut python))
        .await
        .unwrap()
        .unwrap_or_else(|error| panic!("{error}"));
}

/// Returns the first launch, describe and delete request, without the parts that only identify the sender.
/// Clears the request log.
fn first_requests<B: Backend>(cloud: &FakeCloud<B>) -> [Value; 3] {
    let requests = [Verb::Launch, Verb::Describe, Verb::Remove(Removal::Forced)].map(|verb| {
        let sent = cloud.requests(verb).remove(0);
        let (path, body) = (sent.path.to_lowercase(), sent.body.parse::<Value>().ok());
        let mut request = json!([sent.method, path, sent.header("if-none-match"), sent.parameters, body]);
        request[3].get_mut("InstanceId.1").map(Value::take);
        request
    });
    cloud.controls().log.clear();
    requests
}

#[tokio::test]
async fn ec2_requests_match_the_aws_sdk() {
    let cloud = FakeCloud::of(Ec2::start("team").await).await;
    let ids = cloud.backend.create_example_resources().await;
    let (subnet, group) = (&ids[1].1, &ids[2].1);
    let spec = json!({
        "securityGroupIDs": [group], "publicIP": false, "instanceProfile": "workers", "keyName": "admin",
        "rootVolume": {"sizeGiB": 40, "type": "gp3", "iops": 4000, "throughput": 200, "kmsKeyID": "alias/aws/ebs"},
        "tags": {"odd key": "a&b=c"}, "spot": {"maxPrice": "0.05"}, "metadataHopLimit": 2,
    });
    launch_and_delete(&cloud, spec).await;
    let ours = first_requests(&cloud);
    run_python("ec2_client.py", &[&cloud.url, subnet, group]).await;
    assert_eq!(ours, first_requests(&cloud));
}

#[tokio::test]
async fn azure_requests_match_the_azure_sdk_and_the_sdk_accepts_the_fake_api() {
    let cloud = FakeCloud::of(Azure::default()).await;
    let id = |name: &str| format!("/subscriptions/s/{name}");
    let spec = json!({
        "image": {"marketplace": null, "id": "/CommunityGalleries/g/Images/i"}, "subnetID": id("subnet"),
        "securityGroupID": id("group"), "ipForwarding": true, "zone": "2", "scaleSetID": id("set"),
        "osDisk": {"sizeGiB": 40, "type": "Premium_LRS", "encryptionSetID": id("keys")},
        "systemAssignedIdentity": true, "identityIDs": [id("identity")], "tags": {"odd key": "a&b"},
        "spot": {"maxPrice": "0.05"}, "adminUsername": "admin2", "trustedLaunch": true,
    });
    launch_and_delete(&cloud, spec).await;
    let ours = first_requests(&cloud);
    run_python("azure_client.py", &[&cloud.url, sandbox_dir().join("ca.crt").to_str().unwrap()]).await;
    assert_eq!(ours, first_requests(&cloud));
}
