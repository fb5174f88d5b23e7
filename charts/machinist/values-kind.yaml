# For a cluster made from hack/kind.yaml: Machines are containers beside its control plane, and join it.
# Also set actuators.container.socketGroup.
localCluster: default/kind
logFormat: text
actuators:
  container:
    enabled: true
    namespaces: [default]
# Only the control-plane Node has the Docker Engine's socket.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
