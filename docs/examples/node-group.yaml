# A group of two local Machines, its health check, and an application. They need the chart's values-trial.yaml, or
#   machinist run --local-cluster default/demo --actuators local
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachineTemplate
metadata:
  name: pool-v1
  namespace: default
spec:
  template:
    spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: pool
  namespace: default
spec:
  clusterName: demo
  replicas: 2
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: demo
      node.cluster.x-k8s.io/pool: web
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: demo
        # Labels in this domain are propagated to the Node.
        node.cluster.x-k8s.io/pool: web
    spec:
      clusterName: demo
      version: v1.34.3
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LocalMachineTemplate
        name: pool-v1
---
# Replaces a Machine whose Node has not been Ready for five minutes.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: pool
  namespace: default
spec:
  clusterName: demo
  selector:
    matchLabels:
      node.cluster.x-k8s.io/pool: web
  checks:
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 300}
      # node-problem-detector sets this condition. A deadlock does not pass, so there is nothing to wait for.
      - {type: KernelDeadlock, status: "True", timeoutSeconds: 0}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: web
  namespace: default
spec:
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      nodeSelector:
        node.cluster.x-k8s.io/pool: web
      containers:
        - name: web
          # A local instance pulls and runs nothing.
          image: none
