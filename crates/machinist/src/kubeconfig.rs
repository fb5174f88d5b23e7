//! Finding the management cluster.

use std::path::Path;

use anyhow::{Error, Result, anyhow};
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};

/// `~/.kube/config` is not among the sources: a program that destroys servers must be told where.
pub(crate) fn for_controller(file: Option<&Path>) -> Result<Config> {
    match named(file)? {
        Some(kubeconfig) => Config::try_from(kubeconfig).map_err(|error| unusable(&error)),
        None => Config::incluster()
            .map_err(|_| anyhow!("not running in a Pod, so pass --kubeconfig or set KUBECONFIG")),
    }
}

/// From the same sources as kubectl.
pub(crate) fn for_user(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let mut kubeconfig = match of_user(file) {
        Err(error) if file.is_none() && context.is_none() && std::env::var_os("KUBECONFIG").is_none() => {
            return Config::incluster().map_err(|_| error);
        }
        kubeconfig => kubeconfig?,
    };
    kubeconfig.current_context = context.map(String::from).or(kubeconfig.current_context);
    Config::try_from(kubeconfig).map_err(|error| unusable(&error))
}

pub(crate) fn of_user(file: Option<&Path>) -> Result<Kubeconfig> {
    named(file)?.map_or_else(|| Kubeconfig::read().map_err(|error| unusable(&error)), Ok)
}

fn named(file: Option<&Path>) -> Result<Option<Kubeconfig>> {
    file.map_or_else(Kubeconfig::from_env, |file| Kubeconfig::read_from(file).map(Some))
        .map_err(|error| unusable(&error))
}

/// The parser's further lines quote the file, credentials and all.
fn unusable(error: &KubeconfigError) -> Error {
    anyhow!("cannot use the kubeconfig: {}", error.to_string().lines().next().unwrap_or_default())
}
