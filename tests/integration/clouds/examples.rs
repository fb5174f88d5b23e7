//! The examples in the docs, from the chart's values to a Node, and on to another image.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use machinist_actuator::State;

use super::{on_both, stand::*};
use crate::world::*;

/// Runs the bootstrap data of the latest instance as that would, and registers the Node that kubeadm is told to.
async fn boot<B: Backend>(scene: &Scene<B>, states: &[State]) {
    let id = scene.cloud.until_states(states).await.pop().unwrap().provider_id;
    let answer = move |asked| {
        std::future::ready(Some(B::metadata(&asked, &id).map_or(reply(401, ""), |it| reply(200, it))))
    };
    let (url, _metadata) = listen(false, answer).await;
    let script =
        BASE64_STANDARD.decode(B::bootstrap_data(&scene.cloud.asked(Verb::Launch).pop().unwrap())).unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("kubeadm() {{ cat \"$3\"; }}\n{}", String::from_utf8(script).unwrap()));
    shell.env("MACHINIST_METADATA_URL", url).env("TMPDIR", &scene.dir);
    let printed = tokio::task::spawn_blocking(move || outcome(&mut shell)).await.unwrap().unwrap();

    let config: Value = serde_saphyr::from_str(&printed).unwrap();
    let arguments = items(&config["nodeRegistration"]["kubeletExtraArgs"]);
    let id = arguments.iter().find(|argument| argument["name"] == "provider-id").unwrap()["value"].text();
    let node = scene.node(&format!("n{}", states.len()), id).await;
    let has_joined = |machine: &Value| node_of(machine) == node && machine["spec"]["providerID"] == id;
    scene.until_all(MACHINE, |machines| machines.iter().any(has_joined)).await;
}

async fn the_example_joins_and_rolls_to_another_template<B: Backend>() {
    let read = |file| fs::read_to_string(project_file(&format!("docs/examples/{}/{file}", B::NAME))).unwrap();
    let values = serde_saphyr::from_str(&read("values.yaml")).unwrap();
    let flags = arguments(&render("system", "machinist", &values).unwrap());
    assert!(flags.contains(&format!("--{}-credential-namespaces=default", B::NAME)), "{flags:?}");

    let scene = Scene::<B>::new(&[]).await;
    scene.publish_cluster_info().await;
    let mut example =
        read("group.yaml").replace("namespace: default", &format!("namespace: {}", scene.namespace));
    for (placeholder, id) in scene.cloud.backend.furnish().await {
        example = example.replace(placeholder, &id);
    }
    scene.kubectl.run(&["apply", "-f", "-"], &example).await.unwrap();
    boot(&scene, &[State::Running]).await;
    scene.until(B::TEMPLATE, "workers-v1", |it| it["status"]["nodeInfo"]["architecture"] == "amd64").await;

    scene.kubectl.run(&["apply", "-f", "-"], &example.replace("workers-v1", "workers-v2")).await.unwrap();
    boot(&scene, &[State::Running; 2]).await;
    scene.cloud.until_states(&[State::Gone, State::Running]).await;
    scene.until_gone(NODE, &scene.unique("n1")).await;
}

on_both!(the_example_joins_and_rolls_to_another_template);
