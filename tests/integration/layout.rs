//! The rules of docs/architecture.md about which code may use which, where no crate boundary enforces them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

fn source_dir(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(name).join("src")
}

/// The code of the module at `path`, with its submodules and without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path.with_extension("rs")).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The names that follow `prefix` in any path, whether or not they are grouped in braces.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let first_word =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = BTreeSet::<String>::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(first_word(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => drop(names.insert(first_word(&rest[index + 1..]))),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

/// The modules that a file declares, in order.
fn modules(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.to_owned())).collect()
}

#[test]
fn a_module_of_the_controller_uses_only_those_declared_after_it() {
    let dir = source_dir("controller");
    let order = modules(&dir.join("lib.rs"));
    assert!(names_after("crate::", &code(&dir.join(&order[0]))).contains(&order[1]));
    for (position, module) in order.iter().enumerate() {
        let mut used = names_after("crate::", &code(&dir.join(module)));
        used.retain(|name| !order[position..].contains(name));
        assert!(used.is_empty(), "{module} uses {used:?}");
    }
}

#[test]
fn no_reconciler_uses_another() {
    let dir = source_dir("controller").join("controllers");
    let reconcilers = modules(&dir.join("mod.rs"));
    assert!(reconcilers.len() > 1);
    for reconciler in &reconcilers {
        let path = dir.join(reconciler);
        let mut used = names_after("controllers::", &code(&path));
        // In a reconciler's first file, `super` is `controllers` too.
        let in_super = names_after("super::", &code(&if path.is_dir() { path.join("mod") } else { path }));
        used.extend(in_super.into_iter().filter(|name| reconcilers.contains(name)));
        used.retain(|name| name != reconciler && name != "setup");
        assert!(used.is_empty(), "{reconciler} uses {used:?}");
    }
}

#[test]
fn the_runtime_knows_no_cluster_api_type() {
    assert_eq!(
        Vec::from_iter(names_after("machinist_api::", &code(&source_dir("runtime")))),
        ["Name", "Time"]
    );
}
