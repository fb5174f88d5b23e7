//! The flags of `machinist status`.

use std::path::PathBuf;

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

    /// The management cluster's kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context [default: the current context]
    #[arg(long, add = ArgValueCandidates::new(completion::contexts))]
    context: Option<String>,

    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,

    /// Keep running, and print the status again after each change
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

impl Flags {
    pub(crate) fn query(&self) -> Result<Query> {
        let config = kubeconfig::for_user(self.kubeconfig.as_deref(), self.context.as_deref())?;
        let namespace = match self.namespace.clone().filter(|namespace| !namespace.is_empty()) {
            _ if self.all_namespaces => String::new(),
            namespace => namespace.unwrap_or(config.default_namespace.clone()),
        };
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let flags = [("--kubeconfig", file), ("--context", self.context.clone())];
        let kubectl_flags =
            flags.into_iter().filter_map(|(flag, it)| Some([flag.into(), it?])).flatten().collect();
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
    let format = match flags.output {
        Output::Text => Format::Text,
        Output::Json => Format::Json,
    };
    let result =
        if flags.watch { status::watch(&query, format).await } else { status::show(&query, format).await };
    result.map_err(Error::msg)
}
