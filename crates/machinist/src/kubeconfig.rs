//! Loads the client configuration for the management cluster.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use clap::Args;
use clap_complete::ArgValueCandidates;
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};
use machinist_runtime::client::kubeconfig::CurrentContext;

use crate::completion;

// The flags with which a person selects the management cluster. clap would show a doc comment in the help.
#[derive(Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current context]
    #[arg(long, add = ArgValueCandidates::new(completion::contexts))]
    context: Option<String>,
}

impl Flags {
    pub(crate) fn config(&self) -> Result<Config> {
        for_user(self.kubeconfig.as_deref(), self.context.as_deref())
    }

    /// The flags that make `kubectl` connect to the same cluster.
    pub(crate) fn for_kubectl(&self) -> Vec<String> {
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let flags = [("--kubeconfig", file), ("--context", self.context.clone())];
        flags.into_iter().filter_map(|(flag, it)| Some([flag.into(), it?])).flatten().collect()
    }
}

/// Uses `file`, then `$KUBECONFIG`, then the Pod's service account. `~/.kube/config` is never used: the
/// controller deletes instances, so the user must choose its cluster explicitly.
pub(crate) fn for_controller(file: Option<&Path>) -> Result<Config> {
    match read_file_or_env(file)? {
        Some(kubeconfig) => to_config(&kubeconfig),
        None => Config::incluster().map_err(|_| {
            anyhow!("no kubeconfig was given, and this is not a Pod; pass --kubeconfig or set KUBECONFIG")
        }),
    }
}

/// Uses the same sources as kubectl: `file`, `$KUBECONFIG`, `~/.kube/config`, then the Pod's service account.
fn for_user(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let mut kubeconfig = match read_like_kubectl(file) {
        Err(error) if file.is_none() && context.is_none() && std::env::var_os("KUBECONFIG").is_none() => {
            return Config::incluster().map_err(|_| error);
        }
        kubeconfig => kubeconfig?,
    };
    kubeconfig.current_context = context.map(String::from).or(kubeconfig.current_context);
    to_config(&kubeconfig)
}

pub(crate) fn read_like_kubectl(file: Option<&Path>) -> Result<Kubeconfig> {
    read_file_or_env(file)?.map_or_else(|| Kubeconfig::read().map_err(|error| redacted_error(&error)), Ok)
}

fn read_file_or_env(file: Option<&Path>) -> Result<Option<Kubeconfig>> {
    file.map_or_else(Kubeconfig::from_env, |file| Kubeconfig::read_from(file).map(Some))
        .map_err(|error| redacted_error(&error))
}

fn to_config(kubeconfig: &Kubeconfig) -> Result<Config> {
    let name = kubeconfig.current_context.as_deref().unwrap_or_default();
    let context = CurrentContext::of(kubeconfig).map_err(|why| format!("{why} (the context is {name:?})"));
    context.and_then(CurrentContext::into_config).map_err(|why| anyhow!("cannot use the kubeconfig: {why}"))
}

/// Keeps only the first line of the error, because the other lines quote the file with its credentials.
fn redacted_error(error: &KubeconfigError) -> Error {
    anyhow!("cannot use the kubeconfig: {}", error.to_string().lines().next().unwrap_or_default())
}
