use super::{clear_up, program};
use crate::world::*;

#[tokio::test]
#[ignore = "needs clusterctl: run hack/interop"]
async fn describe_prints_the_tree() {
    let world = World::new().await;
    let machines = world.running_group(DEPLOYMENT, 2, json!({})).await;
    let set = world.list(SET).await.remove(0);
    let mut command = program(&world, "INTEROP_CLUSTERCTL");
    // It would otherwise ask the internet for its latest release.
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    command.args([
        "describe",
        "cluster",
        "main",
        "-n",
        &world.namespace,
        "--show-machinesets",
        "--grouping=false",
        "--echo",
    ]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    println!("\n{tree}");

    let depth = |node: String| {
        let place =
            tree.lines().find_map(|line| line.split_once(&node).map(|(indent, _)| indent.chars().count()));
        place.unwrap_or_else(|| panic!("{node} is missing"))
    };
    for machine in names(&machines) {
        let (set, instance) = (
            format!("MachineSet/{}", set.name()),
            "MachineInfrastructure - LocalMachine/".to_owned() + &machine,
        );
        let branch = [
            "Cluster/main".into(),
            "MachineDeployment/g".into(),
            set,
            format!("─Machine/{machine}"),
            instance,
        ];
        assert!(branch.map(depth).is_sorted_by(|parent, child| parent < child));
    }
    assert!(tree.lines().any(|line| line.contains("MachineDeployment/g") && line.contains("2/2")));
    clear_up(&world).await;
}
