//! A story, told with a fault at the controller's first write, then at its second, and so on to the last.

mod clouds;
mod group;
mod join;
mod machine;
mod unregistered;

use std::sync::{Arc, Mutex};

use machinist_sandbox::Daemon;
use tokio::sync::{mpsc, oneshot};

use crate::env::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The write takes effect, and the controller dies without hearing so. Another starts once all else has moved on.
    Crash,
    /// The write takes effect, and the controller is told that it failed.
    LostReply,
}

/// Brings about one fault, at one write.
struct Saboteur {
    fault: Fault,
    at: usize,
    /// False during the part of a story that another story has covered.
    is_counting: bool,
    writes: usize,
    /// From a crash until the next controller starts, no call gets through.
    is_dead: bool,
    crashed: mpsc::UnboundedSender<oneshot::Receiver<()>>,
}

/// Says when the write has taken effect that the controller must not survive.
type Crashes = mpsc::UnboundedReceiver<oneshot::Receiver<()>>;

impl Saboteur {
    fn new(fault: Fault, at: usize) -> (Self, Crashes) {
        eprintln!("{fault:?} at write {at}");
        let (crashed, crashes) = mpsc::unbounded_channel();
        (Self { fault, at, is_counting: false, writes: 0, is_dead: false, crashed }, crashes)
    }

    /// Has it decide on the calls through `tap` that `counts`.
    fn attach(this: &Arc<Mutex<Self>>, proxy: &FaultProxy, counts: fn(&Call) -> bool) {
        let this = this.clone();
        proxy.handle(move |call| match &mut *this.lock().unwrap() {
            saboteur if saboteur.is_dead => ProxyAction::Hang,
            saboteur if counts(call) => saboteur.handle_write(),
            _ => ProxyAction::Forward,
        });
    }

    /// Tells `story`, and starts another controller after each crash.
    async fn supervise(
        this: &Mutex<Self>,
        mut crashes: Crashes,
        start: impl Fn() -> Daemon,
        story: impl Future<Output = ()>,
    ) {
        let supervisor = async {
            loop {
                let controller = start();
                crashes.recv().await.unwrap().await.unwrap();
                drop(controller);
                this.lock().unwrap().is_dead = false;
            }
        };
        tokio::select! {
            () = story => {}
            () = supervisor => {}
        }
    }

    fn handle_write(&mut self) -> ProxyAction {
        self.writes += usize::from(self.is_counting);
        match self.fault {
            _ if !self.is_counting || self.writes != self.at => ProxyAction::Forward,
            Fault::LostReply => ProxyAction::LoseReply,
            Fault::Crash => {
                let (applied, effect) = oneshot::channel();
                self.is_dead = true;
                self.crashed.send(effect).unwrap();
                ProxyAction::WithholdReply(applied)
            }
        }
    }

    fn has_struck(&self) -> bool {
        self.writes >= self.at
    }
}

/// `tell` returns whether the controller got as far as the faulty write.
async fn at_every_write(story: &str, tell: impl AsyncFn(usize) -> bool) {
    let mut at = 1;
    while tell(at).await {
        at += 1;
    }
    assert!(at > 4, "only {at} writes were seen, so the faults missed the controller");
    println!("{story}: {} runs with a fault", at - 1);
}

/// Each is a test that calls `live` with these arguments and then each write's number.
macro_rules! suites {
    ($($name:ident: $($argument:expr),+;)*) => {
        $(#[tokio::test]
        async fn $name() {
            super::at_every_write(stringify!($name), async |at| live($($argument),+, at).await).await;
        })*
    };
}
use suites;
