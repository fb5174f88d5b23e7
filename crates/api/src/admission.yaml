# The garbage collector and the namespace controller would delete a provider's object before its Node is drained.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: deletion-order.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: machinist.cluster.x-k8s.io/kept-for, operator: Exists}
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [DELETE], scope: Namespaced}
  variables:
    - name: keptFor
      expression: oldObject.metadata.labels['machinist.cluster.x-k8s.io/kept-for']
    # The label means nothing on an object that has been orphaned, copied or moved.
    - name: isKept
      expression: >-
        variables.keptFor == 'drain' ||
        has(oldObject.metadata.ownerReferences) &&
        oldObject.metadata.ownerReferences.exists(owner, owner.uid == variables.keptFor)
    # Deleting it again changes nothing, and a built-in object keeps its instance by our finalizer.
    - name: isHarmless
      expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        has(oldObject.metadata.finalizers) && 'machinist.cluster.x-k8s.io/instance' in oldObject.metadata.finalizers
    # Their user names differ from cluster to cluster, so they are known by their requests. Both send a propagation
    # policy, which machinist and clusterctl do not. The garbage collector also sends a UID, which kubectl does not.
    - name: isAutomatic
      expression: >-
        has(request.options.propagationPolicy) &&
        (has(request.options.preconditions) || has(namespaceObject.metadata.deletionTimestamp))
  validations:
    - expression: "!variables.isKept || variables.isHarmless || !variables.isAutomatic"
      message: >-
        machinist keeps this object until the Machine or Cluster that needs it is ready for it to go.
        If that no longer exists, remove the label machinist.cluster.x-k8s.io/kept-for
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: deletion-order.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: deletion-order.machinist.cluster.x-k8s.io
  validationActions: [Deny]
---
# A deletion cannot be taken back, so that of a protected object is refused.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protect.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [clusters, machinedeployments]
        operations: [DELETE]
  validations:
    - expression: >-
        !has(oldObject.metadata.annotations) ||
        !('machinist.cluster.x-k8s.io/protect' in oldObject.metadata.annotations) ||
        oldObject.metadata.annotations['machinist.cluster.x-k8s.io/protect'].trim().lowerAscii() == 'false' ||
        'clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.annotations
      message: it is protected. To delete it, first remove the annotation machinist.cluster.x-k8s.io/protect
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protect.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: protect.machinist.cluster.x-k8s.io
  validationActions: [Deny]
