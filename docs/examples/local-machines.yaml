# Three Machines whose instances are local processes. They need the chart's values-trial.yaml, or
#   machinist run --local-cluster default/demo --actuators local
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachine
metadata:
  name: worker-1
  namespace: default
spec:
  shutdownSeconds: 2
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker-1
  namespace: default
  labels:
    node-role.kubernetes.io/worker: ""
spec:
  clusterName: demo
  version: v1.34.3
  bootstrap:
    dataSecretName: ""
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LocalMachine
    name: worker-1
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachine
metadata:
  name: worker-2
  namespace: default
spec:
  shutdownSeconds: 2
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker-2
  namespace: default
  labels:
    node-role.kubernetes.io/worker: ""
spec:
  clusterName: demo
  version: v1.34.3
  bootstrap:
    dataSecretName: ""
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LocalMachine
    name: worker-2
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalMachine
metadata:
  name: worker-3
  namespace: default
spec:
  shutdownSeconds: 2
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker-3
  namespace: default
  labels:
    node-role.kubernetes.io/worker: ""
spec:
  clusterName: demo
  version: v1.34.3
  bootstrap:
    dataSecretName: ""
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LocalMachine
    name: worker-3
