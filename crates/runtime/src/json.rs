//! Inspects JSON text without decoding it, for documents that are too large or too deep to decode.

/// serde decodes 128 levels of nesting, and the API server stores 10,000. This leaves room to wrap a value.
pub const MAX_DEPTH: usize = 100;

/// The brackets and commas that are not in a string, each with its position.
fn punctuation(json: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    json.iter().copied().enumerate().filter(move |(_, byte)| {
        if byte == &b'"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = byte == &b'\\' && !is_escaped;
        !is_in_string && b"{}[],".contains(byte)
    })
}

/// About how many values the document has. An empty object or array counts twice.
pub(crate) fn count_values(json: &[u8]) -> usize {
    punctuation(json).filter(|(_, byte)| b"{[,".contains(byte)).count()
}

/// Replaces each object and array that is nested more than `max_depth` deep with `null`. Returns `None` if there is none.
pub fn truncate_depth(json: &str, max_depth: usize) -> Option<String> {
    let (mut depth, mut copied_until, mut truncated) = (0_usize, 0, String::new());
    for (position, byte) in punctuation(json.as_bytes()) {
        match byte {
            b'{' | b'[' => {
                depth += 1;
                if depth == max_depth + 1 {
                    truncated.extend([json.get(copied_until..position)?, "null"]);
                }
            }
            b'}' | b']' => {
                if depth == max_depth + 1 {
                    copied_until = position + 1;
                }
                depth = depth.checked_sub(1)?;
            }
            _ => {}
        }
    }
    json.get(copied_until..).filter(|_| copied_until > 0).map(|rest| truncated + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_in_a_string_does_not_count() {
        assert_eq!(count_values(br#"{"a":"[,\",{\\","b":[1,2]}"#), 4);
    }

    #[test]
    fn only_values_that_are_too_deep_are_replaced() {
        let json = r#"{"a":{"b":[[1]],"c":"[[["},"d":[{"e":{}},2]}"#;
        assert_eq!(truncate_depth(json, 2).unwrap(), r#"{"a":{"b":null,"c":"[[["},"d":[null,2]}"#);
        assert_eq!(truncate_depth(json, 4), None);
    }
}
