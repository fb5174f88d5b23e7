//! Views as text and as JSON. Whatever came from the cluster stays inside its own line or string.

use machinist_api::Time;
use machinist_runtime::text::{MESSAGE_BYTES, is_unsafe_to_print, one_line, sanitize};
use serde::Serialize;

use super::{
    diagnosis::Diagnosis,
    runner::Maker,
    steps::StepRow,
    tree::{Entry, Tree},
};

const DETAIL_BYTES: usize = 160;

pub(super) fn tree(tree: &Tree, now: Time) -> String {
    let mut rows = vec![["NAME", "STATE", "AGE", "DETAIL"].map(String::from)];
    for cluster in &tree.clusters {
        branch(cluster, ("", ""), now, &mut rows);
    }
    let body = if tree.clusters.is_empty() {
        vec!["No Clusters or Machines were found.".into()]
    } else {
        table(&rows)
    };
    page(body, &tree.notes)
}

/// The first lead is for the entry's own line, and the second for those below it.
fn branch(entry: &Entry, (lead, below): (&str, &str), now: Time, rows: &mut Vec<[String; 4]>) {
    let scope = if lead.is_empty() || entry.kind == "NodeTombstone" {
        format!("{}/", entry.namespace)
    } else {
        String::new()
    };
    rows.push([
        format!("{lead}{} {scope}{}", entry.kind, entry.name),
        format!("{}{}", if entry.troubled { "! " } else { "" }, entry.state),
        entry.created.map(|created| age(created, now)).unwrap_or_default(),
        sanitize(&entry.detail, DETAIL_BYTES),
    ]);
    for (index, child) in entry.children.iter().enumerate() {
        let (fork, rail) =
            if index + 1 == entry.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        branch(child, (&format!("{below}{fork}"), &format!("{below}{rail}")), now, rows);
    }
}

pub(super) fn diagnosis(diagnosis: &Diagnosis, now: Time) -> String {
    let Diagnosis { controller, infrastructure, provider_id, .. } = diagnosis;
    let maker = match controller.name {
        Maker::Machinist => "machinist",
        Maker::Upstream => "Cluster API's manager",
        Maker::Unknown => "an unknown controller",
    };
    let life = controller.alive.map_or("perhaps alive", |alive| if alive { "alive" } else { "NOT RUNNING" });
    let id = provider_id.as_ref().map(|id| format!(", {id}")).unwrap_or_default();
    let facts = [
        ("Machine", Some(diagnosis.machine.to_string())),
        ("Cluster", Some(diagnosis.cluster.clone())),
        ("Node", diagnosis.node.clone()),
        ("Instance", Some(format!("{infrastructure}{id}"))),
        ("Run by", Some(format!("{maker}, {life}: {}", controller.detail))),
        ("Paused", diagnosis.paused.clone()),
    ];
    let facts =
        facts.into_iter().filter_map(|(label, fact)| Some([label.into(), sanitize(&fact?, MESSAGE_BYTES)]));
    let mut lines = table(&facts.collect::<Vec<_>>());

    lines.extend([String::new(), "Steps".into()]);
    lines.extend(table(&diagnosis.steps.iter().map(|it| step(it, now)).collect::<Vec<_>>()));
    lines.push(String::new());
    if let Some(hold) = &diagnosis.hold {
        let since = hold.since.map(|since| format!(", for {}", age(since, now))).unwrap_or_default();
        lines.push(format!("Held by {}{since}", hold.reason));
        lines.extend(sanitize(&hold.message, MESSAGE_BYTES).lines().map(|line| format!("  > {line}")));
    } else {
        lines.push(
            if diagnosis.paused.is_some() { "Only the pause holds it." } else { "Nothing holds it." }.into(),
        );
    }
    if !diagnosis.remedies.is_empty() {
        lines.extend([String::new(), "What would release it, mildest first".into()]);
    }
    for remedy in &diagnosis.remedies {
        lines.extend([
            format!("  # {}", sanitize(&remedy.purpose, MESSAGE_BYTES)),
            format!("  {}", remedy.command),
        ]);
    }
    page(lines, &diagnosis.notes)
}

fn step(step: &StepRow, now: Time) -> [String; 3] {
    let times = match (step.began, step.ended) {
        (Some(began), Some(ended)) => format!("{ended}, after {}", age(began, ended)),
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

/// Every line of text goes through here.
fn page(lines: Vec<String>, notes: &[String]) -> String {
    let notes = notes.iter().map(|note| format!("Note: {}", sanitize(note, MESSAGE_BYTES)));
    lines.into_iter().chain(notes).map(|line| one_line(&line).trim_end().to_owned() + "\n").collect()
}

/// JSON escapes only the lowest control characters by itself.
pub(super) fn json(view: &impl Serialize) -> String {
    let (text, mut escaped) = (serde_json::to_string_pretty(view).unwrap_or_default(), String::new());
    for character in text.chars().chain(['\n']) {
        if character != '\n' && is_unsafe_to_print(character) {
            escaped.extend(format!("\\u{:04x}", u32::from(character)).chars());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
