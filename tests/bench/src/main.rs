//! The `bench` command, which `hack/bench` builds and runs.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use machinist_bench::{Load, Manager, Target, chart, measure, table};
use machinist_sandbox::Tools;

/// Measures machinist, a bare client and any other managers, in turn, each on a new control plane
#[derive(Parser)]
#[command(bin_name = "hack/bench")]
struct Flags {
    #[command(flatten)]
    load: Load,
    /// Also measure this program, which finds its cluster through KUBECONFIG. May be repeated
    #[arg(long = "manager", value_name = "NAME=COMMAND")]
    managers: Vec<Manager>,
    /// The `config` folder of the Cluster API release that those managers are from [default: use machinist's
    /// CRDs]
    #[arg(long, value_name = "DIR", requires = "managers")]
    manager_config: Option<PathBuf>,
    /// Leave out the floor (the bare client)
    #[arg(long)]
    no_floor: bool,
    /// Also draw the main results into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    machinist_testkit::main("bench", Box::pin(compare(Flags::parse()))).await
}

/// If one target fails, the other targets are still measured.
async fn compare(flags: Flags) -> Result<bool> {
    let (tools, mut all, mut succeeded) = (Tools::from_env()?, Vec::new(), true);
    let floor = (!flags.no_floor).then_some(Target::Floor);
    let others = flags.managers.into_iter().map(|it| Target::Other(it, flags.manager_config.clone()));
    for target in [Target::Machinist].into_iter().chain(floor).chain(others) {
        eprintln!("==> Measuring {}", target.name());
        match measure(&tools, &target, flags.load).await {
            Ok(results) => all.push(results),
            Err(error) => {
                eprintln!("bench: {}: {error:#}", target.name());
                succeeded = false;
            }
        }
    }
    print!("{}\n{}", table::summary(&all), table::requests(&all));
    if let Some(file) = flags.chart {
        fs::write(&file, chart::svg(&all)).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(succeeded)
}
