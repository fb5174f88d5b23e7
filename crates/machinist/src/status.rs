//! `machinist status`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Error, Result, bail};
use clap::{Args, ValueEnum};
use clap_complete::ArgValueCandidates;
use machinist_cli::status::{Observer, Query, View};
use machinist_runtime::text::one_line;

use crate::{actuators, completion, kubeconfig, print};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub(crate) struct Flags {
    /// The Machine to explain [default: a tree of everything]
    #[arg(add = ArgValueCandidates::new(completion::machines))]
    machine: Option<String>,

    /// The namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,

    /// Show the tree of every namespace
    #[arg(short = 'A', long, conflicts_with = "machine")]
    all_namespaces: bool,

    /// The management cluster's kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The context in it [default: the current one]
    #[arg(long, add = ArgValueCandidates::new(completion::contexts))]
    context: Option<String>,

    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,

    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Text,
    Json,
}

impl Flags {
    pub(crate) async fn observer(&self) -> Result<Observer> {
        let config = kubeconfig::for_user(self.kubeconfig.as_deref(), self.context.as_deref())?;
        let namespace = match self.namespace.clone().filter(|namespace| !namespace.is_empty()) {
            _ if self.all_namespaces => String::new(),
            namespace => namespace.unwrap_or(config.default_namespace.clone()),
        };
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let flags = [("--kubeconfig", file), ("--context", self.context.clone())];
        let kubectl_flags =
            flags.into_iter().filter_map(|(flag, it)| Some([flag.into(), it?])).flatten().collect();
        // `kubectl get -o name` puts the resource before a slash.
        let machine = self.machine.as_deref().map(|name| match name.split_once('/') {
            Some((resource, name))
                if ["machine", "machines"].contains(&resource.trim_end_matches(".cluster.x-k8s.io")) =>
            {
                name.into()
            }
            _ => name.into(),
        });
        let query = Query { config, namespace, machine, kubectl_flags, builtins: actuators::builtins() };
        Observer::connect(query).await.map_err(Error::msg)
    }
}

pub(crate) async fn show(flags: Flags) -> Result<()> {
    let mut observer = flags.observer().await?;
    if flags.watch {
        observer.watch();
    }
    let view = observer.look().await.map_err(Error::msg)?;
    if let Some(name) = view.missing() {
        bail!("there is no Machine {name}");
    }
    if flags.watch {
        follow(&observer, view, flags.output).await
    } else {
        print(&render(&view, flags.output)).map(drop)
    }
}

/// A terminal is redrawn, so that ages move on. Anything else gets only what has changed.
async fn follow(observer: &Observer, mut view: View, output: Output) -> Result<()> {
    let redraws = output == Output::Text && io::stdout().is_terminal();
    let (before, after) = match output {
        Output::Text if redraws => (CLEAR_SCREEN, ""),
        Output::Text => ("", "\n"),
        Output::Json => ("", ""),
    };
    while print(&format!("{before}{}{after}", render(&view, output)))? && view.missing().is_none() {
        let mut failure = None;
        view = loop {
            observer.changed().await;
            match observer.look().await {
                Ok(next) if redraws || next != view => break next,
                Ok(_) => failure = None,
                Err(why) if failure.as_ref() == Some(&why) => {}
                Err(why) => eprintln!("machinist: {}; trying again", one_line(failure.insert(why))),
            }
        };
    }
    Ok(())
}

fn render(view: &View, output: Output) -> String {
    match output {
        Output::Text => view.text(),
        Output::Json => view.json(),
    }
}
