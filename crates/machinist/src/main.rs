//! The `machinist` command: flags and wiring.

mod actuators;
#[cfg(any(feature = "azure", feature = "ec2"))]
mod clouds;
mod completion;
mod kubeconfig;
mod log;
mod run;
mod status;

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand, error::ErrorKind};
use machinist_runtime::text::one_line;
use tokio::runtime::{Builder, Runtime};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(Box<run::Flags>),
    /// Show clusters, groups and Machines, or why one Machine is stuck
    Status(status::Flags),
    /// Print the custom resource definitions and the admission policies, as YAML
    Crds,
    /// Print a script that has a shell complete this command
    Completions { shell: completion::Shell },
    #[command(name = machinist_actuator_local::SUBCOMMAND, hide = true)]
    LocalInstance { dir: PathBuf },
}

/// The exit code for a command line that cannot be understood.
const MISUSE: u8 = 2;

fn main() -> ExitCode {
    let name = env::args_os().next().unwrap_or_default();
    let outcome = if Path::new(&name).ends_with(completion::KUBECTL_HOOK) {
        completion::answer_kubectl()
    } else {
        completion::answer_shell_if_asked();
        match Cli::try_parse() {
            Ok(cli) => execute(cli.command),
            Err(error) => return refuse(&error),
        }
    };
    outcome.map_or_else(|error| log::fatal(&one_line(&format!("{error:#}"))), |()| ExitCode::SUCCESS)
}

/// clap's advice runs over several lines, of which `kubectl describe` or a log's reader would show one.
fn refuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let gist: Vec<_> =
        lines.take_while(|it| !it.starts_with("Usage:") && !it.starts_with("For more")).collect();
    log::fatal(&one_line(gist.join("; ").trim_start_matches("error: ")));
    ExitCode::from(MISUSE)
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(flags) => {
            log::start(flags.log_format, flags.log_level);
            log::exit_on_panic();
            runtime()?.block_on(run::run(*flags))
        }
        Command::Status(flags) => runtime()?.block_on(status::show(flags)),
        Command::Crds => {
            let crds = serde_saphyr::to_string_multiple(&machinist_api::crds())?;
            print(&format!("{crds}---\n{}", machinist_api::ADMISSION_POLICIES)).map(drop)
        }
        Command::Completions { shell } => completion::print_script(shell),
        Command::LocalInstance { dir } => {
            log::start(log::Format::Text, log::Level::Info);
            Ok(runtime()?.block_on(machinist_actuator_local::run_instance(&dir))?)
        }
    }
}

/// One thread is more than an API server can keep busy. More would only cost memory, and time in waking each other.
fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// False if the reader has gone, as `head` does.
fn print(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}
