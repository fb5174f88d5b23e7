//! Makes a clusterctl template readable as YAML. `${NAME:=default}` becomes its default. `${NAME}` becomes
//! `$NAME`, because braces are syntax in YAML. The environment is not read.

/// Which placeholders were found so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Placeholders {
    pub any: bool,
    pub without_default: bool,
}

/// What an open brace belongs to.
#[derive(PartialEq)]
enum Brace {
    /// A placeholder whose default is copied.
    Default,
    /// The text of a default.
    Literal,
    /// A placeholder without a default. What follows its name, as in `${NAME/./-}`, is dropped.
    Dropped,
}

impl Placeholders {
    pub(super) fn fill(&mut self, line: &str) -> String {
        if !line.contains("${") {
            return line.into();
        }
        let (mut filled, mut open, mut rest, mut found) = (String::new(), Vec::new(), line, *self);
        while let Some(character) = rest.chars().next() {
            let is_dropped = open.last() == Some(&Brace::Dropped);
            // clusterctl reads `$$` as an escaped `$`.
            if let Some((name, after)) = variable(rest).filter(|_| !is_dropped && !filled.ends_with('$')) {
                let default = [":=", ":-", "="].iter().find_map(|operator| after.strip_prefix(operator));
                // Alone on a line, it stands for whole lines of YAML.
                let is_alone = filled.trim().is_empty() && after.trim() == "}";
                if default.is_none() && !is_alone {
                    filled.extend(["$", name]);
                }
                open.push(if default.is_some() { Brace::Default } else { Brace::Dropped });
                found = Self { any: true, without_default: found.without_default || default.is_none() };
                rest = default.unwrap_or(after);
                continue;
            }
            let is_copied = match character {
                '{' if !open.is_empty() => {
                    open.push(if is_dropped { Brace::Dropped } else { Brace::Literal });
                    !is_dropped
                }
                '}' => open.pop().is_none_or(|brace| brace == Brace::Literal),
                _ => !is_dropped,
            };
            filled.extend(is_copied.then_some(character));
            rest = rest.split_at(character.len_utf8()).1;
        }
        if !open.is_empty() {
            return line.into();
        }
        *self = found;
        filled
    }
}

/// The name of the placeholder that `text` starts with, and the text after the name.
fn variable(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix("${")?.trim_start();
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
    (length > 0).then(|| text.split_at(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_used_and_other_placeholders_lose_their_braces() {
        let cases = [
            ("a: {b: ${NAME}-${ OTHER }}", "a: {b: $NAME-$OTHER}"),
            (r#"a: ${CIDR:=["10.0.0.0/8"]}"#, r#"a: ["10.0.0.0/8"]"#),
            ("a: ${A:-${B=é}} ${C:={}}", "a: é {}"),
            ("a: ${VERSION/+/${B}}!", "a: $VERSION!"),
            ("  ${LINES}", "  "),
            ("a: $${ESCAPED} ${} ${OPEN", "a: $${ESCAPED} ${} ${OPEN"),
            ("a: ${OPEN:=x", "a: ${OPEN:=x"),
        ];
        for (line, expected) in cases {
            assert_eq!(Placeholders::default().fill(line), expected);
        }
    }
}
