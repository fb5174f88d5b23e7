//! The `soak` command, which `hack/soak` builds and runs.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use machinist_sandbox::Tools;
use machinist_soak::{Options, controller, soak};

/// Creates and deletes Machines under random faults, and checks that every promise held
#[derive(Parser)]
#[command(bin_name = "hack/soak")]
struct Flags {
    #[command(flatten)]
    options: Options,
    /// Run as the controller, with the simulated cloud at this socket
    #[arg(long, hide = true)]
    controller: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Flags { options, controller } = Flags::parse();
    let Some(cloud) = controller else {
        return machinist_testkit::main("soak", Box::pin(check(options))).await;
    };
    controller::run(cloud).await.map_or_else(
        |error| {
            eprintln!("controller: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn check(options: Options) -> Result<bool> {
    let report = soak(&Tools::from_env()?, &options).await?;
    print!("{report}");
    Ok(report.is_clean())
}
