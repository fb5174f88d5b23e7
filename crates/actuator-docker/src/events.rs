//! Watches the Docker Engine's event stream, and notifies the controller when one of machinist's containers
//! changes.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bollard::{Docker, query_parameters::EventsOptions};
use futures::StreamExt;
use machinist_actuator::Notifier;
use machinist_api::{Name, keys::instance::OWNER};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::labels;

const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// The stream is restarted after this long, because a dead connection looks the same as a stream without
/// events.
const MAX_STREAM_DURATION: Duration = Duration::from_mins(2);

pub(crate) struct EventWatcher {
    /// `None` before the first call, and after the stream has ended.
    watch: Arc<Mutex<Option<Watch>>>,
    notifier: Notifier,
}

struct Watch {
    names: HashSet<Name>,
    _stream: AbortOnDropHandle<()>,
}

impl EventWatcher {
    pub(crate) fn new(notifier: Notifier) -> Self {
        Self { watch: Arc::default(), notifier }
    }

    /// Starts the event stream if necessary. When the stream ends, the controller is notified about `name`,
    /// and the next successful call to the engine starts a new stream.
    pub(crate) fn watch(&self, name: &Name, client: &Docker) {
        let start = || {
            let (client, notifier) = (client.clone(), self.notifier.clone());
            let watch = Arc::downgrade(&self.watch);
            let stream = tokio::spawn(async move {
                let _ = tokio::time::timeout(MAX_STREAM_DURATION, forward_events(&client, &notifier)).await;
                tokio::time::sleep(RECONNECT_DELAY).await;
                let ended = watch.upgrade().and_then(|watch| watch.lock().take());
                ended.into_iter().flat_map(|it| it.names).for_each(|name| notifier.notify(name));
            });
            Watch { names: HashSet::new(), _stream: AbortOnDropHandle::new(stream) }
        };
        self.watch.lock().get_or_insert_with(start).names.insert(name.clone());
    }

    pub(crate) fn forget(&self, name: &Name) {
        if let Some(watch) = &mut *self.watch.lock() {
            watch.names.remove(name);
        }
    }
}

async fn forward_events(client: &Docker, notifier: &Notifier) {
    let filters = [("type", "container"), ("label", OWNER), ("event", "start die destroy")]
        .map(|(key, values)| (key.into(), values.split(' ').map(Into::into).collect()));
    // The engine replays its recent events, which covers the gap between inspecting a container and starting
    // the stream.
    let options =
        EventsOptions { since: Some("1".into()), filters: Some(filters.into()), ..Default::default() };
    let mut events = client.events(Some(options));
    while let Some(Ok(event)) = events.next().await {
        if let Some(name) = event.actor.and_then(|actor| labels::owner(&actor.attributes?)) {
            notifier.notify(name);
        }
    }
}
