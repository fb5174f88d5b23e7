//! `machinist status` without a Machine name, and `--watch`.

use std::fs;

use machinist_sandbox::Daemon;

use crate::env::*;

#[tokio::test]
async fn shows_each_machine_under_its_owners_and_problems_first() {
    // The test lists all namespaces. On the shared control plane, that would include other tests' objects.
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 1), json!({})).await;
    env.running_machine("a-fine", json!({})).await;
    env.running_machine("z-stuck", json!({})).await;
    env.machine("stray", SERVER, in_cluster("nowhere")).await;
    env.delete(MACHINE, "z-stuck").await;
    env.until_deletion_waits("z-stuck", REMOVING, "").await;
    env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["readyReplicas"] == 1).await;

    let (text, set) = (run_command(&mut env.status(&[])).unwrap(), env.list(MACHINE_SET).await.remove(0));
    let wanted = [
        ("NAME".into(), "DETAIL"),
        (format!("Cluster {}/main", env.namespace), "Provisioned"),
        ("├─ Machine z-stuck".into(), "! Deleting"),
        ("├─ MachineDeployment g".into(), "1/2 ready"),
        (format!("│  └─ MachineSet {}", set.name()), ""),
        (format!("│     ├─ Machine {}", dead[0]), "! "),
        (format!("│     └─ Machine {}", healthy[0]), "  Running"),
        ("└─ Machine a-fine".into(), "Node a-fine"),
        (format!("Cluster {}/nowhere", env.namespace), "! Missing"),
        ("└─ Machine stray".into(), "! "),
    ];
    assert_eq!(text.lines().count(), wanted.len(), "{text}");
    for (line, (start, words)) in text.lines().zip(wanted) {
        assert!(line.starts_with(&start) && line.contains(words), "expected {start} and {words} in\n{text}");
    }
    let all: Value =
        run_command(&mut env.status(&["-n", "default", "-A", "-ojson"])).unwrap().parse().unwrap();
    let cluster = items(&all["clusters"]).iter().find(|it| it["namespace"] == env.namespace).unwrap();
    let detail = cluster["children"][0]["detail"].text();
    assert!(detail.starts_with("WaitingForInfrastructureDeletion: "), "{detail}");
    assert!(detail.contains("waiting for Server z-stuck"), "{detail}");
}

#[tokio::test]
async fn watch_prints_each_change_and_exits_when_the_machine_is_deleted() {
    let env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    let watch = |args: &[&str], file: &str| Daemon::start(&mut env.status(args), env.dir.join(file)).unwrap();
    let (_tree_watch, machine_watch) =
        (watch(&["-w"], "tree"), std::cell::RefCell::new(watch(&["m", "--watch", "-o", "json"], "machine")));
    let until_both_show = async |words: &str| {
        for file in ["tree", "machine"] {
            let read = async || {
                let text = fs::read_to_string(env.dir.join(file)).unwrap();
                if text.contains(words) { Ok(()) } else { Err(text) }
            };
            eventually(words, read).await;
        }
    };
    until_both_show(&env.unique("m")).await;
    env.delete(MACHINE, "m").await;
    until_both_show("WaitingForInfrastructureDeletion").await;
    env.finish_removal("m").await;
    assert!(
        eventually("the watch to exit", async || machine_watch
            .borrow_mut()
            .exit_status()
            .unwrap()
            .ok_or("none".into()))
        .await
        .success()
    );

    let text = fs::read_to_string(env.dir.join("machine")).unwrap();
    let views: Vec<Value> =
        serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect();
    assert_eq!(views.last().unwrap()["gone"]["name"], "m");
    assert!(views.windows(2).all(|pair| pair[0] != pair[1]), "{text}");
}
