//! The verdict, and the report as text.
//!
//! Text from files and clusters is untrusted. It must not control the terminal or look like a suggested command.

use machinist_runtime::text::{MESSAGE_BYTES, one_line, sanitize};
use serde::Serialize;

use super::{
    finding::{Finding, Severity, Subject},
    input::{Input, Unread},
};

/// The text shows this many entries of a list. JSON has all.
const ENTRIES_SHOWN: usize = 20;
const WIDTH: usize = 100;

/// The result of a check.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Everything was read, and nothing blocks.
    Ready,
    /// Something blocks, whether or not everything was read.
    Blocked,
    /// Nothing that was read blocks, but something could not be read.
    Incomplete,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub verdict: Verdict,
    objects_read: usize,
    findings: Vec<Finding>,
    unread: Vec<Unread>,
    notes: Vec<String>,
}

impl Report {
    pub(super) fn new(findings: Vec<Finding>, input: Input) -> Self {
        let verdict = if findings.iter().any(|it| it.rule.severity == Severity::Blocks) {
            Verdict::Blocked
        } else if input.unread.is_empty() {
            Verdict::Ready
        } else {
            Verdict::Incomplete
        };
        Self { verdict, objects_read: input.count, findings, unread: input.unread, notes: input.notes }
    }

    pub(super) fn text(&self) -> String {
        let mut lines: Vec<_> = self.findings.iter().flat_map(finding_lines).collect();
        if !self.unread.is_empty() {
            lines.push("NOT READ".into());
            lines.extend(list(&self.unread, |it| format!("{}: {}", it.what, it.why)));
            lines.push(String::new());
        }
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}")));
        let count = |severity| self.findings.iter().filter(|it| it.rule.severity == severity).count();
        let verdict = match self.verdict {
            Verdict::Ready => "Nothing blocks",
            Verdict::Blocked => "Blocked",
            Verdict::Incomplete => "The check is incomplete",
        };
        lines.push(format!(
            "{verdict}. Objects read: {}. Blocks: {}. Changes: {}. Not read: {}.",
            self.objects_read,
            count(Severity::Blocks),
            count(Severity::Changes),
            self.unread.len()
        ));
        lines.iter().map(|line| one_line(line) + "\n").collect()
    }
}

fn finding_lines(Finding { rule, objects }: &Finding) -> Vec<String> {
    let severity = match rule.severity {
        Severity::Blocks => "BLOCKS",
        Severity::Changes => "CHANGES",
    };
    let mut lines = vec![format!("{severity} {}", rule.id)];
    lines.extend(wrap(rule.effect));
    lines.extend(list(objects, describe));
    lines.extend(wrap(&format!("Fix: {}", rule.fix)));
    for command in objects.iter().take(ENTRIES_SHOWN).filter_map(|it| it.command.as_ref()) {
        let line = format!("    {command}");
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.push(String::new());
    lines
}

fn describe(Subject { kind, namespace, name, file, line, item, detail, .. }: &Subject) -> String {
    let item = item.map(|item| format!(", item {item}")).unwrap_or_default();
    let place = file.as_ref().zip(*line).map(|(file, line)| format!("{file}:{line}{item}: "));
    let slash = if namespace.is_empty() { "" } else { "/" };
    let object = format!("{}{kind} {namespace}{slash}{name}", place.unwrap_or_default());
    let colon = if detail.is_empty() { "" } else { ": " };
    format!("{}{colon}{detail}", object.trim_end())
}

fn list<T>(entries: &[T], text: impl Fn(&T) -> String) -> Vec<String> {
    let shown =
        entries.iter().take(ENTRIES_SHOWN).map(|it| format!("  - {}", sanitize(&text(it), MESSAGE_BYTES)));
    let hidden = entries.len().saturating_sub(ENTRIES_SHOWN);
    shown.chain((hidden > 0).then(|| format!("  - and {hidden} more, which -o json lists"))).collect()
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("  {word}")),
        }
    }
    lines
}
