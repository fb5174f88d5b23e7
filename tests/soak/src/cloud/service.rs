//! The cloud as a built-in actuator reaches it: over a socket, one line each way, and not reliably.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::sleep,
};

use super::{Cloud, Order, Phase};
use crate::lives::dice;

/// How long it takes somebody to mend a permission.
const MENDING: Duration = Duration::from_secs(2);

#[derive(Deserialize, Serialize)]
pub(crate) enum Call {
    Create(Order),
    Observe(Order),
    Delete(Order),
    /// The answer is an empty line, and then the name of each object whose instance changes.
    Subscribe,
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Answer {
    /// With its provider ID.
    Found(Phase, Option<String>),
    NotFound,
    Failed,
    Denied,
}

#[derive(Clone, Copy)]
enum Mishap {
    Refusal,
    Denial,
    LostReply,
    /// The call takes effect, and the answer comes from a replica that is behind.
    Amnesia,
}

impl Mishap {
    fn roll(dice: &mut Rng) -> Option<Self> {
        match dice.u32(..100) {
            0..3 => Some(Self::Refusal),
            3 => Some(Self::Denial),
            4..7 => Some(Self::LostReply),
            7 => Some(Self::Amnesia),
            _ => None,
        }
    }
}

impl Cloud {
    pub(crate) async fn serve(self, listener: UnixListener) -> Result<()> {
        let mut dice = dice(self.seed, "mishaps");
        loop {
            let (stream, _) = listener.accept().await?;
            self.tasks.spawn(self.clone().attend(stream, Mishap::roll(&mut dice)));
        }
    }

    /// A controller may be killed at any point of this, which is no fault.
    async fn attend(self, stream: UnixStream, mishap: Option<Mishap>) -> Result<()> {
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        if stream.read_line(&mut line).await.is_err() || !line.ends_with('\n') {
            return Ok(());
        }
        let call = serde_json::from_str(&line)?;
        let (Call::Create(order) | Call::Observe(order) | Call::Delete(order)) = &call else {
            let (mut changes, mut name) = (self.changes.subscribe(), String::new());
            while stream.write_all((name + "\n").as_bytes()).await.is_ok() {
                name = changes.recv().await?;
            }
            return Ok(());
        };
        let answer = match mishap {
            None => self.answer(&call).await?,
            Some(Mishap::Refusal) => Answer::Failed,
            Some(Mishap::Denial) => Answer::Denied,
            Some(Mishap::LostReply) => self.answer(&call).await.map(|_| Answer::Failed)?,
            Some(Mishap::Amnesia) => self.answer(&call).await.map(|_| Answer::NotFound)?,
        };
        mishap.inspect(|_| self.faults.count("actuator errors"));
        let _ = stream.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await;
        if matches!(answer, Answer::Denied) {
            sleep(MENDING).await;
            self.announce(&order.machine);
        }
        Ok(())
    }

    async fn answer(&self, call: &Call) -> Result<Answer> {
        let instance = match call {
            Call::Create(order) => Some(self.create(order)),
            Call::Observe(order) => self.instances.lock().get(&order.token).cloned(),
            Call::Delete(order) => Some(self.delete(&order.token).await?),
            Call::Subscribe => None,
        };
        Ok(match instance {
            None => Answer::NotFound,
            Some(None) => Answer::Found(Phase::Gone, None),
            Some(Some(it)) => Answer::Found(it.phase(), it.provider_id.get().cloned()),
        })
    }
}
