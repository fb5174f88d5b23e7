//! `machinist check`.

mod cluster;
mod manifests;

use std::process::Command;

use crate::env::*;

/// Returns the exit code, and standard output followed by standard error.
fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Returns the exit code and the report in JSON.
fn report(command: &mut Command) -> (i32, Value) {
    let (code, text) = outcome(command.args(["-o", "json"]));
    (code, text.parse().unwrap_or_else(|_| panic!("not JSON: {text}")))
}

/// The IDs of the findings, joined by spaces.
fn ids(report: &Value) -> String {
    items(&report["findings"]).iter().map(|it| it["id"].text()).collect::<Vec<_>>().join(" ")
}
