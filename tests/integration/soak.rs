//! A short run of `hack/soak`, with one fault of each type.

use std::process::Command;

use crate::env::tools;

#[test]
fn short_soak_run_violates_no_invariant() {
    let args = ["--seed=1", "--lifetimes=99", "--at-once=20", "--fault-every=9", "--calm=0", "--minutes=15"];
    let output = Command::new(tools().machinist().with_file_name("soak")).args(args).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    println!("{report}{errors}");
    assert!(output.status.success());

    assert!(report.starts_with("Seed 1: 99 Machines"));
    let faults = [
        "kill -9",
        "handed over",
        "froze",
        "API server restarts",
        "outages",
        "partitions",
        "throttling",
        "slow webhooks",
        "EC2 calls with a fault",
        "not found",
        "provider IDs that changed",
        "broken kubelets",
        "wrong clock",
        "requested replacements",
        "rollouts",
        "foreground deletions",
        "Node names reused",
    ];
    assert_eq!(faults.into_iter().find(|fault| !report.contains(fault)), None);
}
