//! The flags of `machinist status`.

use anyhow::{Error, Result};
use clap::{Args, ValueEnum};
use clap_complete::ArgValueCandidates;
use machinist_cli::status::{self, Format, Query};

use crate::{actuators, completion, kubeconfig};

#[derive(Args)]
pub(crate) struct Flags {
    /// The Machine to diagnose [default: show a tree of all Clusters and Machines]
    #[arg(add = ArgValueCandidates::new(completion::machines))]
    machine: Option<String>,

    /// The namespace [default: the namespace of the kubeconfig context]
    #[arg(short, long)]
    namespace: Option<String>,

    /// Show the tree for all namespaces
    #[arg(short = 'A', long, conflicts_with = "machine")]
    all_namespaces: bool,

    #[command(flatten)]
    cluster: kubeconfig::Flags,

    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,

    /// Keep running, and print the status again after each change
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

impl From<Output> for Format {
    fn from(output: Output) -> Self {
        match output {
            Output::Text => Self::Text,
            Output::Json => Self::Json,
        }
    }
}

impl Flags {
    pub(crate) fn query(&self) -> Result<Query> {
        let config = self.cluster.config()?;
        let namespace = match self.namespace.clone().filter(|namespace| !namespace.is_empty()) {
            _ if self.all_namespaces => String::new(),
            namespace => namespace.unwrap_or(config.default_namespace.clone()),
        };
        let kubectl_flags = self.cluster.for_kubectl();
        let machine = self.machine.as_deref().map(|name| without_resource_prefix(name).into());
        Ok(Query { config, namespace, machine, kubectl_flags, builtins: actuators::builtins() })
    }
}

/// `kubectl get -o name` prints `machine.cluster.x-k8s.io/NAME`, so that form is accepted too.
fn without_resource_prefix(argument: &str) -> &str {
    let is_machine =
        |resource: &str| matches!(resource.trim_end_matches(".cluster.x-k8s.io"), "machine" | "machines");
    argument.split_once('/').filter(|(resource, _)| is_machine(resource)).map_or(argument, |(_, name)| name)
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    let query = flags.query()?;
    let format = flags.output.into();
    let result =
        if flags.watch { status::watch(&query, format).await } else { status::show(&query, format).await };
    result.map_err(Error::msg)
}
