# A group of three local Machines that never join, with a minimum size of 1. They need the chart's values-trial.yaml, or
#   machinist run --local-cluster default/demo --actuators local
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachineTemplate
metadata:
  name: broken
  namespace: default
spec:
  template:
    spec:
      bootSeconds: 86400
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: duds
  namespace: default
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "1"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "5"
    # Far too short for a real server.
    machinist.cluster.x-k8s.io/unregistered-timeout: 3s
    machinist.cluster.x-k8s.io/unregistered-policy: Trim
spec:
  clusterName: demo
  replicas: 3
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: demo
      node.cluster.x-k8s.io/pool: duds
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: demo
        node.cluster.x-k8s.io/pool: duds
    spec:
      clusterName: demo
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LocalMachineTemplate
        name: broken
