# The audit policy of kind-workload.yaml: each answer to the user of docs/examples/workload-role.yaml.
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: Metadata, users: [machinist], omitStages: [RequestReceived]}
