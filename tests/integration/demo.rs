//! The demo cleans up after itself.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, test_kill_process, test_kill_process_group};

use crate::env::*;

/// Interrupts the demo once it has printed `cue`, and returns its exit code and what it printed.
/// Only the demo itself gets the signal, so it must end the rest.
fn interrupt_at(cue: &str) -> (Option<i32>, String) {
    let scratch = tempfile::tempdir_in(sandbox_dir()).unwrap();
    let mut command = Command::new(tools().machinist().with_file_name("sandbox"));
    let command = command.args(["demo", "--keep"]).env("TMPDIR", scratch.path()).stdout(Stdio::piped());
    let mut demo = command.process_group(0).spawn().unwrap();
    let (mut output, mut printed) = (BufReader::new(demo.stdout.take().unwrap()), String::new());
    while !printed.contains(cue) && output.read_line(&mut printed).unwrap() > 0 {}

    let dirs = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let instances: Vec<_> = dirs(scratch.path().to_owned())
        .flat_map(|sandbox| dirs(sandbox.join("instances")))
        .filter_map(|instance| Pid::from_raw(fs::read_to_string(instance.join("pid")).ok()?.parse().ok()?))
        .collect();
    kill_process(Pid::from_child(&demo), Signal::INT).unwrap();
    let code = demo.wait().unwrap().code();

    assert!(!instances.is_empty(), "{printed}");
    assert!(instances.into_iter().all(|pid| test_kill_process(pid).is_err()), "an instance was left");
    assert!(test_kill_process_group(Pid::from_child(&demo)).is_err(), "a process was left");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0, "files were left");
    (code, printed)
}

#[test]
fn interrupted_half_way_it_fails_and_leaves_nothing() {
    assert_eq!(interrupt_at("Deleting Machine").0, Some(130));
}

#[test]
fn kept_running_it_ends_on_ctrl_c_and_leaves_nothing() {
    let (code, printed) = interrupt_at("kubectl describe");
    assert_eq!(code, Some(0));
    assert!(printed.contains("Instance gone to Node gone: ") && printed.contains(" evicted"), "{printed}");
}
