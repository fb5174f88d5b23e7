//! JSON output that is safe to print in a terminal.

use machinist_runtime::text::is_unsafe_to_print;
use serde::Serialize;

/// `serde_json` escapes control characters only up to U+001F, so this function escapes the other characters
/// that are unsafe to print.
pub(crate) fn json(view: &impl Serialize) -> String {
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
