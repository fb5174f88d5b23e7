//! Sends the tracing output and the panics of an in-process controller to its test's log file.
//!
//! The subscriber and the panic hook are global, and each thread selects its own file. A subscriber for each
//! thread could lose lines, because tracing caches for the whole process whether a call site is enabled.

use std::{
    cell::OnceCell,
    fs::File,
    io::{self, Write},
    panic,
    path::Path,
    sync::{Arc, Mutex, Once},
};

use tracing_subscriber::{filter::Targets, fmt, prelude::*};

thread_local! {
    static THREAD_LOG: OnceCell<InProcessLog> = const { OnceCell::new() };
}

/// A writer to a log file. It discards its input if it is closed, or if it has no file.
#[derive(Clone, Default)]
pub(super) struct InProcessLog(Arc<Mutex<Option<File>>>);

impl InProcessLog {
    pub(super) fn open(path: &Path) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install_subscriber_and_panic_hook);
        Self(Arc::new(Mutex::new(Some(File::options().create(true).append(true).open(path).unwrap()))))
    }

    /// Makes this the log of the calling thread.
    pub(super) fn attach_thread(&self) {
        THREAD_LOG.with(|log| drop(log.set(self.clone())));
    }

    pub(super) fn close(&self) {
        self.0.lock().unwrap().take();
    }

    fn of_thread() -> Self {
        THREAD_LOG.try_with(|log| log.get().cloned()).ok().flatten().unwrap_or_default()
    }
}

impl Write for InProcessLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().as_mut().map_or(Ok(bytes.len()), |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn install_subscriber_and_panic_hook() {
    // The real binary uses the same filter.
    let targets: Targets = "info,kube=off".parse().unwrap();
    let lines = fmt::layer().with_target(false).with_writer(InProcessLog::of_thread);
    tracing_subscriber::registry().with(lines).with(targets).init();

    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let _ = InProcessLog::of_thread().write_all(format!("a thread {info}\n").as_bytes());
        previous_hook(info);
    }));
}
