//! What stops the controller from starting is said in one line.

use std::{fs, process::Command};

use crate::world::*;

fn assert_refuses(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(complaint.lines().next().unwrap().contains(words), "expected {words:?} in {complaint}");
    assert!(!complaint.contains("hunter2"), "{complaint}");
}

#[tokio::test]
async fn bad_settings_are_refused_with_their_cause() {
    let world = World::bare().await;
    let file = |name: &str, content: String| {
        fs::write(world.dir.join(name), content).unwrap();
        world.dir.join(name)
    };
    let mut powerless = world.kubeconfig();
    powerless["users"][0]["user"]["as-groups"] = json!([]);

    assert_refuses(world.command().env_remove("KUBECONFIG").env("HOME", &world.dir), "pass --kubeconfig");
    assert_refuses(world.command().arg("--kubeconfig").arg(world.dir.join("absent")), "absent");
    assert_refuses(
        world.command().env("MACHINIST_KUBECONFIG", file("bad", "users: [{token: hunter2".into())),
        "kubeconfig",
    );
    assert_refuses(
        world.command().arg("--kubeconfig").arg(file("powerless", powerless.to_string())),
        "forbidden",
    );
    assert_refuses(world.command().env("MACHINIST_ACTUATORS", "local,cloud"), "invalid value 'cloud'");
    assert_refuses(world.command().arg("--local-cluster=main"), "expected NAMESPACE/NAME");
    assert_refuses(world.command().arg("--local-cluster=elsewhere/main"), "outside the namespace");
    assert_refuses(world.command().arg("--controllers=unregistered,gc"), "invalid value 'gc'");
    assert_refuses(world.command().arg("--unregistered-timeout=20"), "such as 90s");
    assert_refuses(world.command().env("MACHINIST_UNREGISTERED_POLICY", "Purge"), "Trim, Replace");
    assert_refuses(
        world.command().args(["--dry-run", "--controllers=machine"]),
        "needs --controllers=unregistered",
    );
}

#[tokio::test]
async fn missing_crds_are_named_with_the_command_that_installs_them() {
    let plane = private_plane().await;
    let world = World::on(plane.kubectl()).await;
    assert_refuses(&mut world.command(), "machinist crds | kubectl apply");
    assert_refuses(world.command().arg("--controllers=unregistered"), "needs Cluster API to be installed");
}
