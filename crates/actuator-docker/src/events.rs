//! One stream of the engine's events announces every change in a container of ours.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bollard::{Docker, query_parameters::EventsOptions};
use futures::StreamExt;
use machinist_actuator::Notifier;
use machinist_api::{Name, keys::instance::OWNER};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::labels;

const PAUSE_AFTER_BREAK: Duration = Duration::from_secs(1);
/// A connection that has died is just quiet.
const LONGEST_LIFE: Duration = Duration::from_mins(2);

pub(crate) struct Events {
    /// None until the first call, and again once the stream has broken.
    listening: Arc<Mutex<Option<Listening>>>,
    notifier: Notifier,
}

struct Listening {
    names: HashSet<Name>,
    _stream: AbortOnDropHandle<()>,
}

impl Events {
    pub(crate) fn new(notifier: Notifier) -> Self {
        Self { listening: Arc::default(), notifier }
    }

    /// If the stream breaks, `name` is announced, and the next call that the engine answers starts another.
    pub(crate) fn listen_for(&self, name: &Name, client: &Docker) {
        let start = || {
            let (client, notifier) = (client.clone(), self.notifier.clone());
            let listening = Arc::downgrade(&self.listening);
            let stream = tokio::spawn(async move {
                let _ = tokio::time::timeout(LONGEST_LIFE, follow(&client, &notifier)).await;
                tokio::time::sleep(PAUSE_AFTER_BREAK).await;
                let broken = listening.upgrade().and_then(|listening| listening.lock().take());
                broken.into_iter().flat_map(|it| it.names).for_each(|name| notifier.notify(name));
            });
            Listening { names: HashSet::new(), _stream: AbortOnDropHandle::new(stream) }
        };
        self.listening.lock().get_or_insert_with(start).names.insert(name.clone());
    }

    pub(crate) fn forget(&self, name: &Name) {
        if let Some(listening) = &mut *self.listening.lock() {
            listening.names.remove(name);
        }
    }
}

async fn follow(client: &Docker, notifier: &Notifier) {
    let filters = [("type", "container"), ("label", OWNER), ("event", "start die destroy")]
        .map(|(key, values)| (key.into(), values.split(' ').map(Into::into).collect()));
    // The engine's short backlog covers the moment between a look at a container and the stream's start.
    let options =
        EventsOptions { since: Some("1".into()), filters: Some(filters.into()), ..Default::default() };
    let mut events = client.events(Some(options));
    while let Some(Ok(event)) = events.next().await {
        if let Some(name) = event.actor.and_then(|actor| labels::owner(&actor.attributes?)) {
            notifier.notify(name);
        }
    }
}
