//! `machinist status`. It only reads, and needs no controller to be running. Not part of the public interface.

mod diagnosis;
mod remedy;
mod render;
mod runner;
mod source;
mod steps;
mod tree;

use std::time::Duration;

use diagnosis::Diagnosis;
use kube::Config;
use machinist_api::{Name, Time};
use machinist_controller::Builtin;
use machinist_runtime::{error::Error, meta::is_valid_name};
use serde::Serialize;
use source::Source;

/// Leases lapse without an event.
const REFRESH: Duration = Duration::from_secs(5);
/// A burst of changes is shown as one.
const SETTLING: Duration = Duration::from_millis(200);

/// What to show.
pub struct Query {
    /// How to reach the management cluster.
    pub config: Config,
    /// Empty for all of them.
    pub namespace: String,
    /// Without one, the tree.
    pub machine: Option<String>,
    /// What a suggested `kubectl` needs to reach the same cluster.
    pub kubectl_flags: Vec<String>,
    /// The kinds whose removal can be forced.
    pub builtins: Vec<Builtin>,
}

/// Answers a [`Query`], as often as it is asked.
pub struct Observer {
    query: Query,
    source: Source,
}

/// What one look showed. It holds times and no ages, so two differ only if something has happened.
#[derive(PartialEq, Serialize)]
pub struct View(Content);

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
enum Content {
    Tree(tree::Tree),
    Machine(Box<Diagnosis>),
    Gone { gone: Name },
}

impl Observer {
    /// Finds out which version of Cluster API the cluster serves.
    pub async fn connect(query: Query) -> Result<Self, String> {
        let or_any = |part: &str| if part.is_empty() { "any".into() } else { part.to_owned() };
        let name = Name::new(or_any(&query.namespace), query.machine.clone().unwrap_or("any".into()));
        if !is_valid_name(&name) {
            return Err("a name or a namespace has only lower-case letters, digits, '-' and '.'".into());
        }
        Ok(Self { source: Source::connect(query.config.clone(), &query.namespace).await?, query })
    }

    /// From now on [`changed`](Self::changed) ends on an event.
    pub fn watch(&mut self) {
        self.source.watch(self.query.machine.as_deref());
    }

    /// Ends when another look is worth taking.
    pub async fn changed(&self) {
        let _ = tokio::time::timeout(REFRESH, self.source.changed()).await;
        tokio::time::sleep(SETTLING).await;
    }

    /// Reads the cluster.
    pub async fn look(&self) -> Result<View, String> {
        let content = async {
            let Some(name) = &self.query.machine else {
                return Ok(Content::Tree(tree::Tree::of(&self.source.inventory().await?)));
            };
            let name = Name::new(&self.query.namespace, name);
            Ok(match self.source.case(&name).await? {
                Some(case) => Content::Machine(Box::new(Diagnosis::of(&case, &self.query))),
                None => Content::Gone { gone: name },
            })
        };
        content.await.map(View).map_err(|error: Error| error.to_string())
    }

    /// For a shell to complete.
    pub async fn machine_names(&self) -> Vec<String> {
        self.source.machine_names().await
    }
}

impl View {
    /// The Machine that was asked for, if it does not exist.
    pub fn missing(&self) -> Option<&Name> {
        match &self.0 {
            Content::Gone { gone } => Some(gone),
            _ => None,
        }
    }

    /// For a person.
    pub fn text(&self) -> String {
        match &self.0 {
            Content::Tree(tree) => render::tree(tree, Time::now()),
            Content::Machine(diagnosis) => render::diagnosis(diagnosis, Time::now()),
            Content::Gone { gone } => format!("Machine {gone} has gone.\n"),
        }
    }

    /// For a program.
    pub fn json(&self) -> String {
        render::json(self)
    }
}
