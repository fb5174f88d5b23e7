//! The log, on standard error.

use std::{io, process::ExitCode, sync::OnceLock};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub(crate) fn start(format: Format) {
    // kube's client logs whole responses, Secrets included. We report its failures ourselves.
    let targets = Targets::new().with_default(LevelFilter::INFO).with_target("kube", LevelFilter::OFF);
    let lines = fmt::layer().with_target(false).with_writer(io::stderr);
    let lines = match FORMAT.get_or_init(|| format) {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(targets).init();
}

pub(crate) fn last_words(why: &str) -> ExitCode {
    if FORMAT.get() == Some(&Format::Json) {
        tracing::error!("{why}");
    } else {
        eprintln!("machinist: {why}");
    }
    ExitCode::FAILURE
}
