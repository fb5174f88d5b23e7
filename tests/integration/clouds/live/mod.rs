//! The live test: asks a real cloud the questions that no fake cloud can answer. It costs money.
//! docs/live-test.md explains how to run it.
//!
//! Only this file names a real cloud. Each `on_fake.rs` runs the same questions against a fake cloud.

mod account;
mod azure;
mod ec2;
mod fake_account;
mod questions;

use std::{env, fs, path::PathBuf, process::Command, sync::Arc};

use account::{Account, Timing};
use kube::config::Kubeconfig;
use machinist_actuator::Cloud;
use machinist_actuator_azure::{Azure, Identity, PUBLIC_ENDPOINT};
use machinist_actuator_cloud::{HttpClient, Pool, Vendor};
use machinist_actuator_ec2::Ec2;
use questions::{Question, Summary, ask_all, question};

use crate::env::{Object, Value, project_file, run_command};

fn optional(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn required(name: &str) -> String {
    optional(name).unwrap_or_else(|| panic!("{name} is not set: see docs/live-test.md"))
}

fn real_account<V: Vendor + 'static>(spec: Value, vendor: fn(HttpClient) -> V) -> Account {
    let (namespace, own_spec) = (format!("live-test-{}", fastrand::u32(..)), spec.clone());
    let connect = move |notifier| {
        let cloud = Pool::new(vendor(HttpClient::new().unwrap()), notifier);
        cloud.connect(&cloud.place(&own_spec).unwrap(), None).unwrap()
    };
    Account::new(&namespace, spec, Timing::REAL, Box::new(connect))
}

async fn on_ec2(spec: Value) -> Summary {
    let python =
        run_command(Command::new(project_file("hack/tools")).arg("python")).map(PathBuf::from).unwrap();
    let cluster =
        optional("LIVE_KUBECONFIG").map(|file| Kubeconfig::read_from(file).unwrap().try_into().unwrap());
    let settings = ec2::Settings { python: Arc::new(move || Command::new(&python)), cluster };
    let account = real_account(spec, Ec2::new);
    run(&account, ec2::questions(&account, &settings)).await
}

async fn on_azure(spec: Value) -> Summary {
    let authority = optional("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com".into());
    let sign_in = |prefix: &str| azure::Arm {
        http: HttpClient::new().unwrap(),
        endpoint: PUBLIC_ENDPOINT.into(),
        tenant_url: format!("{}/{}", authority.trim_end_matches('/'), required("AZURE_TENANT_ID")),
        client_id: required(&format!("{prefix}_CLIENT_ID")),
        client_secret: required(&format!("{prefix}_CLIENT_SECRET")),
        timing: Timing::REAL,
    };
    let settings = azure::Settings {
        own: sign_in("AZURE"),
        admin: optional("LIVE_ADMIN_CLIENT_ID").map(|_| sign_in("LIVE_ADMIN")),
        scale_set_id: optional("LIVE_SCALE_SET_ID"),
        scarce_size: optional("LIVE_SCARCE_SIZE"),
    };
    let account = real_account(spec, |http| {
        let mut azure = Azure::new(http, PUBLIC_ENDPOINT.parse().unwrap());
        azure.identity = Identity::from_env().unwrap();
        azure
    });
    run(&account, azure::questions(&account, &settings)).await
}

async fn run<'a>(account: &'a Account, mut questions: Vec<Question<'a>>) -> Summary {
    account.actuator().scope().await.unwrap_or_else(|error| panic!("cannot use the account: {error}"));
    println!("The test instances are tagged with the namespace {}.", account.namespace);
    println!("After Ctrl-C, wait for the summary: the test still removes what it has created.");
    questions
        .push(question("Does the actuator pass the conformance suite?", account.passes_conformance_suite()));
    ask_all(account, questions, tokio::signal::ctrl_c()).await
}

#[tokio::test]
#[ignore = "needs a real cloud account and LIVE_MACHINE"]
async fn real_cloud_does_what_the_actuator_assumes() {
    let file = required("LIVE_MACHINE");
    let text = fs::read_to_string(&file).unwrap_or_else(|error| panic!("cannot read {file}: {error}"));
    let mut object: Value = serde_saphyr::from_str(&text).unwrap();
    let spec = object["spec"].take();
    let summary = match object["kind"].text() {
        "EC2Machine" => on_ec2(spec).await,
        "AzureVirtualMachine" => on_azure(spec).await,
        other => panic!("expected an EC2Machine or an AzureVirtualMachine in {file}, not {other:?}"),
    };
    println!("\nSummary:\n{summary}");
    assert!(
        summary.has_passed(),
        "the cloud does not do what machinist assumes, the test did not finish, or something is not removed"
    );
}
