# What cluster-autoscaler needs in the management cluster, in the namespace of its groups.
# Bind it to the user of its --cloud-config, and give it namespace=... in --node-group-auto-discovery.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cluster-autoscaler-groups
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machinepools, machines]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinesets/scale]
    verbs: [get, patch, update]
  # To annotate the Machine that it has chosen to delete.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [update]
  # To scale up from zero. Add an outside provider's templates here.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azurevirtualmachinetemplates, containermachinetemplates, ec2machinetemplates, localmachinetemplates]
    verbs: [get, list, watch]
