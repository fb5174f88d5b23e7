//! The `soak` command, which `hack/soak` builds and runs.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use machinist_sandbox::Tools;
use machinist_soak::{Options, soak};

/// Creates and deletes Machines under random faults, and checks that every promise held
#[derive(Parser)]
#[command(bin_name = "hack/soak")]
struct Flags {
    #[command(flatten)]
    options: Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    machinist_testkit::main("soak", Box::pin(check(Flags::parse().options))).await
}

async fn check(options: Options) -> Result<bool> {
    let report = soak(&Tools::from_env()?, &options).await?;
    print!("{report}");
    Ok(report.is_clean())
}
