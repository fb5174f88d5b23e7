//! The API of the simulated cloud: a Unix socket, with one JSON line each way and with random faults.

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};

use super::{Cloud, InstanceTags, Phase};
use crate::scenarios::seeded_rng;

#[derive(Deserialize, Serialize)]
pub(crate) enum Call {
    /// Launches an instance, unless one with the same token exists.
    Launch(InstanceTags),
    /// Looks up the instances with these tokens.
    Describe(Vec<String>),
    /// Starts to remove the instance with this token.
    Terminate(String),
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Answer {
    /// One entry for each instance in the call, in the same order. `None` means not found.
    Instances(Vec<Option<InstanceStatus>>),
    Unavailable,
    Denied,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct InstanceStatus {
    pub phase: Phase,
    pub provider_id: Option<String>,
}

#[derive(Clone, Copy)]
enum CallFault {
    Unavailable,
    Denied,
    /// The call takes effect, and the connection closes without an answer.
    LostReply,
    /// The call takes effect, and the answer comes from a replica that knows none of the instances.
    StaleRead,
}

impl CallFault {
    fn random(rng: &mut Rng) -> Option<Self> {
        match rng.u32(..100) {
            0..3 => Some(Self::Unavailable),
            3 => Some(Self::Denied),
            4..7 => Some(Self::LostReply),
            7 => Some(Self::StaleRead),
            _ => None,
        }
    }
}

impl Cloud {
    pub(crate) async fn serve(self, listener: UnixListener) -> Result<()> {
        let mut rng = seeded_rng(self.seed, "call faults");
        loop {
            let (stream, _) = listener.accept().await?;
            self.tasks.spawn(self.clone().handle_connection(stream, CallFault::random(&mut rng)));
        }
    }

    /// A controller can be killed at any point of a call, so a broken connection is not an error.
    async fn handle_connection(self, stream: UnixStream, fault: Option<CallFault>) -> Result<()> {
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        if stream.read_line(&mut line).await.is_err() || !line.ends_with('\n') {
            return Ok(());
        }
        let call = serde_json::from_str(&line)?;
        fault.inspect(|_| self.faults.count("actuator errors"));
        let answer = match fault {
            None => Answer::Instances(self.execute(call).await?),
            Some(CallFault::Unavailable) => Answer::Unavailable,
            Some(CallFault::Denied) => Answer::Denied,
            Some(CallFault::LostReply) => return self.execute(call).await.map(drop),
            Some(CallFault::StaleRead) => {
                Answer::Instances(self.execute(call).await?.iter().map(|_| None).collect())
            }
        };
        let _ = stream.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await;
        Ok(())
    }

    async fn execute(&self, call: Call) -> Result<Vec<Option<InstanceStatus>>> {
        let tokens = match call {
            Call::Launch(tags) => vec![self.create(&tags).tags.token.clone()],
            Call::Describe(tokens) => tokens,
            Call::Terminate(token) => self.delete(&token).await.map(|()| vec![token])?,
        };
        let status = |token: &String| {
            let instance = self.find(token)?;
            Some(InstanceStatus { phase: instance.phase(), provider_id: instance.provider_id.get().cloned() })
        };
        Ok(tokens.iter().map(status).collect())
    }
}
