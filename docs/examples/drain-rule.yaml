# Evicts the Pods of a storage driver only after the Pods that use it have stopped.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDrainRule
metadata:
  name: storage-last
spec:
  drain:
    behavior: Drain
    order: 100
  pods:
    - selector:
        matchLabels:
          app: storage-driver
