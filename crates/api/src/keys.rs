//! Labels, annotations and taints that several kinds share.

/// The prefix of machinist's own keys.
pub const OWN_PREFIX: &str = "machinist.cluster.x-k8s.io/";
/// Label, and annotation on Nodes: the Cluster that an object belongs to.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// Label, any value: the Machine is part of the control plane.
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
/// Labels that show that a MachineSet, a MachinePool or a control plane will adopt the Machine, so that the
/// Cluster does not need to.
pub const GROUP_NAMES: [&str; 3] =
    [group::SET_NAME, "cluster.x-k8s.io/pool-name", "cluster.x-k8s.io/control-plane-name"];
/// Annotation, any value: do not reconcile the object.
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// Annotation: the object is being deleted only because it has moved to another management cluster.
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// Label: `clusterctl move` moves the object, although no Cluster owns it.
pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
/// Annotation on a Cluster or a MachineDeployment, any value except `false`: protects the object, so that a
/// delete request destroys nothing.
pub const PROTECT: &str = "machinist.cluster.x-k8s.io/protect";
/// Label that the controller sets: the UID of the Machine or Cluster that has adopted a provider's object. An
/// admission policy then prevents the garbage collector and the namespace controller from deleting the
/// object.
pub const KEPT_FOR: &str = "machinist.cluster.x-k8s.io/kept-for";
/// The value of [`KEPT_FOR`] on a kubeconfig Secret, which has no such owner.
pub const KEPT_FOR_DRAIN: &str = "drain";
/// Annotation that the controller sets on a Cluster or a Machine that is being deleted, once the deletion is
/// known to cascade to the dependents. The value is the object's UID.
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

/// Labels and annotations of MachineSets and MachineDeployments.
pub mod group {
    /// Label: the MachineSet that an object belongs to.
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    /// Label: the MachineDeployment that an object belongs to.
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    /// Label that distinguishes the MachineSets of a MachineDeployment.
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
    /// Annotation on a clone: the name of its template.
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    /// Annotation on a clone: the `Kind.group` of its template.
    pub const CLONED_FROM_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    /// Annotation on a MachineSet, `true`: create no Machines.
    pub const DISABLE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
    /// Annotation, also on a bootstrap template: the preflight checks to skip, separated by commas, or `All`.
    pub const SKIP_PREFLIGHT_CHECKS: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
    /// Annotation: the minimum `replicas` that cluster-autoscaler may set.
    pub const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    /// Annotation: the maximum `replicas` that cluster-autoscaler may set.
    pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    /// Annotation: how long cluster-autoscaler waits for a new Node of the node group.
    pub const MAX_PROVISION_TIME: &str = "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime";
    /// Annotation: a number that increases with each rollout.
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    /// Annotation on a MachineSet: the MachineDeployment's `replicas` when the controller last scaled for it.
    pub const DESIRED_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/desired-replicas";
    /// Annotation on a MachineSet: the MachineDeployment's `replicas` plus `maxSurge`.
    pub const MAX_REPLICAS: &str = "machinedeployment.clusters.x-k8s.io/max-replicas";
    /// Annotation: the UID prefix of each Machine that was selected for deletion in a scale-down.
    pub const SURPLUS: &str = "machinist.cluster.x-k8s.io/surplus";
    /// Annotation: why the group deletes each of the Machines that it has selected, by their UID prefixes.
    pub const DELETION_CAUSES: &str = "machinist.cluster.x-k8s.io/deletion-causes";
    /// Annotation on a MachineSet, for backoff: how many times failed Machines were replaced, the time of the
    /// last replacement, and which template was used.
    pub const REPLACEMENTS: &str = "machinist.cluster.x-k8s.io/replacements";
    /// Annotation on a MachineSet: like [`REPLACEMENTS`], for new Machines whose Nodes announce an interruption.
    pub const INTERRUPTIONS: &str = "machinist.cluster.x-k8s.io/interruptions";
    /// Annotation on a MachineSet: the repairs whose replacements are not available yet.
    pub const REPAIRS: &str = "machinist.cluster.x-k8s.io/repairs";
    /// Annotation: the labels, annotations and fields that were propagated from the object's MachineSet or
    /// MachineDeployment.
    pub const INHERITED: &str = "machinist.cluster.x-k8s.io/inherited";
}

/// The finalizer and the annotations that link a built-in infrastructure object to its instance.
pub mod instance {
    /// Finalizer that stays until the instance is gone.
    pub const FINALIZER: &str = "machinist.cluster.x-k8s.io/instance";
    /// Annotation: the random token that the instance is tagged with.
    pub const TOKEN: &str = "machinist.cluster.x-k8s.io/instance-token";
    /// Annotation: where the instance was created, such as an account and region.
    pub const SCOPE: &str = "machinist.cluster.x-k8s.io/instance-scope";
    /// Annotation: the `namespace/name` that the token was generated for. It distinguishes a copy of the
    /// object from the original.
    pub const OWNER: &str = "machinist.cluster.x-k8s.io/instance-owner";
    /// Annotation: the latest [attempt](crate::launch::Attempt) to launch a cloud instance.
    pub const ATTEMPT: &str = "machinist.cluster.x-k8s.io/launch-attempt";
    /// Annotation, also used on a template: the image that a spec's indirect image reference was resolved to.
    pub const RESOLVED_IMAGE: &str = "machinist.cluster.x-k8s.io/resolved-image";
    /// Annotation, also used on an outside provider's object: the object's Machine was abandoned, and the
    /// instance may still be running.
    pub const ABANDONED: &str = "machinist.cluster.x-k8s.io/abandoned";
}

/// Names, labels and annotations of the leader election Leases.
pub mod leader {
    /// The name of the Lease of Cluster API's controller manager.
    pub const UPSTREAM_LEASE: &str = "controller-leader-election-capi";
    /// Label on machinist's Lease.
    pub const LABEL: &str = "app.kubernetes.io/name";
    /// The value of [`LABEL`].
    pub const LABEL_VALUE: &str = "machinist";
    /// Annotation: the holder's version.
    pub const VERSION: &str = "machinist.cluster.x-k8s.io/version";
    /// Annotation: the controllers that the holder runs, separated by commas.
    pub const CONTROLLERS: &str = "machinist.cluster.x-k8s.io/controllers";
    /// Annotation: the only namespace that the holder works in, or empty for all.
    pub const NAMESPACE: &str = "machinist.cluster.x-k8s.io/namespace";
}

/// The labels, annotations and taints that the Machine controller sets on a Node.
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
    /// Annotation: what a drain has changed on the Node, so that it can be undone.
    pub const DRAIN_CHANGES: &str = "machinist.cluster.x-k8s.io/drain-changes";
    /// Label: take the Node out of the load balancers of Services.
    pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    /// Label: the cloud may reclaim the instance, as with a spot instance.
    pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
    /// Taint that keeps Pods off a new Node until it has its Machine's labels.
    pub const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
    /// Taint that discourages scheduling on a Node that a rollout will replace.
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
    /// The namespace of the kubelets' heartbeat Leases.
    pub const LEASE_NAMESPACE: &str = "kube-node-lease";
}
