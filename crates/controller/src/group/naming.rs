//! Names for Machines and MachineSets, and label values for those names.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use kube::ResourceExt;

use super::Group;

/// A name also serves as a label value and as a host name.
const MAX_LENGTH: usize = 63;
const SUFFIX_LENGTH: usize = 5;
/// The same characters that Kubernetes uses for generated names. Without vowels, no suffix spells a word.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
const DEFAULT_PATTERN: &str = "{{ .machineSet.name }}-{{ .random }}";

/// A new random name for one of the group's Machines.
pub(crate) fn machine_name(group: &impl Group) -> Result<String, String> {
    name_with(group, &suffix(fastrand::u32(..)))
}

/// Whether [`machine_name`] could return `name` with the group's current naming template.
pub(crate) fn matches_pattern(group: &impl Group, name: &str) -> bool {
    // The two sample names differ exactly at the positions where the pattern is random.
    let [Ok(one), Ok(other)] = ["0", "1"].map(|digit| name_with(group, &digit.repeat(SUFFIX_LENGTH))) else {
        return false;
    };
    name.len() == one.len()
        && name
            .bytes()
            .zip(one.bytes().zip(other.bytes()))
            .all(|(it, (one, other))| it == one || one != other)
}

fn name_with(group: &impl Group, random: &str) -> Result<String, String> {
    let pattern = group.spec().machine_naming.template.as_deref().unwrap_or(DEFAULT_PATTERN);
    expand(pattern, &group.spec().cluster_name, &group.name_any(), random)
        .map_err(|why| format!("spec.machineNaming.template {why}"))
}

fn expand(pattern: &str, cluster: &str, set: &str, random: &str) -> Result<String, String> {
    let mut pieces = pattern.split("{{");
    let (mut name, mut is_random) = (pieces.next().unwrap_or_default().to_owned(), false);
    for piece in pieces {
        let (variable, text) = piece.split_once("}}").ok_or("has a {{ that is not closed")?;
        let expression = variable.trim_matches(['-', ' ']);
        is_random |= expression == ".random";
        let (variable, range) = substring(expression).unwrap_or((expression, 0..usize::MAX));
        let value = match variable {
            ".cluster.name" => cluster,
            ".machineSet.name" => set,
            ".random" => random,
            _ => {
                return Err(format!(
                    "may use only .cluster.name, .machineSet.name and .random, shortened with printf or slice, \
                     not {expression:?}"
                ));
            }
        };
        name.extend(value.chars().take(range.end).skip(range.start));
        name += text;
    }
    if !is_random {
        return Err("must contain {{ .random }}".into());
    }
    if name.len() > MAX_LENGTH {
        name = name.chars().take(MAX_LENGTH - SUFFIX_LENGTH).chain(random.chars()).collect();
    }
    let is_part = |part: &str| is_word(part, |c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if name.split('.').all(is_part) {
        Ok(name)
    } else {
        Err("must produce a name that has only lower-case letters, digits, '-' and '.'".into())
    }
}

/// Parses the two ways in which a Go template can shorten a variable. Returns the variable, and the part to keep.
fn substring(expression: &str) -> Option<(&str, Range<usize>)> {
    match *expression.split_whitespace().collect::<Vec<_>>() {
        ["printf", format, variable] | [variable, "|", "printf", format] => {
            Some((variable, 0..format.strip_prefix("\"%.")?.strip_suffix("s\"")?.parse().ok()?))
        }
        ["slice", variable, start] => Some((variable, start.parse().ok()?..usize::MAX)),
        ["slice", variable, start, end] => Some((variable, start.parse().ok()?..end.parse().ok()?)),
        _ => None,
    }
}

/// Returns a name for a MachineSet, and the suffix of that name. The same `seed` gives the same name, so a
/// repeated create cannot make a second MachineSet.
pub(crate) fn set_name(deployment: &str, seed: &str) -> (String, String) {
    let stem: String = deployment.chars().take(MAX_LENGTH - SUFFIX_LENGTH - 1).collect();
    let suffix = suffix(hash(seed));
    (format!("{}-{suffix}", stem.trim_end_matches('.')), suffix)
}

/// The name itself or, if it is too long for a label value, the same hash that Cluster API's tools look for.
pub(crate) fn label_value(name: &str) -> String {
    if name.len() <= MAX_LENGTH {
        name.into()
    } else {
        format!("hash_{}_z", URL_SAFE_NO_PAD.encode(hash(name).to_be_bytes()))
    }
}

/// 32-bit FNV-1a, as in Cluster API. The results are stored in objects, so this function must not change.
pub(crate) fn hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn suffix(number: u32) -> String {
    let digits = std::iter::successors(Some(number as usize), |rest| Some(rest / ALPHABET.len()));
    digits.take(SUFFIX_LENGTH).filter_map(|digit| ALPHABET.chars().nth(digit % ALPHABET.len())).collect()
}

fn is_word(text: &str, is_allowed: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && !text.starts_with('-') && !text.ends_with('-') && text.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_gives_a_valid_name_or_an_error() {
        let long = "s".repeat(70);
        for (pattern, set, expected) in [
            (DEFAULT_PATTERN, "s", Ok("s-bcdfg".into())),
            ("{{.cluster.name}}.{{- .random -}}-x", "s", Ok("c.bcdfg-x".into())),
            ("{{ .random }}-{{ .machineSet.name }}", &long, Ok(format!("bcdfg-{}bcdfg", "s".repeat(52)))),
            (r#"{{ printf "%.3s" .machineSet.name }}-{{ .random }}"#, "pool", Ok("poo-bcdfg".into())),
            (r#"{{ .machineSet.name | printf "%.9s" }}-{{ .random }}"#, "pool", Ok("pool-bcdfg".into())),
            ("{{ slice .machineSet.name 1 3 }}-{{ .random }}", "pool", Ok("oo-bcdfg".into())),
            ("{{ .machineSet.name }}", "s", Err("must contain")),
            ("{{ .random | upper }}", "s", Err("may use only")),
            ("{{ .random", "s", Err("not closed")),
            ("../{{ .random }}", "s", Err("lower-case")),
            ("é{{ .random }}{{ .machineSet.name }}", &long, Err("lower-case")),
        ] {
            match (expand(pattern, "c", set, "bcdfg"), expected) {
                (Err(why), Err(words)) => assert!(why.contains(words), "{pattern}: {why}"),
                (name, expected) => assert_eq!(name.ok(), expected.ok(), "{pattern}"),
            }
        }
    }

    #[test]
    fn long_names_give_valid_label_values() {
        assert_eq!(hash("foobar"), 0xbf9c_f968, "the published test vector");
        assert_eq!(label_value("short"), "short");
        assert_eq!(label_value(&"x".repeat(64)).len(), "hash_123456_z".len());
        assert_eq!(set_name(&"d".repeat(63), "seed").0.len(), 63);
    }
}
