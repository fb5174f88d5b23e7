//! A real etcd member for each control-plane Node. It holds no data: the kubeadm control plane only checks
//! the members, moves the leadership and removes members.

use std::{path::Path, process::Command};

use hyper::Request;
use kube::{Client, Config};
use machinist_sandbox::{Daemon, free_port};

use crate::env::*;

pub struct Member {
    /// Where it serves gRPC over TLS.
    pub port: u16,
    json_api: Client,
    _process: Daemon,
}

impl Member {
    /// Starts a member in `dir`, which holds its certificate. It joins the cluster of `existing`, or else
    /// starts a cluster.
    pub async fn start(name: &str, dir: &Path, existing: Option<&Self>) -> Self {
        let [port, json_port, peer_port] = [(); 3].map(|()| free_port().unwrap());
        let [json_url, peer_url] = [json_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let mut peers = vec![format!("{name}={peer_url}")];
        if let Some(existing) = existing {
            let answer = existing.call("cluster/member/add", json!({"peerURLs": [peer_url]})).await;
            let others = items(&answer["members"]).iter().filter(|it| it["peerURLs"][0] != peer_url);
            peers.extend(others.map(|it| format!("{}={}", it["name"].text(), it["peerURLs"][0].text())));
        }
        let mut command = Command::new(tools().path("etcd"));
        command.env_clear().current_dir(dir).args([
            &format!("--name={name}"),
            "--cert-file=server.crt",
            "--key-file=server.key",
            &format!("--listen-client-urls=https://127.0.0.1:{port},{json_url}"),
            &format!("--advertise-client-urls=https://127.0.0.1:{port}"),
            &format!("--listen-peer-urls={peer_url}"),
            &format!("--initial-advertise-peer-urls={peer_url}"),
            &format!("--initial-cluster={}", peers.join(",")),
            &format!("--initial-cluster-state={}", if existing.is_some() { "existing" } else { "new" }),
        ]);
        let member = Self {
            port,
            json_api: Client::try_from(Config::new(json_url.parse().unwrap())).unwrap(),
            _process: Daemon::start(&mut command, dir.join("etcd.log")).unwrap(),
        };
        // A member answers once it has joined.
        member.names().await;
        member
    }

    /// The names of all members of its cluster, sorted.
    pub async fn names(&self) -> Vec<String> {
        let answer = self.call("cluster/member/list", json!({})).await;
        let mut names: Vec<_> = items(&answer["members"]).iter().map(|it| it["name"].text().into()).collect();
        names.sort();
        names
    }

    /// Retries, because etcd refuses a new member until the others have been connected for some seconds.
    async fn call(&self, path: &str, body: Value) -> Value {
        eventually(&format!("etcd's {path}"), async || {
            let request = Request::post(format!("/v3/{path}")).body(body.to_string().into_bytes()).unwrap();
            with_timeout(self.json_api.request(request)).await.map_err(|error| error.to_string())
        })
        .await
    }
}
