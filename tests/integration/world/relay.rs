//! A loopback hop to an API server, which a test can cut or hang.

use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::Object;

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Up,
    /// It drops every connection, old and new.
    Cut,
    /// It keeps every connection, old and new, and never passes a byte on it again.
    Hung,
}

pub struct Relay {
    /// The given kubeconfig, but through the relay.
    pub kubeconfig: Value,
    line: watch::Sender<Line>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(mut kubeconfig: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        let target = server.text().trim_start_matches("https://").to_owned();
        *server = json!(format!("https://{}", listener.local_addr().unwrap()));

        let (line, state) = watch::channel(Line::Up);
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut state, mut server) = (state.clone(), TcpStream::connect(&target).await.unwrap());
                tokio::spawn(async move {
                    let is_hung = tokio::select! {
                        biased;
                        line = state.wait_for(|line| *line != Line::Up) => line.is_ok_and(|line| *line == Line::Hung),
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => false,
                    };
                    if is_hung {
                        let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
                    }
                });
            }
        });
        Self { kubeconfig, line, _task: task }
    }

    pub fn set(&self, line: Line) {
        self.line.send_replace(line);
    }
}
