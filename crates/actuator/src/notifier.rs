use machinist_api::Name;
use tokio::sync::mpsc;

/// Tells the controller that an instance may have changed, so that the controller reconciles it. An
/// unnecessary notification is harmless.
#[derive(Clone, Debug)]
pub struct Notifier(mpsc::UnboundedSender<Name>);

/// The receiving end of a [`Notifier`].
#[derive(Debug)]
pub struct Notifications(mpsc::UnboundedReceiver<Name>);

impl Notifier {
    /// Creates a notifier for an actuator, and the receiver for the controller.
    pub fn channel() -> (Self, Notifications) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Notifications(receiver))
    }

    /// Reports that the instance of this infrastructure object may have changed. This call never blocks.
    pub fn notify(&self, name: Name) {
        // A closed channel means that the caller is shutting down.
        let _ = self.0.send(name);
    }
}

impl Notifications {
    /// Waits for the name of the next changed object. Returns `None` once every notifier has been dropped.
    pub async fn next(&mut self) -> Option<Name> {
        self.0.recv().await
    }
}
