apiVersion: v2
name: machinist
description: A Cluster API machine controller that removes the instance, then the Node at once
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicies are stable from this release on.
kubeVersion: ">=1.30.0-0"
keywords: [cluster-api, machines]
