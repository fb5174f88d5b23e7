//! Splits text into documents and parses each separately, so that a broken document hides no other.

use serde_json::{Deserializer, Value};
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options};

use super::placeholders::Placeholders;

/// Enough for a `kind: List` that fills a file.
const MAX_VALUES: usize = 5_000_000;
/// The schema in a CRD is nested more deeply than the parser's default allows.
const MAX_DEPTH: usize = 100;

#[derive(Default)]
pub(super) struct Document {
    /// The text from the first line that is not empty or a comment.
    text: String,
    /// The number of that line in the file.
    line: usize,
    pub placeholders: Placeholders,
}

/// YAML allows `---` and `...` at the start of a line only as markers, even inside a quoted string.
pub(super) fn split(text: &str) -> Vec<Document> {
    let (mut documents, mut current) = (Vec::new(), Document::default());
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        // Files that were joined with `cat` keep their byte order marks.
        let mut line = line.trim_start_matches('\u{feff}');
        let rest = line.strip_prefix("---").or_else(|| line.strip_prefix("..."));
        if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '#'])) {
            documents.extend(Some(std::mem::take(&mut current)).filter(|it| !it.text.is_empty()));
            line = rest.trim_start();
        }
        let line = if line.starts_with("%YAML") { "" } else { line };
        let is_content = !line.trim().is_empty() && !line.trim_start().starts_with('#');
        if current.text.is_empty() {
            if !is_content {
                continue;
            }
            current.line = index + 1;
        }
        current.text += &if is_content { current.placeholders.fill(line) } else { line.into() };
        current.text.push('\n');
    }
    documents.extend(Some(current).filter(|it| !it.text.is_empty()));
    documents
}

impl Document {
    /// Returns the values with their lines, or the line of the error and its cause.
    pub(super) fn parse(&self) -> Result<Vec<(usize, Value)>, (usize, String)> {
        if let Some(values) = self.json_values() {
            return Ok(values);
        }
        match serde_saphyr::from_str_with_options(&self.text, yaml_options()) {
            Ok(value) => Ok(vec![(self.line, value)]),
            Err(error) => Err(self.describe(&error)),
        }
    }

    /// kubectl accepts JSON objects with nothing between them, as `jq` prints them. That is not YAML.
    fn json_values(&self) -> Option<Vec<(usize, Value)>> {
        let mut stream = Deserializer::from_str(&self.text).into_iter();
        let (mut values, mut line, mut start) = (Vec::new(), self.line, 0);
        while let Some(value) = stream.next() {
            let value = value.ok()?;
            let text = self.text.get(start..stream.byte_offset())?;
            line += text.matches('\n').count();
            values.push((line - text.trim_start().matches('\n').count(), value));
            start = stream.byte_offset();
        }
        Some(values)
    }

    /// The parser's own message can quote a Secret, so only its position is used.
    fn describe(&self, error: &Error) -> (usize, String) {
        let (line, column) = error.location().map_or((1, 1), |it| (it.line(), it.column()));
        let why = if matches!(error, Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. }) {
            "it has too many values or aliases, or is nested too deeply".into()
        } else {
            let hint =
                if self.text.contains("{{") { "; if it is a Helm template, render it first" } else { "" };
            format!("it is not valid YAML or JSON, at column {column}{hint}")
        };
        (self.line + usize::try_from(line).unwrap_or(1).saturating_sub(1), why)
    }
}

fn yaml_options() -> Options {
    let mut options = Options::default();
    // As in kubectl.
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    (options.with_snippet, options.emit_comments) = (false, false);
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events, budget.max_depth) = (MAX_VALUES, 2 * MAX_VALUES, MAX_DEPTH);
        budget.enforce_alias_anchor_ratio = false;
    }
    options
}
