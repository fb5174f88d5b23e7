//! Words for statuses and Events.

const ITEMS_SHOWN: usize = 5;

/// Makes others' text safe to store and to print: at most `bytes` long, with no control character but newline.
pub(crate) fn fit(text: &str, bytes: usize) -> String {
    const ELLIPSIS: char = '…';
    let mut fitted = String::new();
    for character in text.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }) {
        if fitted.len() + character.len_utf8() + ELLIPSIS.len_utf8() > bytes {
            fitted.push(ELLIPSIS);
            break;
        }
        fitted.push(character);
    }
    fitted
}

/// The first few of `items`, in a fixed order, so that a message does not change with every one of many.
pub(crate) fn some_of(items: impl IntoIterator<Item = String>, separator: &str) -> String {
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
        assert_eq!(fit("ééééé", 8), "éé…");
        assert_eq!(fit("a\x1b[2J\nb", 100), "a [2J\nb");
    }

    #[test]
    fn a_long_list_is_cut_and_says_so() {
        assert_eq!(some_of("fedcbaa".chars().map(String::from), ", "), "a, b, c, d, e, and more");
    }
}
