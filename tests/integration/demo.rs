//! The demo cleans up after itself.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, test_kill_process, test_kill_process_group};

use crate::env::*;

/// Sends SIGINT to the demo after it has printed `text`, and returns its exit code and output. Only the demo
/// process gets the signal, so the demo must stop the processes that it started.
fn interrupt_at(text: &str) -> (Option<i32>, String) {
    let temp_dir = tempfile::tempdir_in(sandbox_dir()).unwrap();
    let mut command = Command::new(tools().machinist().with_file_name("sandbox"));
    let command = command.args(["demo", "--keep"]).env("TMPDIR", temp_dir.path()).stdout(Stdio::piped());
    let mut demo = command.process_group(0).spawn().unwrap();
    let (mut output, mut printed) = (BufReader::new(demo.stdout.take().unwrap()), String::new());
    while !printed.contains(text) && output.read_line(&mut printed).unwrap() > 0 {}

    let dirs = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let instances: Vec<_> = dirs(temp_dir.path().to_owned())
        .flat_map(|sandbox| dirs(sandbox.join("instances")))
        .filter_map(|instance| Pid::from_raw(fs::read_to_string(instance.join("pid")).ok()?.parse().ok()?))
        .collect();
    kill_process(Pid::from_child(&demo), Signal::INT).unwrap();
    let code = demo.wait().unwrap().code();

    assert!(!instances.is_empty(), "{printed}");
    assert!(instances.into_iter().all(|pid| test_kill_process(pid).is_err()), "an instance is still running");
    assert!(test_kill_process_group(Pid::from_child(&demo)).is_err(), "a child process is still running");
    assert_eq!(fs::read_dir(temp_dir.path()).unwrap().count(), 0, "temporary files were not removed");
    (code, printed)
}

#[test]
fn demo_interrupted_in_the_middle_fails_and_cleans_up() {
    assert_eq!(interrupt_at("Deleting Machine").0, Some(130));
}

#[test]
fn demo_with_keep_exits_on_ctrl_c_and_cleans_up() {
    let (code, printed) = interrupt_at("kubectl describe");
    assert_eq!(code, Some(0));
    assert!(printed.contains("Instance gone to Node gone: ") && printed.contains(" evicted"), "{printed}");
    assert!(
        printed.contains("Replacing: Unhealthy") && printed.contains("Replacing: Requested"),
        "{printed}"
    );
}
