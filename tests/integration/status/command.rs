//! The command line: kubeconfigs, kubectl and completion.

use std::{fs, os::unix::fs::symlink};

use crate::env::*;

#[tokio::test]
async fn it_runs_as_a_kubectl_plugin_and_both_complete_its_words() {
    let env = TestEnv::without_controller().await;
    env.machine("worker", SERVER, json!({})).await;
    for name in ["machinist", "kubectl-machinist", "kubectl_complete-machinist"] {
        symlink(tools().machinist(), env.dir.join(name)).unwrap();
    }
    let kubectl = |args: &[&str]| run_command(env.as_user("kubectl").args(args)).unwrap();
    assert!(
        kubectl(&["machinist", "status", "worker", "-n", &env.namespace]).contains("Held by NotReconciled")
    );
    // It offers nothing rather than wait for a slow cluster, so the Tab may have to be pressed again.
    let until_offered = async |wanted: &str, offer: &dyn Fn() -> String| {
        eventually(wanted, async || Some(offer()).filter(|it| it != wanted).map_or(Ok(()), Err)).await;
    };
    until_offered("worker\n:4", &|| kubectl(&["__complete", "machinist", "status", "wo"])).await;
    assert!(kubectl(&["__complete", "machinist", "status", "-n", "default", "wo"]).starts_with(":4"));

    for (words, wanted) in [("sta", "status"), ("status wo", "worker"), ("status --context sa", "sandbox")] {
        let script = format!(
            r#"source <(machinist completions bash); COMP_WORDS=(machinist {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            $(complete -p machinist | sed 's/.*-F \([^ ]*\).*/\1/') machinist "${{COMP_WORDS[COMP_CWORD]}}"; echo "${{COMPREPLY[@]}}""#
        );
        until_offered(wanted, &|| run_command(env.as_user("bash").args(["-c", &script])).unwrap()).await;
    }
}

#[tokio::test]
async fn it_reads_a_kubeconfig_as_people_keep_one_and_its_advice_goes_to_the_same_cluster() {
    let env = TestEnv::without_controller().await;
    env.machine("m", SERVER, annotated("cluster.x-k8s.io/paused")).await;
    let mut kubeconfig = env.admin_kubeconfig();
    let ours = merged(kubeconfig["contexts"][0].take(), json!({"name": "my cluster"}));
    kubeconfig["contexts"] =
        json!([{"name": "sandbox", "context": {"cluster": "none", "user": "admin"}}, ours]);
    fs::create_dir(env.dir.join(".kube")).unwrap();
    env.file(
        ".kube/config",
        format!("\u{feff}{}", serde_saphyr::to_string(&kubeconfig).unwrap().replace('\n', "\r\n")),
    );

    let text = run_command(env.status(&["m", "--context", "my cluster"]).env_remove("KUBECONFIG")).unwrap();
    assert!(
        text.contains("kubectl --context 'my cluster' annotate machines.cluster.x-k8s.io m -n "),
        "{text}"
    );
    assert_fails(env.status(&["--context", "other"]).env_remove("KUBECONFIG"), "other");
    assert_fails(&mut env.status(&["../secrets/x"]), "only lower-case letters");
    assert_fails(&mut env.status(&["m", "-A"]), "cannot be used with");
    assert_fails(
        env.status(&["--kubeconfig"]).arg(env.file("nobody", env.kubeconfig_of("nobody"))),
        "forbidden",
    );
}
