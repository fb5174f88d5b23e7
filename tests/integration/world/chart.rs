//! The real Helm, on our chart.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Object, Value, items, sandbox_dir};

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

pub fn chart() -> PathBuf {
    project_file("charts/machinist")
}

/// The content of `values-NAME.yaml`.
pub fn ready_made(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(chart().join(format!("values-{name}.yaml"))).unwrap()).unwrap()
}

/// It knows of no cluster.
pub fn helm() -> Command {
    let mut command =
        Command::new(env::var_os("HELM").expect("HELM is not set: run the tests with hack/test"));
    command.env_clear().env("HOME", sandbox_dir()).env("KUBECONFIG", "/dev/null");
    command
}

/// What it prints, or what it complains of.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn assert_fails(command: &mut Command, words: &str) {
    let complaint = outcome(command).unwrap_err();
    assert!(complaint.contains(words), "expected {words:?} in {complaint}");
}

/// The objects of the release `name`.
pub fn render(namespace: &str, name: &str, values: &Value) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new_in(sandbox_dir()).unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let yaml =
        outcome(helm().args(["template", "-n", namespace, name]).arg(chart()).arg("-f").arg(file.path()))?;
    Ok(serde_saphyr::from_multiple(&yaml).unwrap())
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

/// The controller's arguments. It fails unless they are those, so that one can be shown to be absent.
pub fn arguments(objects: &[Value]) -> Vec<String> {
    let container = &of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0];
    let args: Vec<_> = items(&container["args"]).iter().map(|arg| arg.text().to_owned()).collect();
    assert!(args[0] == "run" && args.iter().any(|arg| arg.starts_with("--controllers=")), "{container}");
    args
}
