# kind insists on creating something here. The network itself is containerd's bridge.json.tmpl.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pod-network
  namespace: kube-system
data:
  about: Each node has a bridge of its own. Pods reach nodes and their Services, but not the Pods of other nodes.
