//! The `soak` command, which `hack/soak` builds and runs.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use machinist_sandbox::Tools;
use machinist_soak::{Plan, controller, soak};

/// Runs Machines through their lives under random faults, and checks that every promise held
#[derive(Parser)]
#[command(bin_name = "hack/soak")]
struct Flags {
    #[command(flatten)]
    plan: Plan,
    /// Be the controller, with the cloud at this socket
    #[arg(long, hide = true)]
    controller: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Flags { plan, controller } = Flags::parse();
    let Some(cloud) = controller else { return machinist_testkit::main("soak", Box::pin(check(plan))).await };
    controller::run(cloud).await.map_or_else(
        |error| {
            eprintln!("controller: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn check(plan: Plan) -> Result<bool> {
    let report = soak(&Tools::from_env()?, &plan).await?;
    print!("{report}");
    Ok(report.is_clean())
}
