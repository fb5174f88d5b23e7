# For a test cluster, such as kind: Machines are processes in the controller's Pod, and join this cluster.
localCluster: default/demo
replicas: 1
logFormat: text
actuators:
  local:
    enabled: true
affinity:
  nodeAffinity:
    # Local instances' Nodes run nothing, so the controller must not run on them. Only a real kubelet sets this label.
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: kubernetes.io/arch
              operator: Exists
