# For a parent chart whose dependency has `condition: machinist.enabled`. Elsewhere, false is refused.
enabled: true

# The name of the Deployment, the Service and the other objects. Empty for a name made from the release's name.
fullnameOverride: ""
# The Lease for leader election. Empty for a name made from the release's name, even with fullnameOverride. Set it only
# for a second copy of this chart in one release. Scale the Deployment to 0 before you change it.
leaseName: ""
# Labels to add to every object, including the Pods and the CRDs. They are not used in selectors.
commonLabels: {}

image:
  # Where you pushed the image. The default is for an image that was loaded into the Nodes, as with `kind load`.
  repository: machinist
  # Empty for the chart's appVersion.
  tag: ""
  # Pins the image, as sha256:...
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # The names of Secrets to pull it with.
  pullSecrets: []

# One replica is the leader, and the others stand by with no caches. With more than one, the chart adds a
# PodDisruptionBudget.
replicas: 2

# The controllers to run. The role grants only what they need. Beside upstream's manager, use values-companion.yaml.
controllers: [cluster, machine, machineset, machinedeployment, unregistered]

# Write nothing, and log what each policy for unregistered Machines would remove. Use values-dry-run.yaml.
dryRun: false

# The only namespace to work in, which must exist. Empty for all.
watchNamespace: ""

# Reconcile although upstream's manager is running. Only for a watchNamespace that it does not watch.
ignoreUpstreamLease: false

# NAMESPACE/NAME of a Cluster that represents this cluster itself. The controller creates it if it is absent, and gets
# permission to drain and delete this cluster's Nodes. Empty for none.
localCluster: ""

# Built-in actuators. External providers always work.
actuators:
  local:
    # Instances as processes in the controller's Pod, which stop with the Pod. For testing. Needs replicas: 1.
    enabled: false
    # A PersistentVolumeClaim for their records. Without one, delete their Machines before the Pod is replaced.
    claimName: ""
  container:
    # Instances as containers like kind's nodes, on a Docker Engine. See values-kind.yaml.
    enabled: false
    # The namespaces that may use them. Whoever can create a Machine there is root on the engine's host.
    namespaces: []
    # unix:///PATH, a socket on the Pods' Node that is mounted as a hostPath, or tcp://HOST:PORT, without TLS.
    # Every replica must reach the same engine.
    engine: unix:///var/run/docker.sock
    # The ID of the group that may use that socket.
    socketGroup: 0
  ec2:
    # Instances on Amazon EC2. See docs/actuators.md.
    enabled: false
    # The namespaces that may use the controller's own credentials, or ["*"]. Others must name a Secret.
    credentialNamespaces: []
    # Where EC2's API is. {region} is replaced with an instance's region. Empty for its public address.
    endpoint: ""
    # The same for STS.
    stsEndpoint: ""
    # The same for Systems Manager, which resolves an image that is given as an SSM parameter.
    ssmEndpoint: ""
  azure:
    # Virtual machines on Azure. See docs/actuators.md.
    enabled: false
    # The namespaces that may use the controller's own identity, or ["*"]. Others must name a Secret.
    credentialNamespaces: []
    # Use the Node's managed identity as that identity, instead of a workload identity or a secret in extraEnv.
    managedIdentity: false
    # Where Azure Resource Manager is. Empty for the public cloud.
    endpoint: ""

# For ec2 and azure. Each is a duration, such as 90s or 1h30m.
clouds:
  # How often to poll an instance that is starting or being deleted. Empty for 2s on EC2 and 5s on Azure.
  pollInterval: ""
  # For how long after a launch a cloud's "not found" for the instance is not trusted. Empty for 5m.
  settleWindow: ""
  # How often to search for stray instances, which have machinist's tags but no Machine. Empty for 10m.
  sweepInterval: ""
  # Delete such an instance after this long, unless its Node is Ready. Empty to only report it.
  sweepDeleteAfter: ""

# The Node conditions that announce an interruption. If one is True, the Node is drained and its Machine is replaced.
# [] turns this off. See docs/replacement.md.
interruptionConditions: [PreemptionScheduled]

# Grant what JoinConfigs need: to create Secrets, and with localCluster to write Secrets in kube-system.
joinConfigs: true

# For Machines that never join, unless their MachineDeployment or MachineSet overrides this.
unregistered:
  # How long to wait for a Machine's Node to register, such as 900s or 1h30m. Empty for 20m.
  timeout: ""
  # Trim, Replace, Force or Ignore. Empty for Trim.
  policy: ""

# text or json.
logFormat: json
# error, warn, info or debug. debug adds a line for each decision, each write and each actuator call.
logLevel: info

# CRDs are upgraded with the release. They are kept on uninstall, and when one of these is turned off.
crds:
  # Cluster, Machine, ClusterResourceSet, IPAddressClaim and Cluster API's other kinds. Turn this off where upstream's
  # are installed.
  clusterAPI: true
  # NodeTombstone, LateNodeWatch, DisruptionPolicy, JoinConfig, the kinds of the built-in actuators, and the admission
  # policies that guard deletions.
  own: true

clusterctl:
  # The release of Cluster API that clusterctl takes this installation for. `clusterctl move` refuses a target with a
  # lower version than the source. Empty to leave clusterctl's inventory alone. It applies only with crds.clusterAPI.
  coreVersion: v1.14.0

serviceAccount:
  # Set to false to use a ServiceAccount that exists in the release's namespace. The chart still binds its roles to it.
  create: true
  # Required if create is false. Otherwise empty for the Deployment's name.
  name: ""
  # Annotations for the ServiceAccount, such as those for a cloud's workload identity.
  annotations: {}

# Labels to add to the Pods.
podLabels: {}
# Annotations to add to the Pods.
podAnnotations: {}

# Merged into the Pod's securityContext, which has runAsNonRoot and the seccomp profile RuntimeDefault.
podSecurityContext: {}
# Merged into the container's securityContext, which has a read-only root file system, no privilege escalation and no
# capabilities.
securityContext: {}

# Use the Node's network, for example to run before a CNI plugin does. Each Node can then run only one replica, an
# upgrade stops all replicas first, and whoever can reach the Node can read the metrics.
hostNetwork: false
# ClusterFirst, ClusterFirstWithHostNet or Default. Empty to use the cluster's DNS, also with hostNetwork. Default uses
# the Node's DNS, which works before the cluster's does.
dnsPolicy: ""
# With hostNetwork, these must be free on the Node.
ports:
  # For /healthz and /readyz.
  health: 9440
  # For /metrics.
  metrics: 8080

# Resources for each Pod. The leader's memory grows with the number of Machines and Nodes.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 512Mi

# Some clusters, such as GKE's, admit this class only where a ResourceQuota allows it. Empty for none.
priorityClassName: system-cluster-critical

# Labels that a Node must have.
nodeSelector: {}

# These let the controller run on control-plane Nodes.
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule

# The controller prefers control-plane Nodes, so that it rarely has to drain its own Node.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - key: node-role.kubernetes.io/control-plane
              operator: Exists

# Empty to prefer a different Node for each replica. An entry with no labelSelector selects the controller's Pods.
topologySpreadConstraints: []

# See docs/monitoring.md. The ServiceMonitor and the alerts need the Prometheus Operator's CRDs.
monitoring:
  serviceMonitor:
    # Have Prometheus scrape every replica.
    enabled: false
    # How often to scrape. Empty for Prometheus's own interval.
    interval: ""
    # The labels by which your Prometheus selects ServiceMonitors.
    labels: {}
  alerts:
    # Add a PrometheusRule with the alerts. Needs the ServiceMonitor.
    enabled: false
    # How long a deletion may take before the alert fires.
    stuckDeletionSeconds: 1800
    # The labels by which your Prometheus selects PrometheusRules.
    labels: {}
  dashboard:
    # Add a ConfigMap with a Grafana dashboard, for Grafana's sidecar. One release is enough for all of them.
    enabled: false
    # The ConfigMap's namespace, if the sidecar watches only Grafana's own. Empty for the release's.
    namespace: ""
    # Labels for the ConfigMap, in addition to grafana_dashboard: "1".
    labels: {}
    # Annotations for the ConfigMap, such as the one in which your sidecar looks for a folder.
    annotations: {}

# Extra arguments for `machinist run`. A flag that the chart sets, or that affects its roles or its Lease, is refused.
extraArgs: []
# Extra entries for the container's `env`, such as HTTPS_PROXY.
extraEnv: []
# Extra entries for the Pod's `volumes`.
extraVolumes: []
# Extra entries for the container's `volumeMounts`.
extraVolumeMounts: []
