image:
  # Where you pushed the image. The default suits one that was loaded into the Nodes, as with `kind load`.
  repository: machinist
  # Empty for the chart's appVersion.
  tag: ""
  # Pins the image, as sha256:...
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # The names of Secrets to pull it with.
  pullSecrets: []

# One leads, and the others stand by with no caches. More than one get a disruption budget.
replicas: 2

# What to run. The role grants only what these need. Beside upstream's manager, use values-companion.yaml.
controllers: [cluster, machine, machineset, machinedeployment, unregistered]

# Write nothing, and log what each policy for unregistered Machines would remove. Use values-dry-run.yaml.
dryRun: false

# The only namespace to work in, which must exist. Empty for all.
watchNamespace: ""

# Reconcile although upstream's manager is running. Only for a watchNamespace that it does not watch.
ignoreUpstreamLease: false

# NAMESPACE/NAME of a Cluster that stands for this very cluster. The controller creates it if it is absent, and gets
# the right to drain and delete this cluster's Nodes. Empty for none.
localCluster: ""

# Built-in actuators. Outside providers always work.
actuators:
  local:
    # Instances as processes in the controller's Pod, which end with it. For trying things out. Needs replicas: 1.
    enabled: false
    # A PersistentVolumeClaim for their records. Without one, delete their Machines before the Pod is replaced.
    claimName: ""
  container:
    # Instances as containers like kind's nodes, on a Docker Engine. See values-kind.yaml.
    enabled: false
    # The namespaces that may have them. Whoever can make a Machine there is root on the engine's host.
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
    # Where EC2's API is. {region} stands for an instance's region. Empty for its public address.
    endpoint: ""
    # The same for STS.
    stsEndpoint: ""
  azure:
    # Virtual machines on Azure. See docs/actuators.md.
    enabled: false
    # The namespaces that may use the controller's own identity, or ["*"]. Others must name a Secret.
    credentialNamespaces: []
    # Have that be the managed identity of its Node, and not a workload identity or a secret in extraEnv.
    managedIdentity: false
    # Where Azure Resource Manager is. Empty for the public cloud.
    endpoint: ""

# For ec2 and azure. Each is a duration, such as 90s or 1h30m.
clouds:
  # How often to look at an instance that is coming or going. Empty for 2s on EC2 and 5s on Azure.
  pollInterval: ""
  # For how long after a launch a cloud may deny that the instance exists. Empty for 5m.
  settleWindow: ""
  # How often to search for instances that have our tags and no Machine. Empty for 10m.
  sweepInterval: ""
  # Delete such an instance after this long, unless its Node is Ready. Empty to only report it.
  sweepDeleteAfter: ""

# Grant what JoinConfigs need: to create Secrets, and with localCluster to write Secrets in kube-system.
joinConfigs: true

# For Machines that never join, unless their group says otherwise.
unregistered:
  # How long one has to get a Node, such as 900s or 1h30m. Empty for 20m.
  timeout: ""
  # Trim, Replace, Force or Ignore. Empty for Trim.
  policy: ""

# text or json.
logFormat: json
# error, warn, info or debug. debug adds a line for each decision and each write.
logLevel: info

# CRDs are upgraded with the release. They are kept on uninstall, and when one of these is turned off.
crds:
  # Cluster, Machine and the rest of cluster.x-k8s.io. Turn this off where upstream's are installed.
  clusterAPI: true
  # NodeTombstone, JoinConfig, the kinds of the built-in actuators, and the admission policies that guard deletions.
  own: true

serviceAccount:
  # Such as those of a cloud's workload identity.
  annotations: {}

# Added to the Pods.
podLabels: {}
# The same.
podAnnotations: {}

# For each Pod. The leader's memory grows with the number of Machines and Nodes.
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

# These let it run on control-plane Nodes.
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule

# It prefers control-plane Nodes, so that it seldom has to drain itself.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - key: node-role.kubernetes.io/control-plane
              operator: Exists

# These need the Prometheus operator's CRDs. Metrics are served either way.
monitoring:
  serviceMonitor:
    # Have Prometheus scrape every replica.
    enabled: false
    # How often. Empty for Prometheus's own interval.
    interval: ""
    # Those by which your Prometheus selects ServiceMonitors.
    labels: {}
  alerts:
    # Alert on a stuck deletion, unregistered Machines, an unreachable cluster and the lack of a leader.
    # Needs the ServiceMonitor.
    enabled: false
    # How long a deletion may take.
    stuckDeletionSeconds: 1800
    # Those by which your Prometheus selects PrometheusRules.
    labels: {}

# More of the container's `env`, such as HTTPS_PROXY.
extraEnv: []
# More of the Pod's `volumes`.
extraVolumes: []
# More of the container's `volumeMounts`.
extraVolumeMounts: []
