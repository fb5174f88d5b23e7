apiVersion: v2
name: machinist
description: A Cluster API machine controller that removes the instance, then the Node at once
type: application
version: 0.1.0
appVersion: 0.1.0
# CRDs can validate IP addresses from this release on.
kubeVersion: ">=1.31.0-0"
keywords: [cluster-api, machines]
