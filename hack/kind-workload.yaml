# The workload cluster of hack/e2e. Its API server records machinist's requests, so that a test can look for refusals.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraMounts:
      - hostPath: hack/kind-audit.yaml
        containerPath: /audit/policy.yaml
        readOnly: true
    kubeadmConfigPatches:
      - |
        kind: ClusterConfiguration
        apiServer:
          extraArgs: {audit-policy-file: /audit/policy.yaml, audit-log-path: /audit/requests.log}
          extraVolumes:
            - {name: audit, hostPath: /audit, mountPath: /audit, pathType: Directory}
