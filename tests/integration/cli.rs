//! What stops the controller from starting is said in one line.

use std::{net::TcpListener, process::Command};

use crate::env::*;

fn assert_refuses(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(complaint.lines().count() == 1 && complaint.contains(words), "expected {words:?} in {complaint}");
    assert!(!complaint.contains("hunter2"), "{complaint}");
}

#[tokio::test]
async fn bad_settings_are_refused_with_their_cause() {
    let env = TestEnv::without_controller().await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();

    assert_refuses(env.command().env_remove("KUBECONFIG").env("HOME", &env.dir), "pass --kubeconfig");
    assert_refuses(env.command().arg("--kubeconfig").arg(env.dir.join("absent")), "absent");
    assert_refuses(
        env.command().env("MACHINIST_KUBECONFIG", env.file("bad", "users: [{token: hunter2")),
        "kubeconfig",
    );
    assert_refuses(
        env.command().arg("--kubeconfig").arg(env.file("powerless", env.kubeconfig_of("nobody"))),
        "forbidden",
    );
    assert_refuses(env.command().env("MACHINIST_ACTUATORS", "local,cloud"), "invalid value 'cloud'");
    assert_refuses(env.command().arg("--local-cluster=main"), "expected NAMESPACE/NAME");
    assert_refuses(env.command().arg("--local-cluster=elsewhere/main"), "outside the namespace");
    assert_refuses(env.command().arg("--controllers=unregistered,gc"), "invalid value 'gc'");
    assert_refuses(env.command().arg("--unregistered-timeout=20"), "such as 90s");
    assert_refuses(env.command().env("MACHINIST_UNREGISTERED_POLICY", "Purge"), "Trim, Replace");
    assert_refuses(
        env.command().args(["--dry-run", "--controllers=machine"]),
        "needs --controllers=unregistered",
    );
    assert_refuses(env.command().args(["--dry-run", "--leader-elect"]), "remove --leader-elect");
    assert_refuses(env.command().arg("--leader-elect=true"), "create leases.coordination.k8s.io in t");
    assert_refuses(env.command().arg("--leader-elct"), "'--leader-elect'");
    assert_refuses(env.command().arg("--log-format=xml"), "text, json");
    assert_refuses(env.command().arg("--log-level=loud"), "error, warn, info, debug");
    assert_refuses(env.command().arg("--metrics-addr=8080"), "such as :8080");
    assert_refuses(
        env.command().arg(format!("--health-addr={}", taken.local_addr().unwrap())),
        "cannot listen on",
    );
    assert_refuses(
        env.as_user(tools().machinist()).args(["run", "--ignore-upstream-lease"]),
        "needs --namespace",
    );
}

#[tokio::test]
async fn missing_crds_are_named_with_the_command_that_installs_them() {
    let plane = start_control_plane().await;
    let env = TestEnv::on(plane.kubectl()).await;
    assert_refuses(&mut env.command(), "machinist crds | kubectl apply");
    assert_refuses(env.command().arg("--controllers=unregistered"), "needs Cluster API to be installed");
    assert_refuses(&mut env.status(&[]), "serves no Machines");
}
