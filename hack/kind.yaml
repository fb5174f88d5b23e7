# A cluster whose Pods can reach the Docker Engine that it runs on, for the chart's values-kind.yaml.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraMounts:
      - hostPath: /var/run/docker.sock
        containerPath: /var/run/docker.sock
