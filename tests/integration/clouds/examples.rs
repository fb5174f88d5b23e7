//! Follows the examples in the docs: renders the chart values, joins a Node, and rolls out a new template.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use machinist_actuator::State;

use super::{fake::*, test_each_cloud};
use crate::env::*;

/// Runs the newest instance's bootstrap script with a fake `kubeadm`, and registers a Node with the provider
/// ID that the script passes to `kubeadm`.
async fn boot<B: Backend>(fixture: &CloudFixture<B>, states: &[State]) {
    let id = fixture.cloud.until_states(states).await.pop().unwrap().provider_id;
    let serve_metadata = move |request| {
        std::future::ready(Some(B::metadata(&request, &id).map_or(reply(401, ""), |it| reply(200, it))))
    };
    let (url, _metadata) = listen(false, serve_metadata).await;
    let script = BASE64_STANDARD
        .decode(B::bootstrap_data(&fixture.cloud.requests(Verb::Launch).pop().unwrap()))
        .unwrap();
    let mut shell = bootstrap_shell(&fixture.dir, &String::from_utf8(script).unwrap());
    shell.env("MACHINIST_METADATA_URL", url);
    let printed = tokio::task::spawn_blocking(move || run_command(&mut shell)).await.unwrap().unwrap();

    let config: Value = serde_saphyr::from_str(&printed).unwrap();
    let arguments = items(&config["nodeRegistration"]["kubeletExtraArgs"]);
    let id = arguments.iter().find(|argument| argument["name"] == "provider-id").unwrap()["value"].text();
    let node = fixture.node(&format!("n{}", states.len()), id).await;
    let has_joined = |machine: &Value| node_of(machine) == node && machine["spec"]["providerID"] == id;
    fixture.until_all(MACHINE, |machines| machines.iter().any(has_joined)).await;
}

async fn documented_example_joins_a_node_and_rolls_out_a_new_template<B: Backend>() {
    let read = |file| fs::read_to_string(project_file(&format!("docs/examples/{}/{file}", B::NAME))).unwrap();
    let values = serde_saphyr::from_str(&read("values.yaml")).unwrap();
    let flags = arguments(&render("system", "machinist", &values).unwrap());
    assert!(flags.contains(&format!("--{}-credential-namespaces=default", B::NAME)), "{flags:?}");

    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.publish_cluster_info().await;
    let mut example =
        read("group.yaml").replace("namespace: default", &format!("namespace: {}", fixture.namespace));
    for (placeholder, id) in fixture.cloud.backend.create_example_resources().await {
        example = example.replace(placeholder, &id);
    }
    fixture.kubectl.run(&["apply", "-f", "-"], &example).await.unwrap();
    boot(&fixture, &[State::Running]).await;
    fixture.until(B::TEMPLATE, "workers-v1", |it| it["status"]["nodeInfo"]["architecture"] == "amd64").await;

    fixture.kubectl.run(&["apply", "-f", "-"], &example.replace("workers-v1", "workers-v2")).await.unwrap();
    boot(&fixture, &[State::Running; 2]).await;
    fixture.cloud.until_states(&[State::Gone, State::Running]).await;
    fixture.until_gone(NODE, &fixture.unique("n1")).await;
}

test_each_cloud!(documented_example_joins_a_node_and_rolls_out_a_new_template);
