# Chart values for a kubeadm cluster on EC2 that manages its own workers.
localCluster: default/main
actuators:
  ec2:
    enabled: true
    credentialNamespaces: [default]
# The controller takes its credentials from its Node's instance profile, so that profile must have the IAM policy.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
