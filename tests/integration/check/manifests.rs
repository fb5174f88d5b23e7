//! `machinist check -f`, with no cluster.

use std::{fs, os::unix::fs::symlink, path::Path};

use super::*;

fn check(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(tools().machinist());
    command.env_clear().current_dir(dir).arg("check").args(args);
    command
}

fn manifest(version: &str, name: &str) -> String {
    format!("apiVersion: cluster.x-k8s.io/{version}\nkind: Cluster\nmetadata:\n  name: {name}\n")
}

#[test]
fn checks_every_manifest_in_a_folder_once_and_names_what_it_cannot_read() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    fs::create_dir_all(dir.join("all/my team")).unwrap();
    symlink("..", dir.join("all/my team/loop")).unwrap();
    let old = manifest("v1beta1", r#""a\e[2J\nb""#);
    fs::write(dir.join("all/my team/old.YML"), format!("a: [\n---\n{old}")).unwrap();
    fs::write(dir.join("all/new.yaml"), manifest("v1beta2", "new")).unwrap();
    fs::write(dir.join("all/values.yaml"), "replicas: 3").unwrap();
    fs::write(dir.join("all/notes.txt"), &old).unwrap();

    let (code, text) = outcome(&mut check(dir, &["-f", "all", "-f", "all/new.yaml"]));
    assert_eq!(code, 1, "{text}");
    for expected in [
        "\n  - all/my team/old.YML:3: Cluster a [2J b\n",
        "\n    clusterctl convert 'all/my team/old.YML' --output 'all/my team/old.v1beta2.yaml'\n",
        "NOT READ\n  - all/my team/old.YML:",
        "Blocked. Objects read: 2. Blocks: 1. Changes: 0. Not read: 1.",
    ] {
        assert!(text.contains(expected), "expected {expected:?} in {text}");
    }

    let (code, found) =
        report(check(dir, &["-f", "-"]).stdin(fs::File::open(dir.join("all/notes.txt")).unwrap()));
    assert_eq!((code, &*ids(&found)), (1, "v1beta1-manifest"));
}

#[test]
fn passes_only_if_it_has_read_everything_and_found_an_object() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    fs::create_dir(dir.join("empty")).unwrap();
    fs::write(dir.join("good"), manifest("v1beta2", "a")).unwrap();
    fs::write(dir.join("values"), "replicas: 3").unwrap();
    let cases: [(&[&str], _, _); 6] = [
        (&["-f", "good", "values"], 0, "Nothing blocks"),
        (&["-f", "values"], 2, "no Kubernetes object"),
        (&["-f", "good", "-f", "absent"], 2, "absent: No such file"),
        (&["-f", "good", "-f", "empty"], 2, "empty: it has no .yaml"),
        (&["-f", "good", "-f", "-"], 2, "standard input: it has no Kubernetes object"),
        (&["-f", "good", "--context", "a"], 2, "cannot be used with"),
    ];
    for (args, expected, words) in cases {
        let (code, text) = outcome(&mut check(dir, args));
        assert!(code == expected && text.contains(words), "{args:?}: {code} {text}");
    }
}
