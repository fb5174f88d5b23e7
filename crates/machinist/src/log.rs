//! Sets up logging to standard error.

use std::{
    io, panic,
    process::{self, ExitCode},
    sync::OnceLock,
};

use clap::ValueEnum;
use machinist_runtime::text::one_line;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub(crate) fn start(format: Format, level: Level) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // At the debug level, libraries log requests with their credentials, so libraries are limited to the info
    // level. kube's client logs whole responses, including Secrets, even in warnings, so its log is turned
    // off. machinist reports failed requests itself.
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::INFO))
        .with_target("machinist", level)
        .with_target("kube", LevelFilter::OFF);
    let layer = fmt::layer().with_target(false).with_writer(io::stderr);
    let layer = match FORMAT.get_or_init(|| format) {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(targets).init();
}

/// Makes a panic in any task end the process. Otherwise a watch could panic and leave a cache that looks
/// synced.
pub(crate) fn exit_on_panic() {
    panic::set_hook(Box::new(|panic| {
        fatal(&one_line(&panic.to_string()));
        process::exit(1);
    }));
}

/// Logs why the process ends.
pub(crate) fn fatal(why: &str) -> ExitCode {
    if FORMAT.get() == Some(&Format::Json) {
        tracing::error!("{why}");
    } else {
        eprintln!("machinist: {why}");
    }
    ExitCode::FAILURE
}
