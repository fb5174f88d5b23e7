//! Runs the demo, or any command, beside a control plane that ends when it does.

mod demo;
mod steps;
mod timeline;

use std::{
    env,
    ffi::{OsStr, OsString},
    pin::pin,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use machinist_sandbox::{ControlPlane, DIR_VARIABLE, INTERRUPTED, Tools, interruption};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};

#[derive(Parser)]
enum Command {
    /// Bring Machines up, delete one, scale a group down, and show what happened when
    Demo {
        /// Then keep everything running, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Run a command with a control plane to talk to
    Exec {
        program: OsString,
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    // Local instances outlive their parent. As a subreaper this process adopts them, and so can wait for
    // them.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let outcome = run(Command::parse());
    let waited = wait_for_children();
    outcome.and_then(|code| waited.map(|()| code)).unwrap_or_else(|error| {
        eprintln!("sandbox: {error:#}");
        ExitCode::FAILURE
    })
}

fn wait_for_children() -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    // `wait` fails when no child is left.
    while let Ok(ended) = wait(WaitOptions::NOHANG) {
        if ended.is_none() {
            ensure!(Instant::now() < deadline, "a process that was started here is still running");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}

#[tokio::main]
async fn run(command: Command) -> Result<ExitCode> {
    let mut interruption = pin!(interruption()?);
    let tools = Tools::from_env()?;
    let work = async {
        match command {
            Command::Demo { keep } => {
                Ok((demo::run(&tools).await.map(|it| keep.then_some(it))?, ExitCode::SUCCESS))
            }
            Command::Exec { program, args } => exec(&tools, &program, &args).await.map(|code| (None, code)),
        }
    };
    let (kept, code) = tokio::select! {
        biased;
        () = &mut interruption => return Ok(ExitCode::from(INTERRUPTED)),
        outcome = work => outcome?,
    };
    if let Some(demo) = kept {
        demo.print_things_to_try(&tools);
        interruption.await;
    }
    Ok(code)
}

async fn exec(tools: &Tools, program: &OsStr, args: &[OsString]) -> Result<ExitCode> {
    let mut plane = ControlPlane::start(tools, &env::temp_dir()).await?;
    plane.install_crds().await?;
    plane.start_controllers().await?;
    let mut command = tokio::process::Command::new(program);
    command.args(args).env(DIR_VARIABLE, plane.dir()).stdin(std::process::Stdio::null()).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    Ok(if child.wait().await?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The command and whatever it started. Local instances leave the group, but end once their directory goes.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // This fails if the process group is empty, as it is after a clean run.
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
