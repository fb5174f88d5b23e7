# Replaces each worker of the Cluster prod once a month, at night on weekends. Rollouts keep to the same times and pace.
apiVersion: machinist.cluster.x-k8s.io/v1alpha1
kind: DisruptionPolicy
metadata:
  name: monthly
  namespace: default
spec:
  clusterName: prod
  maxAge: 30d
  maxInFlight: 10%
  interval: 10m
  windows:
    - {days: [Sat, Sun], start: "22:00", end: "04:00", timeZone: Europe/Berlin}
