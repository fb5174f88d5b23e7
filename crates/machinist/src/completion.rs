//! Completion, for a shell and for kubectl. Both call this program with the words typed so far.

use std::{env, ffi::OsString, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, ValueEnum};
use clap_complete::{
    CompleteEnv, CompletionCandidate, engine,
    env::{Bash, EnvCompleter, Fish, Zsh},
};
use machinist_runtime::text::one_line;

use crate::{Cli, kubeconfig, print, runtime, status};

/// kubectl runs a program of this name to complete `kubectl machinist`.
pub(crate) const KUBECTL_HOOK: &str = "kubectl_complete-machinist";
/// Its last line, which means: do not offer file names.
const NO_FILES: &str = ":4";
const VARIABLE: &str = "MACHINIST_COMPLETE";
/// A Tab must not hang on a cluster that does.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Shell {
    Bash,
    Fish,
    Zsh,
}

pub(crate) fn print_script(shell: Shell) -> Result<()> {
    let shell: &dyn EnvCompleter = match shell {
        Shell::Bash => &Bash,
        Shell::Fish => &Fish,
        Shell::Zsh => &Zsh,
    };
    let mut script = Vec::new();
    shell.write_registration(VARIABLE, "machinist", "machinist", "machinist", &mut script)?;
    print(&String::from_utf8(script)?).map(drop)
}

/// If so, it ends the process.
pub(crate) fn answer_shell_if_asked() {
    CompleteEnv::with_factory(Cli::command).var(VARIABLE).complete();
}

pub(crate) fn answer_kubectl() -> Result<()> {
    let words: Vec<_> = env::args_os().collect();
    let last = words.len().saturating_sub(1);
    let candidates = engine::complete(&mut Cli::command(), words, last, None).unwrap_or_default();
    let mut lines: Vec<_> = candidates.iter().map(|it| one_line(&it.get_value().to_string_lossy())).collect();
    lines.push(NO_FILES.into());
    print(&(lines.join("\n") + "\n")).map(drop)
}

pub(crate) fn machines() -> Vec<CompletionCandidate> {
    let list = async { Some(typed_flags()?.observer().await.ok()?.machine_names().await) };
    let patiently = async { tokio::time::timeout(PATIENCE, list).await.ok()? };
    let names = runtime().ok().and_then(|runtime| runtime.block_on(patiently));
    names.into_iter().flatten().map(CompletionCandidate::new).collect()
}

pub(crate) fn contexts() -> Vec<CompletionCandidate> {
    let kubeconfig = kubeconfig::of_user(typed_flags().and_then(|flags| flags.kubeconfig).as_deref());
    kubeconfig.into_iter().flat_map(|it| it.contexts).map(|it| CompletionCandidate::new(it.name)).collect()
}

/// Those of `status`, without the word that is being completed.
fn typed_flags() -> Option<status::Flags> {
    let mut words: Vec<OsString> = env::args_os().skip_while(|word| word != "status").collect();
    words.pop();
    words.pop_if(|word| word == "--context");
    let command = Cli::command().find_subcommand("status")?.clone();
    status::Flags::from_arg_matches(&command.try_get_matches_from(words).ok()?).ok()
}
