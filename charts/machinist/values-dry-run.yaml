# A companion with a read-only role, which logs what each policy would remove.
controllers: [unregistered]
dryRun: true
replicas: 1
crds:
  clusterAPI: false
  own: false
