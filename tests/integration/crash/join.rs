//! The lifecycle of a bootstrap token. Wherever the controller is interrupted, the bootstrap data contains
//! the only valid token, and no token remains after the Node has joined.

use std::sync::{Arc, Mutex};

use super::{Fault, FaultInjector, fault_tests};
use crate::env::*;

async fn run_with_fault(fault: Fault, at: usize) -> bool {
    let (env, (mut injector, crashes)) = (TestEnv::without_controller().await, FaultInjector::new(fault, at));
    env.publish_cluster_info().await;
    injector.is_counting = true;
    let (proxy, injector) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(injector)));
    FaultInjector::attach(&injector, &proxy, |call| {
        call.is_write()
            && (call.path.contains("/secrets")
                || call.path.contains("/joinconfigs")
                || call.is("PATCH", "/machines/m"))
    });
    let scenario = async {
        env.joining_machine("m", json!({"format": "Script"}), json!({})).await;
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
    FaultInjector::supervise(&injector, crashes, || env.spawn(&[]), scenario).await;
    injector.lock().unwrap().has_injected()
}

fault_tests! {
    machine_has_one_token_despite_sigkill_at_every_write: Fault::Crash;
    machine_has_one_token_despite_a_lost_response_to_every_write: Fault::LostReply;
}
