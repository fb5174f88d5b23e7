# Runs only the unregistered controller, with a read-only role, and logs what each policy would remove.
controllers: [unregistered]
dryRun: true
replicas: 1
crds:
  clusterAPI: false
  own: false
