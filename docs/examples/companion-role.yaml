# What `machinist run --controllers=unregistered` needs in the management cluster.
# A dry run needs only the verbs get, list and watch.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: machinist-companion
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments, machinesets, machines]
    verbs: [get, list, watch]
  # For each Cluster's kubeconfig.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  # Nothing is removed while Cluster API's CRDs are being deleted.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinedeployments/status, machinesets, machinesets/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
