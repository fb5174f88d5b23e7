# Prevents the garbage collector and the namespace controller from deleting a provider's object before its
# Node is drained.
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
    # The label has no effect on an object that has been orphaned, copied or moved.
    - name: isKept
      expression: >-
        variables.keptFor == 'drain' ||
        has(oldObject.metadata.ownerReferences) &&
        oldObject.metadata.ownerReferences.exists(owner, owner.uid == variables.keptFor)
    # A second delete request changes nothing. On a built-in object, machinist's finalizer keeps the instance.
    - name: isHarmless
      expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        has(oldObject.metadata.finalizers) && 'machinist.cluster.x-k8s.io/instance' in oldObject.metadata.finalizers
    # The user names of the two controllers differ between clusters, so the policy recognizes their requests.
    # Both send a propagation policy, which machinist and clusterctl do not. The garbage collector also sends
    # a UID, which kubectl does not.
    - name: isAutomatic
      expression: >-
        has(request.options.propagationPolicy) &&
        (has(request.options.preconditions) || has(namespaceObject.metadata.deletionTimestamp))
  validations:
    - expression: "!variables.isKept || variables.isHarmless || !variables.isAutomatic"
      message: >-
        machinist keeps this object until the Machine or Cluster no longer needs it.
        If that Machine or Cluster no longer exists, remove the label machinist.cluster.x-k8s.io/kept-for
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
# Rejects the deletion of a protected object, because a deletion cannot be cancelled.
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
      message: >-
        this object is protected. To delete it, first remove the annotation machinist.cluster.x-k8s.io/protect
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
