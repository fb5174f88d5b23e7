# Chart values for a kubeadm cluster on Azure that manages its own workers.
localCluster: default/main
actuators:
  azure:
    enabled: true
    credentialNamespaces: [default]
    managedIdentity: true
# The controller uses its Node's managed identity, so that identity must have the role.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
