//! Formats views as text and as JSON.
//!
//! Text from the cluster is untrusted. It must not control the terminal or look like a suggested command.

use machinist_api::Time;
use machinist_runtime::text::{MESSAGE_BYTES, one_line, sanitize};

use super::{
    controller::ControllerKind,
    diagnosis::Diagnosis,
    steps::StepRow,
    tree::{Entry, Tree},
};
pub(super) use crate::json::json;

const MAX_DETAIL_BYTES: usize = 160;

pub(super) fn tree(tree: &Tree, now: Time) -> String {
    let mut rows = vec![["NAME", "STATE", "AGE", "DETAIL"].map(String::from)];
    for cluster in &tree.clusters {
        add_tree_rows(cluster, ("", ""), now, &mut rows);
    }
    let body = if tree.clusters.is_empty() {
        vec!["No Clusters or Machines were found.".into()]
    } else {
        table(&rows)
    };
    join_lines(body, &tree.notes)
}

/// Adds rows for an entry and its descendants. `prefix` starts the entry's row, and `indent` starts the rows
/// of its descendants.
fn add_tree_rows(entry: &Entry, (prefix, indent): (&str, &str), now: Time, rows: &mut Vec<[String; 4]>) {
    let namespace = if prefix.is_empty() || entry.kind == "NodeTombstone" {
        format!("{}/", entry.namespace)
    } else {
        String::new()
    };
    rows.push([
        format!("{prefix}{} {namespace}{}", entry.kind, entry.name),
        format!("{}{}", if entry.needs_attention { "! " } else { "" }, entry.state),
        entry.created.map(|created| age(created, now)).unwrap_or_default(),
        sanitize(&entry.detail, MAX_DETAIL_BYTES),
    ]);
    for (index, child) in entry.children.iter().enumerate() {
        let (branch, line) =
            if index + 1 == entry.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_tree_rows(child, (&format!("{indent}{branch}"), &format!("{indent}{line}")), now, rows);
    }
}

pub(super) fn diagnosis(diagnosis: &Diagnosis, now: Time) -> String {
    let Diagnosis { controller, infrastructure, provider_id, .. } = diagnosis;
    let name = match controller.kind {
        ControllerKind::Machinist => "machinist",
        ControllerKind::Upstream => "Cluster API's controller manager",
        ControllerKind::Unknown => "unknown",
    };
    let state = match controller.alive {
        Some(true) => "running",
        Some(false) => "NOT RUNNING",
        None => "state unknown",
    };
    let id = provider_id.as_ref().map(|id| format!(", {id}")).unwrap_or_default();
    let fields = [
        ("Machine", Some(diagnosis.machine.to_string())),
        ("Cluster", Some(diagnosis.cluster.clone())),
        ("Node", diagnosis.node.clone()),
        ("Instance", Some(format!("{infrastructure}{id}"))),
        ("Controller", Some(format!("{name}, {state}: {}", controller.detail))),
        ("Paused", diagnosis.paused.clone()),
    ];
    let fields = fields
        .into_iter()
        .filter_map(|(label, value)| Some([label.into(), sanitize(&value?, MESSAGE_BYTES)]));
    let mut lines = table(&fields.collect::<Vec<_>>());

    lines.extend([String::new(), "Steps".into()]);
    lines.extend(table(&diagnosis.steps.iter().map(|it| step_row(it, now)).collect::<Vec<_>>()));
    lines.push(String::new());
    if let Some(blocker) = &diagnosis.blocker {
        let since = blocker.since.map(|since| format!(", for {}", age(since, now))).unwrap_or_default();
        lines.push(format!("Blocked: {}{since}", blocker.reason));
        lines.extend(sanitize(&blocker.message, MESSAGE_BYTES).lines().map(|line| format!("  > {line}")));
    } else {
        let state = if diagnosis.paused.is_some() { "blocked only by the pause" } else { "not blocked" };
        lines.push(format!("The Machine is {state}."));
    }
    if !diagnosis.suggestions.is_empty() {
        lines.extend([String::new(), "Suggested commands, safest first".into()]);
    }
    for suggestion in &diagnosis.suggestions {
        lines.extend([
            format!("  # {}", sanitize(&suggestion.purpose, MESSAGE_BYTES)),
            format!("  {}", suggestion.command),
        ]);
    }
    join_lines(lines, &diagnosis.notes)
}

fn step_row(step: &StepRow, now: Time) -> [String; 3] {
    let times = match (step.began, step.ended) {
        (Some(began), Some(ended)) => format!("{ended}, took {}", age(began, ended)),
        (None, Some(ended)) => format!("{ended}, {} ago", age(ended, now)),
        (Some(began), None) => format!("began {began}, {} ago", age(began, now)),
        (None, None) => String::new(),
    };
    [format!("  {}", step.name.replace('_', " ")), step.state.replace('_', " "), times]
}

fn age(then: Time, now: Time) -> String {
    match now.since(then).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: [usize; N] = std::array::from_fn(|column: usize| width(column).unwrap_or(0).min(256));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ")
    };
    rows.iter().map(line).collect()
}

/// Joins the lines and the notes, and replaces characters that are unsafe to print. All text output must go
/// through this function.
fn join_lines(lines: Vec<String>, notes: &[String]) -> String {
    let notes = notes.iter().map(|note| format!("Note: {}", sanitize(note, MESSAGE_BYTES)));
    lines.into_iter().chain(notes).map(|line| one_line(&line).trim_end().to_owned() + "\n").collect()
}
