//! A token's life. Wherever it is cut, the data holds the one token that is valid, and none outlives its use.

use std::sync::{Arc, Mutex};

use super::{Fault, Saboteur, suites};
use crate::env::*;

async fn live(fault: Fault, at: usize) -> bool {
    let (env, (mut saboteur, crashes)) = (TestEnv::without_controller().await, Saboteur::new(fault, at));
    env.publish_cluster_info().await;
    saboteur.is_counting = true;
    let (proxy, saboteur) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(saboteur)));
    Saboteur::attach(&saboteur, &proxy, |call| {
        call.is_write()
            && (call.path.contains("/secrets")
                || call.path.contains("/joinconfigs")
                || call.is("PATCH", "/machines/m"))
    });
    let story = async {
        env.joining_machine("m", json!({}), json!({})).await;
        let secret = env.until_bootstrap_secret("m").await;
        let valid = env
            .tokens()
            .await
            .into_iter()
            .map(|it| format!("{}.{}", entry(&it, "token-id"), entry(&it, "token-secret")));
        assert_eq!(valid.collect::<Vec<_>>(), [entry(&secret, "token")]);
        assert!(entry(&secret, "value").contains(&entry(&secret, "token")));
        assert_eq!(names(&env.list(SECRET).await), [secret.name()]);
        env.join("m").await;
        env.until(MACHINE, "m", |it| !it["metadata"]["annotations"].to_string().contains("join-token-id"))
            .await;
        assert_eq!(env.tokens().await, [Value::Null; 0]);
    };
    Saboteur::supervise(&saboteur, crashes, || env.spawn(&[]), story).await;
    saboteur.lock().unwrap().has_struck()
}

suites! {
    a_machine_has_one_token_despite_kill_9_at_every_write: Fault::Crash;
    a_machine_has_one_token_despite_the_loss_of_every_reply: Fault::LostReply;
}
