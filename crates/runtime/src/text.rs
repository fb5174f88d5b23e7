//! Words for statuses and Events.

const ITEMS_SHOWN: usize = 5;
/// The most that goes into a condition or a field of the log.
pub const MESSAGE_BYTES: usize = 2048;

/// Makes others' text safe to store and to print: at most `bytes` long, with no control character but newline.
pub fn sanitize(text: &str, bytes: usize) -> String {
    const ELLIPSIS: char = '…';
    let mut fitted = String::new();
    for character in text.chars().map(|c| if is_unsafe_to_print(c) && c != '\n' { ' ' } else { c }) {
        if fitted.len() + character.len_utf8() + ELLIPSIS.len_utf8() > bytes {
            fitted.push(ELLIPSIS);
            break;
        }
        fitted.push(character);
    }
    fitted
}

/// The same for a place where a newline could pass for a line of our own, at any length.
pub fn one_line(text: &str) -> String {
    text.replace(is_unsafe_to_print, " ")
}

/// Whether it could move a terminal's cursor, or reorder the text around it.
pub fn is_unsafe_to_print(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The first few of `items`, in a fixed order, so that a message does not change with every one of many.
pub fn join_first_few(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items.dedup();
    if items.len() > ITEMS_SHOWN {
        items.truncate(ITEMS_SHOWN);
        items.push("and more".into());
    }
    items.join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_and_cannot_steer_a_terminal() {
        assert_eq!(sanitize("ééééé", 8), "éé…");
        assert_eq!(sanitize("a\x1b[2J\nb", 100), "a [2J\nb");
        assert_eq!(one_line("a\u{9b}b\u{202e}c\r\nd"), "a b c  d");
    }

    #[test]
    fn a_long_list_is_cut_and_says_so() {
        assert_eq!(join_first_few("fedcbaa".chars().map(String::from), ", "), "a, b, c, d, e, and more");
    }
}
