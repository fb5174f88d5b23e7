//! An admission webhook that slows down or throttles the controller's writes.

use std::{fs, net::SocketAddr, time::Duration};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Request, Response};
use hyper::body::Bytes;
use machinist_sandbox::ControlPlane;
use machinist_testkit::{JsonClient, Tasks, kinds::VALIDATING_WEBHOOK, tls_acceptor};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{replicas::CONTROLLER_USER, server};

const TIMEOUT_SECONDS: u64 = 5;
/// One in six slow answers comes after the timeout.
const LONGEST_DELAY_MILLISECONDS: u64 = 6000;
/// Also the paths that the webhook serves.
pub(super) const SLOW: &str = "slow";
pub(super) const THROTTLING: &str = "throttling";

#[derive(Clone)]
pub(crate) struct Webhook {
    api: JsonClient,
    address: SocketAddr,
    authority: String,
}

impl Webhook {
    pub(crate) async fn start(api: JsonClient, plane: &ControlPlane, tasks: &Tasks) -> Result<Self> {
        let address = server::serve(Some(tls_acceptor(plane.dir())?), tasks, review).await?;
        Ok(Self { api, address, authority: STANDARD.encode(fs::read(plane.dir().join("ca.crt"))?) })
    }

    /// For this long, the webhook gets every write of the controller, except those to its Lease.
    pub(super) async fn intercept(&self, behaviour: &str, time: Duration) -> Result<()> {
        let is_ours = format!("request.userInfo.username == '{}'", CONTROLLER_USER.name());
        let webhook = json!({
            "name": format!("{behaviour}.soak.example"),
            "clientConfig": {"url": format!("https://{}/{behaviour}", self.address), "caBundle": self.authority},
            "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}],
            "matchConditions": [
                {"name": "controller", "expression": is_ours},
                {"name": "no-lease", "expression": "request.resource.resource != 'leases'"},
            ],
            "timeoutSeconds": TIMEOUT_SECONDS,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        self.api.create(VALIDATING_WEBHOOK, behaviour, json!({"webhooks": [webhook]})).await?;
        sleep(time).await;
        self.api.force_delete(VALIDATING_WEBHOOK, behaviour).await
    }
}

async fn review(request: Request<Bytes>) -> Option<Response<String>> {
    let review: Value = serde_json::from_slice(request.body()).ok()?;
    let is_slow = request.uri().path().ends_with(SLOW);
    if is_slow {
        sleep(Duration::from_millis(fastrand::u64(..LONGEST_DELAY_MILLISECONDS))).await;
    }
    let (uid, allowed) = (review.pointer("/request/uid"), is_slow || fastrand::bool());
    let refusal = json!({"code": 429, "reason": "TooManyRequests", "details": {"retryAfterSeconds": 1}});
    let response = json!({"uid": uid, "allowed": allowed, "status": (!allowed).then_some(refusal)});
    let answer =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Response::builder().header("content-type", "application/json").body(answer.to_string()).ok()
}
