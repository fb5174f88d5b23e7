//! Labels, annotations and taints that several kinds share.

/// How the keys that are machinist's own begin.
pub const OWN_PREFIX: &str = "machinist.cluster.x-k8s.io/";
/// Label, and annotation on Nodes: the Cluster that an object belongs to.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// Label, any value: the Machine is part of the control plane.
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
/// Labels that say a group will adopt the Machine, so that its Cluster need not.
pub const GROUP_NAMES: [&str; 3] =
    [group::SET_NAME, "cluster.x-k8s.io/pool-name", "cluster.x-k8s.io/control-plane-name"];
/// Annotation, any value: leave the object alone.
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// Annotation: the object is being deleted only because it has moved to another management cluster.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// Annotation on a Cluster or a MachineDeployment, any value but `false`: deleting it destroys nothing.
pub const PROTECT: &str = "machinist.cluster.x-k8s.io/protect";
/// Label that the controller sets: the UID of the Machine or Cluster that has adopted a provider's object. An admission
/// policy then refuses to let the garbage collector or the namespace controller delete the object.
pub const KEPT_FOR: &str = "machinist.cluster.x-k8s.io/kept-for";
/// The value of that label on a kubeconfig Secret, which has no such owner.
pub const KEPT_FOR_DRAIN: &str = "drain";
/// Annotation that the controller sets on a Cluster or a Machine that is being deleted: its UID, once it is known that
/// the deletion is to take its dependents along.
pub const CASCADE: &str = "machinist.cluster.x-k8s.io/cascade";
/// The type of Secrets that belong to Cluster API.
pub const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
/// The key under which such a Secret holds its content.
pub const SECRET_KEY: &str = "value";

/// Labels on a provider's CRD. Each lists the API versions that follow a contract, joined by `_`.
pub mod contract {
    /// The current contract.
    pub const V1BETA2: &str = "cluster.x-k8s.io/v1beta2";
    /// The previous contract.
    pub const V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
}

/// What MachineSets and MachineDeployments read and write.
pub mod group {
    /// Label: the MachineSet that an object belongs to.
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    /// Label: the MachineDeployment that an object belongs to.
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    /// Label that tells the MachineSets of a MachineDeployment apart.
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    /// Annotation on a clone: the name of its template.
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    /// Annotation on a clone: the `Kind.group` of its template.
    pub const CLONED_FROM_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    /// Annotation on a MachineSet, `true`: create no Machines.
    pub const DISABLE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
    /// Annotation: the fewest replicas that the autoscaler may ask for.
    pub const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    /// Annotation: the most replicas that the autoscaler may ask for.
    pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    /// Annotation: how long the autoscaler waits for a new Node of the group.
    pub const MAX_PROVISION_TIME: &str = "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime";
    /// Annotation: a number that rises with each rollout.
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    /// Annotation on a MachineSet: the `replicas` of its MachineDeployment that have been acted on.
    pub const DESIRED_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/desired-replicas";
    /// Annotation on a MachineSet: the `replicas` of its MachineDeployment, and the surge.
    pub const MAX_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/max-replicas";
    /// Annotation: the start of the UID of each Machine that pays for the group's scale-down.
    pub const SURPLUS: &str = "machinist.cluster.x-k8s.io/surplus";
    /// Annotation on a MachineSet: how many rounds of replacements there were, when the last was, and of what template.
    pub const REPLACEMENTS: &str = "machinist.cluster.x-k8s.io/replacements";
    /// Annotation: the labels, annotations and fields that came from the object's group.
    pub const INHERITED: &str = "machinist.cluster.x-k8s.io/inherited";
}

/// What ties a built-in infrastructure object to its instance.
pub mod instance {
    /// Finalizer that stays until the instance is gone.
    pub const FINALIZER: &str = "machinist.cluster.x-k8s.io/instance";
    /// Annotation: the random token that the instance is tagged with.
    pub const TOKEN: &str = "machinist.cluster.x-k8s.io/instance-token";
    /// Annotation: where the instance was made, such as an account and region.
    pub const SCOPE: &str = "machinist.cluster.x-k8s.io/instance-scope";
    /// Annotation: the `namespace/name` that the token was made for, which tells a copy from its original.
    pub const OWNER: &str = "machinist.cluster.x-k8s.io/instance-owner";
    /// Annotation, on an outside provider's object too: its Machine was abandoned, and its instance may still run.
    pub const ABANDONED: &str = "machinist.cluster.x-k8s.io/abandoned";
}

/// The Leases that say who is in charge.
pub mod leader {
    /// The name of the Lease of upstream's manager.
    pub const UPSTREAM_LEASE: &str = "controller-leader-election-capi";
    /// Label on our own Lease.
    pub const LABEL: &str = "app.kubernetes.io/name";
    /// Its value.
    pub const LABEL_VALUE: &str = "machinist";
    /// Annotation: the holder's version.
    pub const VERSION: &str = "machinist.cluster.x-k8s.io/version";
    /// Annotation: the controllers that the holder runs, separated by commas.
    pub const CONTROLLERS: &str = "machinist.cluster.x-k8s.io/controllers";
    /// Annotation: the only namespace that the holder works in, or empty for all.
    pub const NAMESPACE: &str = "machinist.cluster.x-k8s.io/namespace";
}

/// What a Machine puts on its Node.
pub mod node {
    /// Annotation: the namespace of the Node's Cluster.
    pub const CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
    /// Annotation: the name of the Node's Machine.
    pub const MACHINE: &str = "cluster.x-k8s.io/machine";
    /// Annotation: the UID of the Node's Machine.
    pub const MACHINE_UID: &str = "machinist.cluster.x-k8s.io/machine-uid";
    /// Annotation: the kind of the Machine's controller.
    pub const OWNER_KIND: &str = "cluster.x-k8s.io/owner-kind";
    /// Annotation: the name of the Machine's controller.
    pub const OWNER_NAME: &str = "cluster.x-k8s.io/owner-name";
    /// Annotation: the label keys that came from the Machine.
    pub const LABELS_FROM_MACHINE: &str = "cluster.x-k8s.io/labels-from-machine";
    /// Annotation: the annotation keys that came from the Machine.
    pub const ANNOTATIONS_FROM_MACHINE: &str = "cluster.x-k8s.io/annotations-from-machine";
    /// Annotation: the `key:effect` of each taint that the Machine keeps in place.
    pub const TAINTS_FROM_MACHINE: &str = "cluster.x-k8s.io/taints-from-machine";
    /// Label: the cloud may take the instance back.
    pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
    /// Taint that keeps Pods off a new Node until it has its Machine's labels.
    pub const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
    /// Taint that steers Pods away from a Node that a rollout will replace.
    pub const OUTDATED: &str = "node.cluster.x-k8s.io/outdated-revision";
    /// Labels with this prefix are copied from the Machine.
    pub const ROLE_PREFIX: &str = "node-role.kubernetes.io";
    /// Labels in this domain are copied from the Machine.
    pub const RESTRICTION_DOMAIN: &str = "node-restriction.kubernetes.io";
    /// Labels and annotations in this domain are copied from the Machine.
    pub const MANAGED_DOMAIN: &str = "node.cluster.x-k8s.io";
    /// Labels that mark a control-plane Node.
    pub const CONTROL_PLANE_ROLES: [&str; 2] =
        ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
    /// Where kubelets keep their heartbeat Leases.
    pub const LEASE_NAMESPACE: &str = "kube-node-lease";
}
