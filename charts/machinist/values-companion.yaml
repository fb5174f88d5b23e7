# Beside upstream's manager: only remove Machines that never join.
controllers: [unregistered]
crds:
  clusterAPI: false
  own: false
