# Two workers with real kubelets for the kind cluster called kind. They need the chart's values-kind.yaml.
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ContainerMachineTemplate
metadata:
  name: workers-v1
  namespace: default
spec:
  template:
    spec:
      kindCluster: kind
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1
kind: JoinConfigTemplate
metadata:
  name: workers-v1
  namespace: default
spec:
  template:
    spec:
      nodeLabels:
        example.com/pool: workers
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: workers
  namespace: default
spec:
  clusterName: kind
  replicas: 2
  selector:
    matchLabels:
      pool: workers
  template:
    metadata:
      labels:
        pool: workers
    spec:
      clusterName: kind
      # The same as the control plane's. It picks the image, kindest/node:v1.35.0.
      version: v1.35.0
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: JoinConfigTemplate
          name: workers-v1
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ContainerMachineTemplate
        name: workers-v1
---
# Replaces a Machine whose Node has not been Ready for five minutes.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: workers
  namespace: default
spec:
  clusterName: kind
  selector:
    matchLabels:
      pool: workers
  checks:
    unhealthyNodeConditions:
      - {type: Ready, status: Unknown, timeoutSeconds: 300}
      - {type: Ready, status: "False", timeoutSeconds: 300}
