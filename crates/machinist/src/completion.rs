//! Tab completion for shells and for kubectl. Both run this program with the words that were typed so far.

use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, ValueEnum};
use clap_complete::{
    CompleteEnv, CompletionCandidate, engine,
    env::{Bash, EnvCompleter, Fish, Zsh},
};
use machinist_cli::{print, status::machine_names};
use machinist_runtime::text::one_line;

use crate::{Cli, kubeconfig, runtime, status};

/// kubectl runs a program with this name to complete `kubectl machinist`.
pub(crate) const KUBECTL_COMPLETER: &str = "kubectl_complete-machinist";
/// The last line of the output for kubectl. This directive turns off file name completion.
const NO_FILE_COMPLETION: &str = ":4";
/// The completion script sets this environment variable when it runs this program.
const ENV_VAR: &str = "MACHINIST_COMPLETE";
/// The shell must not hang when the cluster does not answer.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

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
    shell.write_registration(ENV_VAR, "machinist", "machinist", "machinist", &mut script)?;
    print(&String::from_utf8(script)?)?;
    Ok(())
}

/// If the completion script started this process, prints the completions and exits.
pub(crate) fn complete_for_shell_if_requested() {
    CompleteEnv::with_factory(Cli::command).var(ENV_VAR).complete();
}

pub(crate) fn complete_for_kubectl() -> Result<()> {
    let words: Vec<_> = env::args_os().collect();
    let last = words.len().saturating_sub(1);
    let candidates = engine::complete(&mut Cli::command(), words, last, None).unwrap_or_default();
    let mut lines: Vec<_> = candidates.iter().map(|it| one_line(&it.get_value().to_string_lossy())).collect();
    lines.push(NO_FILE_COMPLETION.into());
    print(&(lines.join("\n") + "\n"))?;
    Ok(())
}

pub(crate) fn machines() -> Vec<CompletionCandidate> {
    let flags = typed_flags("status").and_then(|flags| status::Flags::from_arg_matches(&flags).ok());
    let list = async { Some(machine_names(&flags?.query().ok()?).await) };
    let list_with_timeout = async { tokio::time::timeout(LIST_TIMEOUT, list).await.ok()? };
    let names = runtime().ok().and_then(|runtime| runtime.block_on(list_with_timeout));
    names.into_iter().flatten().map(CompletionCandidate::new).collect()
}

pub(crate) fn contexts() -> Vec<CompletionCandidate> {
    let flags = typed_flags("status").or_else(|| typed_flags("check"));
    let file = flags.as_ref().and_then(|flags| flags.get_one::<PathBuf>("kubeconfig"));
    let kubeconfig = kubeconfig::read_like_kubectl(file.map(PathBuf::as_path));
    kubeconfig.into_iter().flat_map(|it| it.contexts).map(|it| CompletionCandidate::new(it.name)).collect()
}

/// Parses the flags of a subcommand that were typed so far, without the word that is being completed.
fn typed_flags(subcommand: &str) -> Option<ArgMatches> {
    let mut words: Vec<OsString> = env::args_os().skip_while(|word| word != subcommand).collect();
    words.pop()?;
    words.pop_if(|word| word == "--context");
    Cli::command().find_subcommand(subcommand)?.clone().try_get_matches_from(words).ok()
}
