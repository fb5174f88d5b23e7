//! The `machinist` command: flags and wiring.

mod run;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(run::Flags),
    /// Print the custom resource definitions, as YAML
    Crds,
    #[command(name = machinist_actuator_local::SUBCOMMAND, hide = true)]
    LocalInstance { dir: PathBuf },
}

fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("machinist: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    // kube's client logs whole responses, Secrets included. We report its failures ourselves.
    let targets = Targets::new().with_default(LevelFilter::INFO).with_target("kube", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    tracing_subscriber::registry().with(lines).with(targets).init();

    match command {
        Command::Run(flags) => tokio::runtime::Runtime::new()?.block_on(run::run(flags)),
        Command::Crds => print_crds(),
        Command::LocalInstance { dir } => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(machinist_actuator_local::run_instance(&dir))?)
        }
    }
}

fn print_crds() -> Result<()> {
    let yaml = serde_saphyr::to_string_multiple(&machinist_api::crds())?;
    match io::stdout().write_all(yaml.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
