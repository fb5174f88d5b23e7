//! `machinist status`: a tree of all Clusters and their Machines, a part of that tree, or a diagnosis of
//! one Machine.

mod blocker;
mod branch;
mod controller;
mod controller_health;
mod cordons;
mod diagnosis;
mod entry;
mod group;
mod health;
mod problem;
mod reader;
mod render;
mod steps;
mod suggestions;
mod tree;
mod view;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

pub(crate) use controller_health::{ControllerHealth, controller_of, is_local};
pub(crate) use group::Group;
use machinist_controller::Builtin;
use machinist_runtime::text::one_line;
use reader::Reader;
use view::View;

use crate::{
    Format,
    connection::{Connection, Scope},
    json::json,
    target::{Found, Kind, Target},
};

/// Leases, Nodes and Pods are not watched, so `--watch` also reads again at this interval.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The delay after a change, so that several quick changes are printed once.
const DEBOUNCE: Duration = Duration::from_millis(200);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// What to show.
pub struct Query {
    /// Where to look.
    pub scope: Scope,
    /// The object to explain. `None` shows the tree.
    pub target: Option<Target>,
    /// Whether to leave the objects without a problem out of the tree.
    pub only_problems: bool,
    /// The words that run this program in a suggested command.
    pub program: &'static [&'static str],
    /// The built-in infrastructure kinds. Only their instances can be force-deleted.
    pub builtins: Vec<Builtin>,
}

/// Prints the status once.
pub async fn show(query: &Query, format: Format) -> Result<(), String> {
    let view = Source::open(query).await?.first_view().await?;
    print(&view.render(format, query)).map(drop)
}

/// Prints the status now and after each change, until the named object is deleted or the output is closed.
pub async fn watch(query: &Query, format: Format) -> Result<(), String> {
    let mut source = Source::open(query).await?;
    let machine = source.target.as_ref().filter(|it| it.kind == Kind::Machine);
    source.reader.start_watches(machine.map(|it| &*it.name.name));
    let mut view = source.first_view().await?;

    // A terminal is redrawn after every read, to keep the ages current. A file or a pipe gets only changes.
    let redraws = format == Format::Text && io::stdout().is_terminal();
    let (prefix, suffix) = match format {
        Format::Text if redraws => (CLEAR_SCREEN, ""),
        Format::Text => ("", "\n"),
        Format::Json => ("", ""),
    };
    while print(&format!("{prefix}{}{suffix}", view.render(format, query)))?
        && view.missing_object().is_none()
    {
        view = source.next_view(|next| redraws || json(next) != json(&view)).await;
    }
    Ok(())
}

/// Reads the views for one query.
struct Source<'a> {
    query: &'a Query,
    /// The name is resolved once, so that a watch stays with the same object.
    target: Option<Found>,
    reader: Reader,
}

impl<'a> Source<'a> {
    async fn open(query: &'a Query) -> Result<Self, String> {
        let (mut connection, mut target) = (Connection::open(&query.scope).await?, None);
        if let Some(name) = &query.target {
            let found = target.insert(name.resolve(&connection, &Kind::ALL).await?);
            connection.scope.namespace.clone_from(&found.name.namespace);
            connection.scope.cluster = Some(found.cluster.clone()).filter(|it| !it.is_empty());
        }
        Ok(Self { query, target, reader: Reader::new(connection) })
    }

    async fn view(&mut self) -> Result<View, String> {
        View::read(&mut self.reader, self.target.as_ref(), self.query)
            .await
            .map_err(|error| error.to_string())
    }

    /// An object that does not exist when the command starts is an error.
    async fn first_view(&mut self) -> Result<View, String> {
        let view = self.view().await?;
        view.missing_object().map_or(Ok(view), |object| Err(format!("{object} does not exist")))
    }

    /// Reads after each change until `should_print` accepts the view. An error that repeats is printed once.
    async fn next_view(&mut self, should_print: impl Fn(&View) -> bool) -> View {
        let mut last_error = None;
        loop {
            let _ = tokio::time::timeout(REFRESH_INTERVAL, self.reader.changed()).await;
            tokio::time::sleep(DEBOUNCE).await;
            match self.view().await {
                Ok(view) if should_print(&view) => return view,
                Ok(_) => last_error = None,
                Err(error) if last_error.as_ref() == Some(&error) => {}
                Err(error) => eprintln!("machinist: {}; trying again", one_line(last_error.insert(error))),
            }
        }
    }
}

fn print(text: &str) -> Result<bool, String> {
    crate::print(text).map_err(|error| error.to_string())
}
