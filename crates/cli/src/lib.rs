//! The commands that people run. They only read from the cluster, and work without a running controller.

pub mod check;
mod json;
pub mod status;

use std::io::{self, Write};

/// Writes `text` to standard output. Returns false if the reader has closed the pipe, as `head` does.
pub fn print(text: &str) -> io::Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}
