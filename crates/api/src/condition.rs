//! Conditions, and the types and reasons that machinist writes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, integer, schema::QUALIFIED_NAME};

/// One aspect of an object's state.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The type of the condition, such as `Ready`.
    #[serde(rename = "type")]
    #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
    pub type_: String,
    /// The status of the condition: `True`, `False` or `Unknown`.
    pub status: Truth,
    /// A machine-readable reason for the status.
    #[schemars(length(min = 1, max = 1024), pattern("^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub reason: String,
    /// A human-readable explanation of the status.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Time,
    /// The `metadata.generation` of the object when the condition was computed.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

/// The status of a condition.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl Truth {
    /// The status as it is stored.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// An object's conditions, at most one of each type. Other controllers add their conditions to the same list.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Conditions(
    #[schemars(length(max = Conditions::MAX_COUNT), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
     Vec<Condition>,
);

impl Conditions {
    /// The most conditions that an object can store.
    pub const MAX_COUNT: usize = 32;

    /// Whether there is no room for another type.
    pub fn is_full(&self) -> bool {
        self.0.len() >= Self::MAX_COUNT
    }

    /// The condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// Iterates over all conditions.
    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    /// Whether the condition of this type exists and is true.
    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == Truth::True)
    }

    /// Removes the condition of this type, if there is one.
    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }

    /// Adds or replaces a condition. The transition time changes only if the status changes. Nothing is added to a
    /// full list, because the API server would then refuse the whole status.
    pub fn set(&mut self, mut condition: Condition) {
        let is_full = self.is_full();
        match self.0.iter_mut().find(|existing| existing.type_ == condition.type_) {
            Some(existing) => {
                if existing.status == condition.status {
                    condition.last_transition_time = existing.last_transition_time;
                }
                *existing = condition;
            }
            None if is_full => {}
            None => self.0.push(condition),
        }
    }
}

/// An additional condition that is included in a summary condition such as `Ready`.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// The type of the condition.
    #[schemars(length(min = 1, max = 316), pattern(QUALIFIED_NAME))]
    pub condition_type: String,
    /// `Positive` if `True` is the healthy status of the condition, or `Negative` if `False` is. Defaults to
    /// `Positive`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polarity: Option<Polarity>,
}

/// Whether `True` or `False` is the healthy status of a condition.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Polarity {
    Positive,
    Negative,
}

macro_rules! string_constants {
    ($($name:ident = $value:literal,)*) => {
        $(#[doc = concat!("`", $value, "`")] pub const $name: &str = $value;)*
    };
}

/// Condition types.
pub mod types {
    string_constants! {
        AVAILABLE = "Available",
        BOOTSTRAP_CONFIG_READY = "BootstrapConfigReady",
        CONTROL_PLANE_AVAILABLE = "ControlPlaneAvailable",
        CONTROL_PLANE_INITIALIZED = "ControlPlaneInitialized",
        CONTROL_PLANE_MACHINES_READY = "ControlPlaneMachinesReady",
        CONTROL_PLANE_MACHINES_UP_TO_DATE = "ControlPlaneMachinesUpToDate",
        DELETING = "Deleting",
        EXTERNALLY_REMEDIATED = "ExternallyRemediated",
        HEALTH_CHECK_SUCCEEDED = "HealthCheckSucceeded",
        INFRASTRUCTURE_READY = "InfrastructureReady",
        MACHINES_READY = "MachinesReady",
        MACHINES_UP_TO_DATE = "MachinesUpToDate",
        NODE_HEALTHY = "NodeHealthy",
        NODE_READY = "NodeReady",
        OWNER_REMEDIATED = "OwnerRemediated",
        PAUSED = "Paused",
        READY = "Ready",
        REMEDIATING = "Remediating",
        REMEDIATION_ALLOWED = "RemediationAllowed",
        REMOTE_CONNECTION_PROBE = "RemoteConnectionProbe",
        RESOURCES_APPLIED = "ResourcesApplied",
        ROLLING_OUT = "RollingOut",
        SCALING_DOWN = "ScalingDown",
        SCALING_UP = "ScalingUp",
        TOPOLOGY_RECONCILED = "TopologyReconciled",
        UPDATING = "Updating",
        UP_TO_DATE = "UpToDate",
        WORKERS_AVAILABLE = "WorkersAvailable",
        WORKER_MACHINES_READY = "WorkerMachinesReady",
        WORKER_MACHINES_UP_TO_DATE = "WorkerMachinesUpToDate",
    }
    // These are specific to machinist. Cluster API does not define them.
    string_constants! {
        BLOCKED = "Blocked",
        CERTIFICATES_EXPIRY_READ = "CertificatesExpiryRead",
        CONTROL_PLANE_DELETING = "ControlPlaneDeleting",
        CONTROL_PLANE_SHARED = "ControlPlaneShared",
        DELETION_CAUSE = "DeletionCause",
        DELETION_WAITING = "DeletionWaiting",
        DISRUPTION_ALLOWED = "DisruptionAllowed",
        INSTANCE_REMOVED = "InstanceRemoved",
        INTERRUPTIBLE = "Interruptible",
        INTERRUPTION_NOTICE = "InterruptionNotice",
        KUBECONFIG_ACCEPTED = "KubeconfigAccepted",
        MACHINES_DUE = "MachinesDue",
        MAINTENANCE_NOTICE = "MaintenanceNotice",
        MASS_FAILURE = "MassFailure",
        NODE_DOWN = "NodeDown",
        NODE_DRAINED = "NodeDrained",
        ORPHAN_NODES = "OrphanNodes",
        ORPHAN_OBJECTS = "OrphanObjects",
        REPLACING = "Replacing",
        STRAY_INSTANCES = "StrayInstances",
        UNREGISTERED_MACHINES = "UnregisteredMachines",
        VOLUMES_DETACHED = "VolumesDetached",
    }
}

/// Condition reasons.
pub mod reasons {
    string_constants! {
        APPLIED = "Applied",
        AVAILABLE = "Available",
        AVAILABLE_UNKNOWN = "AvailableUnknown",
        CONNECTION_DOWN = "ConnectionDown",
        DATA_SECRET_PROVIDED = "DataSecretProvided",
        DELETING = "Deleting",
        DELETING_NODE = "DeletingNode",
        DRAINING_NODE = "DrainingNode",
        HAS_REMEDIATE_ANNOTATION = "HasRemediateAnnotation",
        HEALTH_CHECK_SUCCEEDED = "HealthCheckSucceeded",
        INITIALIZED = "Initialized",
        INSPECTION_FAILED = "InspectionFailed",
        INTERNAL_ERROR = "InternalError",
        INVALID_CONDITION_REPORTED = "InvalidConditionReported",
        MACHINE_DELETING = "MachineDeleting",
        NODE_DELETED = "NodeDeleted",
        NODE_DOES_NOT_EXIST = "NodeDoesNotExist",
        NODE_HEALTHY = "NodeHealthy",
        NODE_HEALTHY_UNKNOWN = "NodeHealthyUnknown",
        NODE_NOT_HEALTHY = "NodeNotHealthy",
        NODE_NOT_READY = "NodeNotReady",
        NODE_READY = "NodeReady",
        NODE_READY_UNKNOWN = "NodeReadyUnknown",
        NODE_STARTUP_TIMEOUT = "NodeStartupTimeout",
        NO_REPLICAS = "NoReplicas",
        NO_WORKERS = "NoWorkers",
        NOT_APPLIED = "NotApplied",
        NOT_AVAILABLE = "NotAvailable",
        NOT_DELETING = "NotDeleting",
        NOT_INITIALIZED = "NotInitialized",
        NOT_PAUSED = "NotPaused",
        NOT_READY = "NotReady",
        NOT_REMEDIATING = "NotRemediating",
        NOT_ROLLING_OUT = "NotRollingOut",
        NOT_SCALING_DOWN = "NotScalingDown",
        NOT_SCALING_UP = "NotScalingUp",
        NOT_UPDATING = "NotUpdating",
        NOT_UP_TO_DATE = "NotUpToDate",
        OBJECT_DELETED = "ObjectDeleted",
        OBJECT_DOES_NOT_EXIST = "ObjectDoesNotExist",
        PAUSED = "Paused",
        PREFLIGHT_CHECK_FAILED = "PreflightCheckFailed",
        PROBE_FAILED = "ProbeFailed",
        PROBE_SUCCEEDED = "ProbeSucceeded",
        READY = "Ready",
        READY_UNKNOWN = "ReadyUnknown",
        REMEDIATING = "Remediating",
        REMEDIATION_ALLOWED = "RemediationAllowed",
        REMEDIATION_DEFERRED = "RemediationDeferred",
        REMEDIATION_REQUEST_CREATION_FAILED = "RemediationRequestCreationFailed",
        REMEDIATION_TEMPLATE_NOT_FOUND = "RemediationTemplateNotFound",
        ROLLING_OUT = "RollingOut",
        SCALING_DOWN = "ScalingDown",
        SCALING_UP = "ScalingUp",
        TOO_MANY_UNHEALTHY = "TooManyUnhealthy",
        UNHEALTHY_MACHINE = "UnhealthyMachine",
        UNHEALTHY_NODE = "UnhealthyNode",
        UP_TO_DATE = "UpToDate",
        UP_TO_DATE_UNKNOWN = "UpToDateUnknown",
        WAITING_FOR_BOOTSTRAP_DATA = "WaitingForBootstrapData",
        WAITING_FOR_BOOTSTRAP_DELETION = "WaitingForBootstrapDeletion",
        WAITING_FOR_CLUSTER_INFRASTRUCTURE = "WaitingForClusterInfrastructureReady",
        WAITING_FOR_CONTROL_PLANE_DELETION = "WaitingForControlPlaneDeletion",
        WAITING_FOR_INFRASTRUCTURE_DELETION = "WaitingForInfrastructureDeletion",
        WAITING_FOR_MIN_READY_SECONDS = "WaitingForMinReadySeconds",
        WAITING_FOR_PRE_DRAIN_HOOK = "WaitingForPreDrainHook",
        WAITING_FOR_PRE_TERMINATE_HOOK = "WaitingForPreTerminateHook",
        WAITING_FOR_REMEDIATION = "WaitingForRemediation",
        WAITING_FOR_REPLICAS_SET = "WaitingForReplicasSet",
        WAITING_FOR_VOLUME_DETACH = "WaitingForVolumeDetach",
        WAITING_FOR_WORKERS_DELETION = "WaitingForWorkersDeletion",
        WRONG_SECRET_TYPE = "WrongSecretType",
    }
    // These are specific to machinist. Cluster API does not define them.
    string_constants! {
        ACCEPTED = "Accepted",
        ACTUATOR_DISABLED = "ActuatorDisabled",
        ACTUATOR_FAILED = "ActuatorFailed",
        ANNOUNCED_BY_CLOUD = "AnnouncedByCloud",
        AT_MINIMUM_SIZE = "AtMinimumSize",
        BACKING_OFF = "BackingOff",
        COMPLETED = "Completed",
        CONFIRMED = "Confirmed",
        CREATION_DISABLED = "CreationDisabled",
        CREATION_FAILED = "CreationFailed",
        DELETION_WITHHELD = "DeletionWithheld",
        DISRUPTION_ALLOWED = "DisruptionAllowed",
        EXEMPT = "Exempt",
        GOING_UNASKED = "GoingUnasked",
        GONE_UNASKED = "GoneUnasked",
        IGNORED = "Ignored",
        INSTANCE_GONE = "InstanceGone",
        INSTANCE_NOT_FOUND = "InstanceNotFound",
        INSTANCE_STOPPED = "InstanceStopped",
        INTERRUPTIBLE = "Interruptible",
        INVALID_ANNOTATION = "InvalidAnnotation",
        INVALID_CERTIFICATES_EXPIRY = "InvalidCertificatesExpiry",
        INVALID_SPEC = "InvalidSpec",
        MACHINES_DUE = "MachinesDue",
        MACHINE_VANISHED = "MachineVanished",
        MASS_FAILURE = "MassFailure",
        MAX_IN_FLIGHT_REACHED = "MaxInFlightReached",
        NEVER_JOINED = "NeverJoined",
        NODE_CONDITION = "NodeCondition",
        NODE_CONDITION_TOO_OLD = "NodeConditionTooOld",
        NODE_CONFLICT = "NodeConflict",
        NODE_HEARTBEATS = "NodeHeartbeats",
        NODE_STAYS_DOWN = "NodeStaysDown",
        NODE_WITHOUT_MACHINE = "NodeWithoutMachine",
        NONE_DUE = "NoneDue",
        NONE_FOUND = "NoneFound",
        NOT_BLOCKED = "NotBlocked",
        NOTICES_UNREADABLE = "NoticesUnreadable",
        OUTSIDE_WINDOWS = "OutsideWindows",
        OWNED_BY_ANOTHER = "OwnedByAnother",
        OWNER_VANISHED = "OwnerVanished",
        PARTS_REMAIN = "PartsRemain",
        REMOVAL_UNDER_WAY = "RemovalUnderWay",
        REMOVING_ORPHAN = "RemovingOrphan",
        REPLACING = "Replacing",
        REPLICAS_RESTORED = "ReplicasRestored",
        SECRET_REFUSED = "SecretRefused",
        SET_EDITED = "MachineSetEdited",
        STRAYS_FOUND = "StraysFound",
        SWEEP_FAILED = "SweepFailed",
        TEMPLATE_UNUSABLE = "TemplateUnusable",
        TERMINAL_FAILURE = "TerminalFailure",
        TIMED_OUT = "TimedOut",
        TOO_MANY_STRAGGLERS = "TooManyStragglers",
        UNCONFIRMED = "Unconfirmed",
        UNMATCHED_NODES = "UnmatchedNodes",
        UNSUPPORTED = "Unsupported",
        WAITING_FOR_CLUSTER = "WaitingForCluster",
        WAITING_FOR_CLUSTER_INFO = "WaitingForClusterInfo",
        WAITING_FOR_INTERVAL = "WaitingForInterval",
    }
}
