//! Runs the real Helm on machinist's chart.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Object, Value, items, sandbox_dir};

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The blocks of shell commands in one section of a page in `docs`.
pub fn documented_commands(page: &str, heading: &str) -> Vec<String> {
    let page = fs::read_to_string(project_file("docs").join(page)).unwrap();
    let section = page.split_once(&format!("# {heading}\n")).unwrap().1.split("\n##").next().unwrap();
    section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

pub fn chart() -> PathBuf {
    project_file("charts/machinist")
}

/// The content of `values-NAME.yaml`.
pub fn preset_values(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(chart().join(format!("values-{name}.yaml"))).unwrap()).unwrap()
}

/// A `helm` command that has no access to any cluster.
pub fn helm() -> Command {
    let mut command =
        Command::new(env::var_os("HELM").expect("HELM is not set: run the tests with hack/test"));
    command.env_clear().env("HOME", sandbox_dir()).env("KUBECONFIG", "/dev/null");
    command
}

/// Runs a command. Returns its standard output if it succeeds, and its standard error if it fails.
pub fn run_command(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn assert_fails(command: &mut Command, words: &str) {
    let stderr = run_command(command).unwrap_err();
    assert!(stderr.contains(words), "expected {words:?} in {stderr}");
}

/// The objects of the release `name`.
pub fn render(namespace: &str, name: &str, values: &Value) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new_in(sandbox_dir()).unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let yaml = run_command(
        helm().args(["template", "-n", namespace, name]).arg(chart()).arg("-f").arg(file.path()),
    )?;
    Ok(serde_saphyr::from_multiple(&yaml).unwrap())
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

/// The controller's arguments. This panics unless they look like a real argument list, so that a test can
/// rely on the absence of an argument.
pub fn arguments(objects: &[Value]) -> Vec<String> {
    let container = &of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0];
    let args: Vec<_> = items(&container["args"]).iter().map(|arg| arg.text().to_owned()).collect();
    assert!(args[0] == "run" && args.iter().any(|arg| arg.starts_with("--controllers=")), "{container}");
    args
}

/// Unpacks the provider repository of a release in `dir`, and returns its version.
pub fn clusterctl_repository(dir: &std::path::Path) -> String {
    let mut package = Command::new(project_file("hack/package"));
    let archive = run_command(package.arg("clusterctl").arg(dir).arg("registry.example/machinist")).unwrap();
    run_command(Command::new("tar").args(["-x", "-f", &archive]).current_dir(dir)).unwrap();
    let mut versions = fs::read_dir(dir.join("cluster-api")).unwrap();
    versions.next().unwrap().unwrap().file_name().into_string().unwrap()
}
