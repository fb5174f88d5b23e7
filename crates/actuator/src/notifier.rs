use machinist_api::Name;
use tokio::sync::mpsc;

/// How an actuator says that an instance is worth another look. A needless notification does no harm.
#[derive(Clone, Debug)]
pub struct Notifier(mpsc::UnboundedSender<Name>);

/// The names that a [`Notifier`] was given.
#[derive(Debug)]
pub struct Notifications(mpsc::UnboundedReceiver<Name>);

impl Notifier {
    /// A notifier for an actuator, and its other end for the actuator's caller.
    pub fn channel() -> (Self, Notifications) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Notifications(receiver))
    }

    /// Announces the instance of this infrastructure object. It never blocks.
    pub fn notify(&self, name: Name) {
        // A closed channel means that the caller is shutting down.
        let _ = self.0.send(name);
    }
}

impl Notifications {
    /// The next name, or none once every notifier has been dropped.
    pub async fn next(&mut self) -> Option<Name> {
        self.0.recv().await
    }
}
