//! A watch that looks healthy, although its cluster has been restored or replaced.

use std::{fs, iter::once, path::Path, process::Command};

use rustix::process::Signal;

use crate::env::*;

fn copy_dir(from: &Path, to: &Path) {
    drop(fs::remove_dir_all(to));
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

#[tokio::test]
async fn restore_of_etcd_while_the_controller_is_frozen_is_noticed() {
    let (mut plane, env) = TestEnv::with_own_api_server().await;
    let backup = env.dir.join("backup");
    plane.restart(|etcd| copy_dir(etcd, &backup)).await.unwrap();
    for index in 0..300 {
        env.annotate(NAMESPACE, &env.namespace, "count", Some(&index.to_string())).await;
    }
    let mut controller = env.spawn(&[]);
    env.running_machine("lost", json!({})).await;

    controller.signal(Signal::STOP).unwrap();
    plane.restart(|etcd| copy_dir(&backup, etcd)).await.unwrap();
    // The API server is ready before it serves custom resources, and a watch that fails would list again anyway.
    for kind in [CLUSTER, MACHINE, SERVER] {
        eventually(kind.plural, async || {
            env.api(kind).list(&Default::default()).await.map_err(|it| it.to_string())
        })
        .await;
    }
    controller.signal(Signal::CONT).unwrap();
    env.running_machine("m", json!({})).await;
    env.remove_machine("m").await;
    assert!(env.log().contains("the resource version has gone back"), "{}", env.log());
}

#[tokio::test]
async fn another_cluster_at_the_same_address_is_noticed_whether_or_not_the_watch_expires() {
    let (env, plane) = (TestEnv::new().await, start_control_plane().await);
    let rebuilt = TestEnv::on(plane.kubectl()).await;
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
    for (name, last_event) in [("expired", format!("{expired}\n")), ("closed", String::new())] {
        let (proxy, kubeconfig) = FaultProxy::with_tls(&env).await;
        env.remote_cluster(name, &kubeconfig).await;
        env.running_machine(name, in_cluster(name)).await;

        let mut last_event = Some(last_event);
        proxy.redirect(&rebuilt.kubeconfig());
        proxy.handle(move |call| {
            last_event
                .take_if(|_| call.is_watch)
                .map_or(ProxyAction::Forward, |it| ProxyAction::body(once(it)))
        });
        let uid = rebuilt.get(NAMESPACE, "kube-system").await["metadata"]["uid"].take();
        env.delete(MACHINE, name).await;
        env.until_deletion_waits(name, DRAINING, &format!("another cluster, whose UID is {}", uid.text()))
            .await;
        assert!(env.is_intact(SERVER, name).await);
    }
}
