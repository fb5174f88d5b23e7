//! A loopback hop to an API server, which a test can cut.

use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::Object;

pub struct Relay {
    /// The given kubeconfig, but through the relay.
    pub kubeconfig: Value,
    is_up: watch::Sender<bool>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(mut kubeconfig: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        let target = server.text().trim_start_matches("https://").to_owned();
        *server = json!(format!("https://{}", listener.local_addr().unwrap()));

        let (is_up, state) = watch::channel(true);
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut state, mut server) = (state.clone(), TcpStream::connect(&target).await.unwrap());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_up| !is_up) => {}
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    }
                });
            }
        });
        Self { kubeconfig, is_up, _task: task }
    }

    /// While it is down, it drops every connection, old and new.
    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }
}
