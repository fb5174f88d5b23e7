# Written by hack/generate from the types in crates/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: Cluster
    plural: clusters
    shortNames:
    - cl
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="RemoteConnectionProbe")].status
      name: Connected
      type: string
    - jsonPath: .status.controlPlane.desiredReplicas
      name: CP Desired
      type: integer
    - jsonPath: .status.controlPlane.availableReplicas
      name: CP Available
      type: integer
    - jsonPath: .status.workers.desiredReplicas
      name: W Desired
      type: integer
    - jsonPath: .status.workers.availableReplicas
      name: W Available
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A Kubernetes cluster that Machines join. Deleting it deletes its Machines.
        properties:
          spec:
            description: |-
              The desired state of a Cluster. Without `infrastructureRef` and `controlPlaneRef`, the Cluster describes a
              cluster that already exists.
            properties:
              availabilityGates:
                description: Additional conditions that the Cluster must meet to be Available.
                items:
                  description: An additional condition that is included in a summary condition such as `Ready`.
                  properties:
                    conditionType:
                      description: The type of the condition.
                      maxLength: 316
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    polarity:
                      description: |-
                        `Positive` if `True` is the healthy status of the condition, or `Negative` if `False` is. Defaults to
                        `Positive`.
                      enum:
                      - Positive
                      - Negative
                      type: string
                  required:
                  - conditionType
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - conditionType
                x-kubernetes-list-type: map
              clusterNetwork:
                description: The cluster's networks, for providers to read.
                properties:
                  apiServerPort:
                    description: The port that the API server binds.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  pods:
                    description: The IP ranges for Pods.
                    properties:
                      cidrBlocks:
                        description: The ranges, such as 10.0.0.0/16.
                        items:
                          maxLength: 43
                          minLength: 1
                          type: string
                        maxItems: 100
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                        x-kubernetes-validations:
                        - message: each must be a CIDR, such as 10.0.0.0/16
                          rule: self.all(block, isCIDR(block))
                    required:
                    - cidrBlocks
                    type: object
                  serviceDomain:
                    description: The DNS domain of Services.
                    maxLength: 253
                    minLength: 1
                    type: string
                  services:
                    description: The IP ranges for Services.
                    properties:
                      cidrBlocks:
                        description: The ranges, such as 10.0.0.0/16.
                        items:
                          maxLength: 43
                          minLength: 1
                          type: string
                        maxItems: 100
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                        x-kubernetes-validations:
                        - message: each must be a CIDR, such as 10.0.0.0/16
                          rule: self.all(block, isCIDR(block))
                    required:
                    - cidrBlocks
                    type: object
                type: object
              controlPlaneEndpoint:
                description: |-
                  The endpoint of the cluster's API server. If unset, the controller copies the endpoint from a
                  provider.
                properties:
                  host:
                    description: The API server's host name or IP address.
                    maxLength: 512
                    minLength: 1
                    type: string
                  port:
                    description: The API server's port.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                type: object
              controlPlaneRef:
                description: A reference to a control-plane provider's object.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              infrastructureRef:
                description: >-
                  A reference to an infrastructure provider's object, for the infrastructure that
                  the Machines share.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              paused:
                description: Pauses the reconciliation of the Cluster and its Machines, including deletion.
                type: boolean
              topology:
                description: |-
                  A ClusterClass topology. machinist preserves this field, but does not support it and reports that in
                  the status.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-validations:
            - message: infrastructureRef cannot be removed
              rule: has(self.infrastructureRef) || !has(oldSelf.infrastructureRef)
            - message: controlPlaneRef cannot be removed
              rule: has(self.controlPlaneRef) || !has(oldSelf.controlPlaneRef)
          status:
            description: The observed state of a Cluster.
            properties:
              conditions:
                description: >-
                  Conditions that describe the Cluster's current state, and what the controller
                  is waiting for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              controlPlane:
                description: >-
                  The size of the control plane, as its provider reports it. Without a provider,
                  its Machines are counted.
                properties:
                  availableReplicas:
                    description: How many are `Available`.
                    format: int32
                    type: integer
                  desiredReplicas:
                    description: How many there should be.
                    format: int32
                    type: integer
                  readyReplicas:
                    description: How many are `Ready`.
                    format: int32
                    type: integer
                  replicas:
                    description: How many there are, including those that are being deleted.
                    format: int32
                    type: integer
                  upToDateReplicas:
                    description: How many are `UpToDate`.
                    format: int32
                    type: integer
                  upgradePlan:
                    description: >-
                      The remaining steps of a ClusterClass upgrade. machinist preserves this field,
                      but does not set it.
                    items:
                      description: A step of a ClusterClass upgrade.
                      properties:
                        version:
                          description: The Kubernetes version to upgrade to.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - version
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  versions:
                    description: How many have each Kubernetes version, oldest first.
                    items:
                      description: How many Machines have one Kubernetes version.
                      properties:
                        replicas:
                          description: The number of Machines.
                          format: int32
                          minimum: 1.0
                          type: integer
                        version:
                          description: The version.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - version
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              deprecated:
                description: The v1beta1 conditions, for providers that still read them.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              failureDomains:
                description: >-
                  The failure domains, such as zones, that the infrastructure provider offers for
                  Machines.
                items:
                  description: A failure domain, such as a zone.
                  properties:
                    attributes:
                      additionalProperties:
                        type: string
                      description: Additional attributes that the provider reports.
                      type: object
                    controlPlane:
                      description: Whether control-plane Machines may use this failure domain.
                      type: boolean
                    name:
                      description: The name that Machines use in `spec.failureDomain`.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              initialization:
                description: The provisioning steps that have completed. A completed step is never reset.
                properties:
                  controlPlaneInitialized:
                    description: True once the control plane is initialized.
                    type: boolean
                  infrastructureProvisioned:
                    description: >-
                      True once the infrastructure that the Machines share exists, or if the Cluster
                      needs none.
                    type: boolean
                type: object
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              phase:
                description: The Cluster's lifecycle phase.
                enum:
                - Pending
                - Provisioning
                - Provisioned
                - Deleting
                - Failed
                - Unknown
                type: string
              workers:
                description: The number of worker Machines.
                properties:
                  availableReplicas:
                    description: How many are `Available`.
                    format: int32
                    type: integer
                  desiredReplicas:
                    description: How many there should be.
                    format: int32
                    type: integer
                  readyReplicas:
                    description: How many are `Ready`.
                    format: int32
                    type: integer
                  replicas:
                    description: How many there are, including those that are being deleted.
                    format: int32
                    type: integer
                  upToDateReplicas:
                    description: How many are `UpToDate`.
                    format: int32
                    type: integer
                  upgradePlan:
                    description: >-
                      The remaining steps of a ClusterClass upgrade. machinist preserves this field,
                      but does not set it.
                    items:
                      description: A step of a ClusterClass upgrade.
                      properties:
                        version:
                          description: The Kubernetes version to upgrade to.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - version
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  versions:
                    description: How many have each Kubernetes version, oldest first.
                    items:
                      description: How many Machines have one Kubernetes version.
                      properties:
                        replicas:
                          description: The number of Machines.
                          format: int32
                          minimum: 1.0
                          type: integer
                        version:
                          description: The version.
                          maxLength: 256
                          minLength: 1
                          type: string
                      required:
                      - version
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
            type: object
        required:
        - spec
        title: Cluster
        type: object
        x-kubernetes-validations:
        - message: the name is used as a label value, so it may have at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machines.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: Machine
    plural: machines
    shortNames:
    - ma
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.nodeRef.name
      name: Node Name
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 10
      type: string
    - jsonPath: .status.failureDomain
      name: Failure domain
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-to-date
      type: string
    - jsonPath: .status.addresses[?(@.type=="InternalIP")].address
      name: Internal-IP
      priority: 10
      type: string
    - jsonPath: .status.addresses[?(@.type=="ExternalIP")].address
      name: External-IP
      priority: 10
      type: string
    - jsonPath: .status.nodeInfo.osImage
      name: OS-Image
      priority: 10
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="DeletionCause")].reason
      name: Deletion cause
      type: string
    - jsonPath: .status.conditions[?(@.type=="DeletionWaiting")].reason
      name: Deletion step
      priority: 10
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          An instance that joins a Cluster as a Node. Deleting it drains the Node,
          removes the instance, then deletes the Node.
        properties:
          spec:
            description: The desired state of a Machine.
            properties:
              bootstrap:
                description: >-
                  The source of the bootstrap data, which makes the instance join the cluster as
                  a Node.
                properties:
                  configRef:
                    description: >-
                      A reference to a bootstrap provider's object. The provider creates the Secret
                      with the bootstrap data.
                    properties:
                      apiGroup:
                        description: The object's API group, without a version.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      kind:
                        description: The object's kind.
                        maxLength: 63
                        minLength: 1
                        pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                        type: string
                      name:
                        description: The object's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - apiGroup
                    - kind
                    - name
                    type: object
                  dataSecretName:
                    description: |-
                      The name of the Secret that holds the bootstrap data. An empty string means that no bootstrap data is
                      needed.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set configRef or dataSecretName
                  rule: has(self.configRef) || has(self.dataSecretName)
              clusterName:
                description: >-
                  The name of the Cluster that this Machine joins. The Cluster must be in the
                  same namespace.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a Machine cannot move to another Cluster
                  rule: self == oldSelf
              deletion:
                default:
                  nodeDeletionTimeoutSeconds: 10
                description: Timeouts for the steps of the Machine's deletion.
                properties:
                  nodeDeletionTimeoutSeconds:
                    default: 10
                    description: |-
                      The timeout for deleting the Node, measured from when the instance was observed to be gone. After the
                      timeout the Machine's deletion continues, and the controller creates a NodeTombstone to delete the
                      Node later. Defaults to 10. If 0, there is no timeout.
                    format: int32
                    minimum: 0.0
                    type: integer
                  nodeDrainTimeoutSeconds:
                    description: |-
                      The timeout for draining the Node, measured from the start of the drain. If unset or 0, there is no
                      timeout.
                    format: int32
                    minimum: 0.0
                    type: integer
                  nodeVolumeDetachTimeoutSeconds:
                    description: |-
                      The timeout for volumes to detach, measured from the start of that wait. If unset or 0, there is no
                      timeout.
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
              failureDomain:
                description: The failure domain, such as a zone, to create the instance in.
                maxLength: 256
                minLength: 1
                type: string
              infrastructureRef:
                description: |-
                  The infrastructure object that describes the instance. Its kind selects the provider or the built-in
                  actuator.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              minReadySeconds:
                description: >-
                  How many seconds the Machine must be Ready before it is Available. Defaults to
                  0.
                format: int32
                minimum: 0.0
                type: integer
              providerID:
                description: |-
                  The instance's provider ID. The controller sets this field to the ID that the provider or the actuator
                  reports.
                maxLength: 512
                minLength: 1
                type: string
              readinessGates:
                description: Additional conditions that the Machine must meet to be Ready.
                items:
                  description: An additional condition that is included in a summary condition such as `Ready`.
                  properties:
                    conditionType:
                      description: The type of the condition.
                      maxLength: 316
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    polarity:
                      description: |-
                        `Positive` if `True` is the healthy status of the condition, or `Negative` if `False` is. Defaults to
                        `Positive`.
                      enum:
                      - Positive
                      - Negative
                      type: string
                  required:
                  - conditionType
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - conditionType
                x-kubernetes-list-type: map
              taints:
                description: Taints to put on the Node.
                items:
                  description: A taint for the Machine's Node.
                  properties:
                    effect:
                      description: The effect of the taint on Pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      maxLength: 317
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                      x-kubernetes-validations:
                      - message: this key is reserved for Kubernetes or Cluster API
                        rule: >-
                          self == 'node.kubernetes.io/out-of-service' ||
                          !(self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || self in
                          ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision',
                          'node-role.kubernetes.io/master'])
                    propagation:
                      description: |-
                        `Always` keeps the taint on the Node. `OnInitialization` adds the taint once, and does not add it
                        again after it is removed.
                      enum:
                      - Always
                      - OnInitialization
                      type: string
                    value:
                      description: The taint's value.
                      maxLength: 63
                      minLength: 1
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                      type: string
                  required:
                  - effect
                  - key
                  - propagation
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              version:
                description: The Kubernetes version that the providers install.
                maxLength: 256
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be a full version, such as v1.34.3
                  rule: >-
                    self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')
            required:
            - bootstrap
            - clusterName
            - infrastructureRef
            type: object
          status:
            description: The observed state of a Machine.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: An address of an instance.
                  properties:
                    address:
                      description: The IP address, host name or DNS name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              certificatesExpiryDate:
                description: When a control-plane Machine's certificates expire.
                format: date-time
                type: string
              conditions:
                description: >-
                  Conditions that describe the Machine's current state, and what the controller
                  is waiting for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deletion:
                description: The start times of the deletion steps that had to wait.
                properties:
                  nodeDrainStartTime:
                    description: When the drain began.
                    format: date-time
                    type: string
                  waitForNodeVolumeDetachStartTime:
                    description: When the wait for volumes to detach began.
                    format: date-time
                    type: string
                  waitForPreDrainHookStartTime:
                    description: When the wait for pre-drain hooks began.
                    format: date-time
                    type: string
                  waitForPreTerminateHookStartTime:
                    description: When the wait for pre-terminate hooks began.
                    format: date-time
                    type: string
                type: object
              deprecated:
                description: The v1beta1 conditions, for providers that still read them.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              failureDomain:
                description: The failure domain, such as a zone, that the instance is in.
                maxLength: 256
                minLength: 1
                type: string
              initialization:
                description: The provisioning steps that have completed. A completed step is never reset.
                properties:
                  bootstrapDataSecretCreated:
                    description: True once the bootstrap provider has created the Secret with the bootstrap data.
                    type: boolean
                  infrastructureProvisioned:
                    description: True once the instance has been observed running.
                    type: boolean
                type: object
              lastUpdated:
                description: When the phase last changed.
                format: date-time
                type: string
              nodeInfo:
                description: The system information that the Node reports.
                properties:
                  architecture:
                    type: string
                  bootID:
                    type: string
                  containerRuntimeVersion:
                    type: string
                  kernelVersion:
                    type: string
                  kubeProxyVersion:
                    type: string
                  kubeletVersion:
                    type: string
                  machineID:
                    type: string
                  operatingSystem:
                    type: string
                  osImage:
                    type: string
                  swap:
                    description: A Node's swap space.
                    properties:
                      capacity:
                        description: The size of the swap space in bytes.
                        format: int64
                        type: integer
                    type: object
                  systemUUID:
                    type: string
                type: object
              nodeRef:
                description: The Node that has the Machine's provider ID.
                properties:
                  name:
                    description: The Node's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              phase:
                description: The Machine's lifecycle phase.
                enum:
                - Pending
                - Provisioning
                - Provisioned
                - Running
                - Updating
                - Deleting
                - Deleted
                - Failed
                - Unknown
                type: string
            type: object
        required:
        - spec
        title: Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinesets.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineSet
    plural: machinesets
    shortNames:
    - ms
    singular: machineset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.upToDateReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.template.spec.version
      name: Version
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a number of Machines made from one template. Deleting the MachineSet
          deletes its Machines.
        properties:
          spec:
            description: The desired state of a MachineSet.
            properties:
              clusterName:
                description: >-
                  The name of the Cluster that the Machines join. The Cluster must be in the same
                  namespace.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a MachineSet or MachineDeployment cannot move to another Cluster
                  rule: self == oldSelf
              deletion:
                description: Which Machines are deleted first in a scale-down.
                properties:
                  order:
                    description: |-
                      The deletion order of Machines that otherwise have the same priority: `Random`, `Newest` or `Oldest`.
                      Defaults to `Random`, which orders Machines by name.
                    enum:
                    - Random
                    - Newest
                    - Oldest
                    type: string
                type: object
              machineNaming:
                description: How new Machines are named.
                properties:
                  template:
                    description: |-
                      A template for Machine names. It must contain `{{ .random }}`, and may contain `{{ .cluster.name }}`
                      and `{{ .machineSet.name }}`.
                    maxLength: 256
                    minLength: 1
                    type: string
                type: object
              replicas:
                description: |-
                  The desired number of Machines. If unset, the controller sets it to the current size, or to 1 if there
                  is no current size, limited by cluster-autoscaler's minimum and maximum size.
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: must be from 0 to 5000
                  rule: self >= 0 && self <= 5000
              selector:
                default:
                  matchLabels: {}
                description: |-
                  Selects the Machines to manage. The selector must match the template's labels. If it is empty, the
                  controller sets it.
                properties:
                  matchExpressions:
                    description: Additional requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: granular
              template:
                description: The template for new Machines.
                properties:
                  metadata:
                    default:
                      labels: {}
                    description: >-
                      Labels and annotations for each Machine, and for its infrastructure and
                      bootstrap objects.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        default: {}
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each Machine. Its references name templates, which are cloned for
                      each Machine.
                    properties:
                      bootstrap:
                        description: >-
                          The source of the bootstrap data, which makes the instance join the cluster as
                          a Node.
                        properties:
                          configRef:
                            description: >-
                              A reference to a bootstrap provider's object. The provider creates the Secret
                              with the bootstrap data.
                            properties:
                              apiGroup:
                                description: The object's API group, without a version.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              kind:
                                description: The object's kind.
                                maxLength: 63
                                minLength: 1
                                pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                                type: string
                              name:
                                description: The object's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - apiGroup
                            - kind
                            - name
                            type: object
                          dataSecretName:
                            description: |-
                              The name of the Secret that holds the bootstrap data. An empty string means that no bootstrap data is
                              needed.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set configRef or dataSecretName
                          rule: has(self.configRef) || has(self.dataSecretName)
                      clusterName:
                        description: >-
                          The name of the Cluster that this Machine joins. The Cluster must be in the
                          same namespace.
                        maxLength: 63
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: a Machine cannot move to another Cluster
                          rule: self == oldSelf
                      deletion:
                        description: Timeouts for the steps of the Machine's deletion.
                        properties:
                          nodeDeletionTimeoutSeconds:
                            description: |-
                              The timeout for deleting the Node, measured from when the instance was observed to be gone. After the
                              timeout the Machine's deletion continues, and the controller creates a NodeTombstone to delete the
                              Node later. Defaults to 10. If 0, there is no timeout.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeDrainTimeoutSeconds:
                            description: |-
                              The timeout for draining the Node, measured from the start of the drain. If unset or 0, there is no
                              timeout.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeVolumeDetachTimeoutSeconds:
                            description: |-
                              The timeout for volumes to detach, measured from the start of that wait. If unset or 0, there is no
                              timeout.
                            format: int32
                            minimum: 0.0
                            type: integer
                        type: object
                      failureDomain:
                        description: The failure domain, such as a zone, to create the instance in.
                        maxLength: 256
                        minLength: 1
                        type: string
                      infrastructureRef:
                        description: |-
                          The infrastructure object that describes the instance. Its kind selects the provider or the built-in
                          actuator.
                        properties:
                          apiGroup:
                            description: The object's API group, without a version.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          kind:
                            description: The object's kind.
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                            type: string
                          name:
                            description: The object's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - apiGroup
                        - kind
                        - name
                        type: object
                      minReadySeconds:
                        description: >-
                          How many seconds the Machine must be Ready before it is Available. Defaults to
                          0.
                        format: int32
                        minimum: 0.0
                        type: integer
                      providerID:
                        description: |-
                          The instance's provider ID. The controller sets this field to the ID that the provider or the actuator
                          reports.
                        maxLength: 512
                        minLength: 1
                        type: string
                      readinessGates:
                        description: Additional conditions that the Machine must meet to be Ready.
                        items:
                          description: An additional condition that is included in a summary condition such as `Ready`.
                          properties:
                            conditionType:
                              description: The type of the condition.
                              maxLength: 316
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            polarity:
                              description: |-
                                `Positive` if `True` is the healthy status of the condition, or `Negative` if `False` is. Defaults to
                                `Positive`.
                              enum:
                              - Positive
                              - Negative
                              type: string
                          required:
                          - conditionType
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - conditionType
                        x-kubernetes-list-type: map
                      taints:
                        description: Taints to put on the Node.
                        items:
                          description: A taint for the Machine's Node.
                          properties:
                            effect:
                              description: The effect of the taint on Pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                              x-kubernetes-validations:
                              - message: this key is reserved for Kubernetes or Cluster API
                                rule: >-
                                  self == 'node.kubernetes.io/out-of-service' ||
                                  !(self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || self in
                                  ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision',
                                  'node-role.kubernetes.io/master'])
                            propagation:
                              description: |-
                                `Always` keeps the taint on the Node. `OnInitialization` adds the taint once, and does not add it
                                again after it is removed.
                              enum:
                              - Always
                              - OnInitialization
                              type: string
                            value:
                              description: The taint's value.
                              maxLength: 63
                              minLength: 1
                              pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          - propagation
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      version:
                        description: The Kubernetes version that the providers install.
                        maxLength: 256
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be a full version, such as v1.34.3
                          rule: >-
                            self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')
                    required:
                    - bootstrap
                    - clusterName
                    - infrastructureRef
                    type: object
                required:
                - spec
                type: object
            required:
            - clusterName
            - template
            type: object
          status:
            description: The observed state of a MachineSet.
            properties:
              availableReplicas:
                description: The number of Machines that are `Available`.
                format: int32
                type: integer
              conditions:
                description: >-
                  Conditions that describe the current state, and what the controller is waiting
                  for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: >-
                  Deprecated v1beta1 fields. machinist preserves these fields, but does not set
                  them.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              readyReplicas:
                description: The number of Machines that are `Ready`.
                format: int32
                type: integer
              replicas:
                description: The number of Machines, including Machines that are being deleted.
                format: int32
                type: integer
              selector:
                description: The selector as text, for the scale subresource.
                maxLength: 4096
                minLength: 1
                type: string
              upToDateReplicas:
                description: The number of Machines that are `UpToDate`.
                format: int32
                type: integer
              versions:
                description: The number of Machines of each Kubernetes version, oldest first.
                items:
                  description: How many Machines have one Kubernetes version.
                  properties:
                    replicas:
                      description: The number of Machines.
                      format: int32
                      minimum: 1.0
                      type: integer
                    version:
                      description: The version.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - version
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - version
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: MachineSet
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinedeployments.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineDeployment
    plural: machinedeployments
    shortNames:
    - md
    singular: machinedeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.upToDateReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.template.spec.version
      name: Version
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a number of Machines, and replaces them when its template changes.
          Deleting the MachineDeployment deletes its Machines.
        properties:
          spec:
            description: The desired state of a MachineDeployment.
            properties:
              clusterName:
                description: >-
                  The name of the Cluster that the Machines join. The Cluster must be in the same
                  namespace.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a MachineSet or MachineDeployment cannot move to another Cluster
                  rule: self == oldSelf
              deletion:
                description: Which Machines are deleted first in a scale-down.
                properties:
                  order:
                    description: |-
                      The deletion order of Machines that otherwise have the same priority: `Random`, `Newest` or `Oldest`.
                      Defaults to `Random`, which orders Machines by name.
                    enum:
                    - Random
                    - Newest
                    - Oldest
                    type: string
                type: object
              machineNaming:
                description: How new Machines are named.
                properties:
                  template:
                    description: |-
                      A template for Machine names. It must contain `{{ .random }}`, and may contain `{{ .cluster.name }}`
                      and `{{ .machineSet.name }}`.
                    maxLength: 256
                    minLength: 1
                    type: string
                type: object
              paused:
                description: Pauses rollouts. Scaling continues.
                type: boolean
              remediation:
                description: Limits on replacing Machines that have failed.
                properties:
                  maxInFlight:
                    description: |-
                      How many Machines are repaired at the same time. A repair lasts until the replacement is available. A
                      percentage is rounded up. Defaults to 1.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage such as 25%
                      rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                type: object
              replicas:
                description: |-
                  The desired number of Machines. If unset, the controller sets it to the current size, or to 1 if there
                  is no current size, limited by cluster-autoscaler's minimum and maximum size.
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: must be from 0 to 5000
                  rule: self >= 0 && self <= 5000
              rollout:
                default:
                  strategy:
                    rollingUpdate:
                      maxSurge: 1
                      maxUnavailable: 0
                    type: RollingUpdate
                description: When and how old Machines are replaced with new Machines.
                properties:
                  after:
                    description: |-
                      After this time, MachineSets that were created before this time are replaced, even if the template has
                      not changed.
                    format: date-time
                    type: string
                  strategy:
                    default:
                      rollingUpdate:
                        maxSurge: 1
                        maxUnavailable: 0
                      type: RollingUpdate
                    description: The rollout strategy. Defaults to `RollingUpdate`.
                    properties:
                      rollingUpdate:
                        default:
                          maxSurge: 1
                          maxUnavailable: 0
                        description: The limits for the `RollingUpdate` strategy.
                        properties:
                          maxSurge:
                            default: 1
                            description: >-
                              The maximum number of Machines above `replicas`. A percentage is rounded up.
                              Defaults to 1.
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a count such as 2, or a percentage such as 25%
                              rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                          maxUnavailable:
                            default: 0
                            description: |-
                              How far the number of available Machines may fall below `replicas`. A percentage is rounded down.
                              Defaults to 0.
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a count such as 2, or a percentage such as 25%
                              rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                        type: object
                        x-kubernetes-validations:
                        - message: maxSurge and maxUnavailable cannot both be 0
                          rule: "!has(self.maxSurge) || self.maxSurge != 0 || has(self.maxUnavailable) && self.maxUnavailable != 0"
                      type:
                        default: RollingUpdate
                        description: |-
                          With `RollingUpdate`, the controller deletes old Machines. With `OnDelete`, the controller replaces an
                          old Machine only after someone else deletes it.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    required:
                    - type
                    type: object
                type: object
              selector:
                default:
                  matchLabels: {}
                description: |-
                  Selects the Machines to manage. The selector must match the template's labels. If it is empty, the
                  controller sets it.
                properties:
                  matchExpressions:
                    description: Additional requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: granular
              template:
                description: The template for new Machines.
                properties:
                  metadata:
                    default:
                      labels: {}
                    description: >-
                      Labels and annotations for each Machine, and for its infrastructure and
                      bootstrap objects.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        default: {}
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each Machine. Its references name templates, which are cloned for
                      each Machine.
                    properties:
                      bootstrap:
                        description: >-
                          The source of the bootstrap data, which makes the instance join the cluster as
                          a Node.
                        properties:
                          configRef:
                            description: >-
                              A reference to a bootstrap provider's object. The provider creates the Secret
                              with the bootstrap data.
                            properties:
                              apiGroup:
                                description: The object's API group, without a version.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              kind:
                                description: The object's kind.
                                maxLength: 63
                                minLength: 1
                                pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                                type: string
                              name:
                                description: The object's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - apiGroup
                            - kind
                            - name
                            type: object
                          dataSecretName:
                            description: |-
                              The name of the Secret that holds the bootstrap data. An empty string means that no bootstrap data is
                              needed.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set configRef or dataSecretName
                          rule: has(self.configRef) || has(self.dataSecretName)
                      clusterName:
                        description: >-
                          The name of the Cluster that this Machine joins. The Cluster must be in the
                          same namespace.
                        maxLength: 63
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: a Machine cannot move to another Cluster
                          rule: self == oldSelf
                      deletion:
                        description: Timeouts for the steps of the Machine's deletion.
                        properties:
                          nodeDeletionTimeoutSeconds:
                            description: |-
                              The timeout for deleting the Node, measured from when the instance was observed to be gone. After the
                              timeout the Machine's deletion continues, and the controller creates a NodeTombstone to delete the
                              Node later. Defaults to 10. If 0, there is no timeout.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeDrainTimeoutSeconds:
                            description: |-
                              The timeout for draining the Node, measured from the start of the drain. If unset or 0, there is no
                              timeout.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeVolumeDetachTimeoutSeconds:
                            description: |-
                              The timeout for volumes to detach, measured from the start of that wait. If unset or 0, there is no
                              timeout.
                            format: int32
                            minimum: 0.0
                            type: integer
                        type: object
                      failureDomain:
                        description: The failure domain, such as a zone, to create the instance in.
                        maxLength: 256
                        minLength: 1
                        type: string
                      infrastructureRef:
                        description: |-
                          The infrastructure object that describes the instance. Its kind selects the provider or the built-in
                          actuator.
                        properties:
                          apiGroup:
                            description: The object's API group, without a version.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          kind:
                            description: The object's kind.
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                            type: string
                          name:
                            description: The object's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - apiGroup
                        - kind
                        - name
                        type: object
                      minReadySeconds:
                        description: >-
                          How many seconds the Machine must be Ready before it is Available. Defaults to
                          0.
                        format: int32
                        minimum: 0.0
                        type: integer
                      providerID:
                        description: |-
                          The instance's provider ID. The controller sets this field to the ID that the provider or the actuator
                          reports.
                        maxLength: 512
                        minLength: 1
                        type: string
                      readinessGates:
                        description: Additional conditions that the Machine must meet to be Ready.
                        items:
                          description: An additional condition that is included in a summary condition such as `Ready`.
                          properties:
                            conditionType:
                              description: The type of the condition.
                              maxLength: 316
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            polarity:
                              description: |-
                                `Positive` if `True` is the healthy status of the condition, or `Negative` if `False` is. Defaults to
                                `Positive`.
                              enum:
                              - Positive
                              - Negative
                              type: string
                          required:
                          - conditionType
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - conditionType
                        x-kubernetes-list-type: map
                      taints:
                        description: Taints to put on the Node.
                        items:
                          description: A taint for the Machine's Node.
                          properties:
                            effect:
                              description: The effect of the taint on Pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                              x-kubernetes-validations:
                              - message: this key is reserved for Kubernetes or Cluster API
                                rule: >-
                                  self == 'node.kubernetes.io/out-of-service' ||
                                  !(self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || self in
                                  ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision',
                                  'node-role.kubernetes.io/master'])
                            propagation:
                              description: |-
                                `Always` keeps the taint on the Node. `OnInitialization` adds the taint once, and does not add it
                                again after it is removed.
                              enum:
                              - Always
                              - OnInitialization
                              type: string
                            value:
                              description: The taint's value.
                              maxLength: 63
                              minLength: 1
                              pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          - propagation
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      version:
                        description: The Kubernetes version that the providers install.
                        maxLength: 256
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be a full version, such as v1.34.3
                          rule: >-
                            self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')
                    required:
                    - bootstrap
                    - clusterName
                    - infrastructureRef
                    type: object
                required:
                - spec
                type: object
            required:
            - clusterName
            - template
            type: object
          status:
            description: The observed state of a MachineDeployment.
            properties:
              availableReplicas:
                description: The number of Machines that are `Available`.
                format: int32
                type: integer
              conditions:
                description: >-
                  Conditions that describe the current state, and what the controller is waiting
                  for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: >-
                  Deprecated v1beta1 fields. machinist preserves these fields, but does not set
                  them.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              phase:
                description: The MachineDeployment's lifecycle phase.
                enum:
                - ScalingUp
                - ScalingDown
                - Running
                - Failed
                - Unknown
                type: string
              readyReplicas:
                description: The number of Machines that are `Ready`.
                format: int32
                type: integer
              replicas:
                description: The number of Machines, including Machines that are being deleted.
                format: int32
                type: integer
              selector:
                description: The selector as text, for the scale subresource.
                maxLength: 4096
                minLength: 1
                type: string
              upToDateReplicas:
                description: The number of Machines that are `UpToDate`.
                format: int32
                type: integer
              versions:
                description: The number of Machines of each Kubernetes version, oldest first.
                items:
                  description: How many Machines have one Kubernetes version.
                  properties:
                    replicas:
                      description: The number of Machines.
                      format: int32
                      minimum: 1.0
                      type: integer
                    version:
                      description: The version.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - version
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - version
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: MachineDeployment
        type: object
        x-kubernetes-validations:
        - message: the name is used as a label value, so it may have at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinepools.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachinePool
    plural: machinepools
    shortNames:
    - mp
    singular: machinepool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          machinist does not reconcile MachinePools, and says so in the status. The kind
          exists because other tools list it.
        properties:
          spec:
            description: machinist preserves the spec, but does not act on it.
            properties:
              clusterName:
                description: The name of the pool's Cluster.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: machinist sets one condition, and preserves the rest.
            properties:
              conditions:
                description: "`Available` says that nothing reconciles the pool."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: MachinePool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinedrainrules.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineDrainRule
    plural: machinedrainrules
    singular: machinedrainrule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.drain.behavior
      name: Behavior
      type: string
    - jsonPath: .spec.drain.order
      name: Order
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: Changes how some Pods are drained from the Machines of its namespace.
        properties:
          spec:
            description: |-
              How to drain the selected Pods. If several rules match a Pod, the first rule in alphabetical order
              applies.
            properties:
              drain:
                description: How to drain the selected Pods.
                properties:
                  behavior:
                    description: |-
                      `Drain` evicts the Pod. `Skip` ignores the Pod. `WaitCompleted` waits for the Pod to complete, and
                      does not evict it.
                    enum:
                    - Drain
                    - Skip
                    - WaitCompleted
                    type: string
                  order:
                    description: Pods are evicted after all Pods with a lower order are gone. Defaults to 0.
                    format: int32
                    type: integer
                required:
                - behavior
                type: object
                x-kubernetes-validations:
                - message: order can be set only when behavior is Drain
                  rule: "!has(self.order) || self.behavior == 'Drain'"
              machines:
                description: |-
                  The rule applies to Machines that match any entry. If the list is empty, the rule applies to all
                  Machines.
                items:
                  description: Machines that match both selectors.
                  properties:
                    clusterSelector:
                      description: Selects Machines by the labels of their Cluster.
                      properties:
                        matchExpressions:
                          description: Additional requirements on labels.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    selector:
                      description: Selects Machines by their labels.
                      properties:
                        matchExpressions:
                          description: Additional requirements on labels.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              pods:
                description: >-
                  The rule applies to Pods that match any entry. If the list is empty, the rule
                  applies to all Pods.
                items:
                  description: Pods that match both selectors.
                  properties:
                    namespaceSelector:
                      description: Selects Pods by the labels of their namespace.
                      properties:
                        matchExpressions:
                          description: Additional requirements on labels.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    selector:
                      description: Selects Pods by their labels.
                      properties:
                        matchExpressions:
                          description: Additional requirements on labels.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            required:
            - drain
            type: object
        required:
        - spec
        title: MachineDrainRule
        type: object
    served: true
    storage: true
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinehealthchecks.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineHealthCheck
    plural: machinehealthchecks
    shortNames:
    - mhc
    - mhcs
    singular: machinehealthcheck
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.expectedMachines
      name: Replicas
      type: integer
    - jsonPath: .status.currentHealthy
      name: Healthy
      type: integer
    - jsonPath: .status.conditions[?(@.type=="RemediationAllowed")].reason
      name: Remediation
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: Finds the unhealthy Machines of a Cluster, and has them repaired.
        properties:
          spec:
            description: The desired state of a MachineHealthCheck.
            properties:
              checks:
                default:
                  nodeStartupTimeoutSeconds: 600
                description: >-
                  What makes a Machine unhealthy. A Machine whose Node has been deleted is always
                  unhealthy.
                properties:
                  nodeStartupTimeoutSeconds:
                    default: 600
                    description: >-
                      How long a Machine may be without its first Node. Defaults to 600. 0 turns this
                      check off.
                    format: int32
                    type: integer
                    x-kubernetes-validations:
                    - message: must be 0, or at least 30
                      rule: self == 0 || self >= 30
                  unhealthyMachineConditions:
                    description: >-
                      The Machine is unhealthy if it has one of these conditions itself for long
                      enough.
                    items:
                      description: A condition of a Machine, and how long it must last.
                      properties:
                        status:
                          description: The status of the condition.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        timeoutSeconds:
                          description: How long the condition must have this status.
                          format: int32
                          minimum: 0.0
                          type: integer
                        type:
                          description: The type of the condition, such as `InfrastructureReady`.
                          maxLength: 316
                          minLength: 1
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                          type: string
                          x-kubernetes-validations:
                          - message: this condition depends on the result of the check, so it cannot be checked
                            rule: "!(self in ['Ready', 'Available', 'HealthCheckSucceeded', 'OwnerRemediated', 'ExternallyRemediated'])"
                      required:
                      - status
                      - timeoutSeconds
                      - type
                      type: object
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: atomic
                  unhealthyNodeConditions:
                    description: >-
                      The Machine is unhealthy if its Node has one of these conditions for long
                      enough. There are none by default.
                    items:
                      description: A condition of a Node, and how long it must last.
                      properties:
                        status:
                          description: The status of the condition, such as `Unknown`.
                          minLength: 1
                          type: string
                        timeoutSeconds:
                          description: How long the condition must have this status.
                          format: int32
                          minimum: 0.0
                          type: integer
                        type:
                          description: The type of the condition, such as `Ready`.
                          minLength: 1
                          type: string
                      required:
                      - status
                      - timeoutSeconds
                      - type
                      type: object
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              clusterName:
                description: >-
                  The name of the Cluster whose Machines are checked. The Cluster must be in the
                  same namespace.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a MachineHealthCheck cannot move to another Cluster
                  rule: self == oldSelf
              remediation:
                description: When and how unhealthy Machines are repaired.
                properties:
                  templateRef:
                    description: |-
                      A template of a request to another controller, which then repairs the Machine. By default, the Machine's owner
                      replaces it.
                    properties:
                      apiVersion:
                        description: The template's API group and version.
                        maxLength: 317
                        minLength: 1
                        pattern: >-
                          ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[a-z]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      kind:
                        description: The template's kind. A request has this kind without `Template`.
                        maxLength: 63
                        minLength: 1
                        pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                        type: string
                      name:
                        description: The template's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - apiVersion
                    - kind
                    - name
                    type: object
                  triggerIf:
                    description: >-
                      Repairs happen only while the number of Machines that are not healthy is within
                      this limit.
                    properties:
                      unhealthyInRange:
                        description: >-
                          A range such as `[1-3]`, which includes its ends. It overrides
                          `unhealthyLessThanOrEqualTo`.
                        maxLength: 32
                        minLength: 1
                        pattern: ^\[[0-9]+-[0-9]+\]$
                        type: string
                      unhealthyLessThanOrEqualTo:
                        description: A count, or a percentage of the selected Machines, which is rounded down.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count such as 2, or a percentage such as 25%
                          rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                    type: object
                type: object
              selector:
                description: Selects the Machines to check. It must not be empty.
                properties:
                  matchExpressions:
                    description: Additional requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: >-
                    must not be empty; to select all Machines, match the label
                    cluster.x-k8s.io/cluster-name
                  rule: >-
                    has(self.matchLabels) && self.matchLabels.size() > 0 ||
                    has(self.matchExpressions) && self.matchExpressions.size() > 0
            required:
            - clusterName
            - selector
            type: object
            x-kubernetes-validations:
            - message: the selector names another Cluster than clusterName
              rule: "!has(self.selector.matchLabels) || !('cluster.x-k8s.io/cluster-name' in self.selector.matchLabels) || self.selector.matchLabels['cluster.x-k8s.io/cluster-name'] == self.clusterName"
          status:
            description: The observed state of a MachineHealthCheck.
            properties:
              conditions:
                description: "`RemediationAllowed` says whether repairs may start, and if not, why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              currentHealthy:
                description: >-
                  How many of them have a Node, are not being deleted, and have none of the
                  listed conditions.
                format: int32
                type: integer
              deprecated:
                description: >-
                  Deprecated v1beta1 fields. machinist preserves these fields, but does not set
                  them.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              expectedMachines:
                description: The number of Machines that are checked.
                format: int32
                type: integer
              observedGeneration:
                description: The `metadata.generation` that the controller has acted on.
                format: int64
                type: integer
              remediationsAllowed:
                description: >-
                  How many more Machines may become unhealthy before `triggerIf` stops the
                  repairs.
                format: int32
                type: integer
              targets:
                description: The names of the Machines that are checked.
                items:
                  type: string
                maxItems: 10000
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        title: MachineHealthCheck
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: clusterresourcesets.addons.cluster.x-k8s.io
spec:
  group: addons.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ClusterResourceSet
    plural: clusterresourcesets
    singular: clusterresourceset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Applies the manifests in ConfigMaps and Secrets to the selected Clusters of its
          namespace. Deleting it deletes those ConfigMaps and Secrets, and nothing in the
          workload clusters.
        properties:
          spec:
            description: The desired state of a ClusterResourceSet.
            properties:
              clusterSelector:
                description: Selects Clusters by their labels. It must not be empty, and cannot be changed.
                properties:
                  matchExpressions:
                    description: Additional requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: must not be empty
                  rule: >-
                    has(self.matchLabels) && self.matchLabels.size() > 0 ||
                    has(self.matchExpressions) && self.matchExpressions.size() > 0
                - message: cannot be changed
                  rule: self == oldSelf
              resources:
                description: >-
                  The ConfigMaps and Secrets that hold the manifests. They are applied in this
                  order.
                items:
                  description: >-
                    A ConfigMap or a Secret in the set's namespace. Each of its values holds
                    manifests, in YAML or JSON.
                  properties:
                    kind:
                      description: "`ConfigMap`, or `Secret`. A Secret must have the type `addons.cluster.x-k8s.io/resource-set`."
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 100
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              strategy:
                default: ApplyOnce
                description: |-
                  `ApplyOnce` creates the objects that do not exist, once. `Reconcile` also updates the objects, whenever
                  their ConfigMap or Secret changes. Defaults to `ApplyOnce`, and cannot be changed.
                enum:
                - ApplyOnce
                - Reconcile
                type: string
                x-kubernetes-validations:
                - message: cannot be changed
                  rule: self == oldSelf
            required:
            - clusterSelector
            - resources
            type: object
          status:
            description: The observed state of a ClusterResourceSet.
            properties:
              conditions:
                description: "`ResourcesApplied` names each resource that is not applied to a Cluster, and says why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: >-
                  Deprecated v1beta1 fields. machinist preserves these fields, but does not set
                  them.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The generation that `ResourcesApplied` describes.
                format: int64
                minimum: 1.0
                type: integer
            type: object
        required:
        - spec
        title: ClusterResourceSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: clusterresourcesetbindings.addons.cluster.x-k8s.io
spec:
  group: addons.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ClusterResourceSetBinding
    plural: clusterresourcesetbindings
    singular: clusterresourcesetbinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Records which resources of which ClusterResourceSets have been applied to the
          Cluster of the same name. The controller creates it. Deleting it makes the
          controller apply them again.
        properties:
          spec:
            description: What has been applied to one Cluster.
            properties:
              bindings:
                description: An entry for each set.
                items:
                  description: What has been applied of one set.
                  properties:
                    clusterResourceSetName:
                      description: The name of the set.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resources:
                      description: An entry for each resource that has been tried.
                      items:
                        description: Whether one resource has been applied.
                        properties:
                          applied:
                            description: Whether all of its objects have been applied.
                            type: boolean
                          hash:
                            description: A hash of the content that was tried last.
                            maxLength: 256
                            minLength: 1
                            type: string
                          kind:
                            description: "`ConfigMap`, or `Secret`. A Secret must have the type `addons.cluster.x-k8s.io/resource-set`."
                            enum:
                            - Secret
                            - ConfigMap
                            type: string
                          lastAppliedTime:
                            description: When `applied` or `hash` last changed.
                            format: date-time
                            type: string
                          name:
                            description: The object's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - applied
                        - kind
                        - name
                        type: object
                      maxItems: 100
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - clusterResourceSetName
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              clusterName:
                description: The name of the Cluster.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a binding cannot move to another Cluster
                  rule: self == oldSelf
            required:
            - clusterName
            type: object
        required:
        - spec
        title: ClusterResourceSetBinding
        type: object
    served: true
    storage: true
  - name: v1beta1
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: false
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: ipaddressclaims.ipam.cluster.x-k8s.io
spec:
  group: ipam.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: IPAddressClaim
    plural: ipaddressclaims
    singular: ipaddressclaim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.poolRef.name
      name: Pool Name
      type: string
    - jsonPath: .spec.poolRef.kind
      name: Pool Kind
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A request for an IP address from a pool. An IPAM provider answers it with an
          IPAddress.
        properties:
          spec:
            description: What is requested, and from which pool.
            properties:
              clusterName:
                description: The name of the Cluster that the address is for.
                maxLength: 63
                minLength: 1
                type: string
              poolRef:
                description: The pool to take the address from.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
            required:
            - poolRef
            type: object
            x-kubernetes-validations:
            - message: the spec of an IPAddressClaim cannot be changed
              rule: self == oldSelf
          status:
            description: The IPAM provider's answer, and its conditions.
            properties:
              addressRef:
                description: The IPAddress that was created for this claim.
                properties:
                  name:
                    description: The object's name. A v1beta1 client leaves it out until it is known.
                    type: string
                type: object
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: IpAddressClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.poolRef.name
      name: Pool Name
      type: string
    - jsonPath: .spec.poolRef.kind
      name: Pool Kind
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A request for an IP address from a pool. An IPAM provider answers it with an
          IPAddress.
        properties:
          spec:
            description: What is requested, and from which pool.
            properties:
              clusterName:
                description: The name of the Cluster that the address is for.
                maxLength: 63
                minLength: 1
                type: string
              poolRef:
                description: The pool to take the address from.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
            required:
            - poolRef
            type: object
            x-kubernetes-validations:
            - message: the spec of an IPAddressClaim cannot be changed
              rule: self == oldSelf
          status:
            description: The IPAM provider's answer, and its conditions.
            properties:
              addressRef:
                description: The IPAddress that was created for this claim.
                properties:
                  name:
                    description: The object's name. A v1beta1 client leaves it out until it is known.
                    type: string
                type: object
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: IpAddressClaim
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: ipaddresses.ipam.cluster.x-k8s.io
spec:
  group: ipam.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: IPAddress
    plural: ipaddresses
    singular: ipaddress
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .spec.poolRef.name
      name: Pool Name
      type: string
    - jsonPath: .spec.poolRef.kind
      name: Pool Kind
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: An IP address that an IPAM provider has given to an IPAddressClaim.
        properties:
          spec:
            description: The address, and where it comes from.
            properties:
              address:
                description: The IP address.
                maxLength: 39
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be an IP address
                  rule: isIP(self)
              claimRef:
                description: The claim that the address was created for.
                properties:
                  name:
                    description: The object's name. A v1beta1 client leaves it out until it is known.
                    type: string
                type: object
              gateway:
                description: The network's gateway.
                maxLength: 39
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be an IP address
                  rule: isIP(self)
              poolRef:
                description: The pool that the address was taken from.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              prefix:
                description: The length of the network's prefix.
                format: int32
                maximum: 128.0
                minimum: 0.0
                type: integer
            required:
            - address
            - claimRef
            - poolRef
            - prefix
            type: object
            x-kubernetes-validations:
            - message: the spec of an IPAddress cannot be changed
              rule: self == oldSelf
            - message: the prefix of an IPv4 address may be at most 32
              rule: self.address.contains(':') || self.prefix <= 32
        required:
        - spec
        title: IpAddress
        type: object
    served: true
    storage: true
  - additionalPrinterColumns:
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .spec.poolRef.name
      name: Pool Name
      type: string
    - jsonPath: .spec.poolRef.kind
      name: Pool Kind
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: An IP address that an IPAM provider has given to an IPAddressClaim.
        properties:
          spec:
            description: The address, and where it comes from.
            properties:
              address:
                description: The IP address.
                maxLength: 39
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be an IP address
                  rule: isIP(self)
              claimRef:
                description: The claim that the address was created for.
                properties:
                  name:
                    description: The object's name. A v1beta1 client leaves it out until it is known.
                    type: string
                type: object
              gateway:
                description: The network's gateway.
                maxLength: 39
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be an IP address
                  rule: isIP(self)
              poolRef:
                description: The pool that the address was taken from.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              prefix:
                description: The length of the network's prefix.
                format: int32
                maximum: 128.0
                minimum: 0.0
                type: integer
            required:
            - address
            - claimRef
            - poolRef
            - prefix
            type: object
            x-kubernetes-validations:
            - message: the spec of an IPAddress cannot be changed
              rule: self == oldSelf
            - message: the prefix of an IPv4 address may be at most 32
              rule: self.address.contains(':') || self.prefix <= 32
        required:
        - spec
        title: IpAddress
        type: object
    served: true
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: localmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: LocalMachine
    plural: localmachines
    singular: localmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.providerID
      name: Provider ID
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A process on the controller's host that acts as a kubelet but runs no
          containers. Use it for demos and tests.
        properties:
          spec:
            description: |-
              The behavior of the process. The spec is read only when the process starts, and cannot choose which
              program runs.
            properties:
              bootSeconds:
                description: How many seconds the instance waits before it registers its Node. Defaults to 0.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                type: integer
              providerID:
                description: |-
                  The instance's provider ID. The controller sets this field, and never uses it as proof of which
                  instance it owns.
                maxLength: 512
                minLength: 1
                type: string
              shutdownSeconds:
                description: How many seconds the instance takes to shut down gracefully. Defaults to 0.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                type: integer
            type: object
          status:
            description: The observed state of the instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: An address of an instance.
                  properties:
                    address:
                      description: The IP address, host name or DNS name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: The `Ready` condition says whether the instance is running, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: The provisioning steps that have completed. A completed step is never reset.
                properties:
                  provisioned:
                    description: True once the instance has been observed running.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: LocalMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: localmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: LocalMachineTemplate
    plural: localmachinetemplates
    singular: localmachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A template from which a MachineSet or MachineDeployment clones its
          LocalMachines.
        properties:
          spec:
            description: A template from which LocalMachines are cloned.
            properties:
              template:
                description: The LocalMachine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each clone. This field is immutable, because a change would not
                      start a rollout.
                    properties:
                      bootSeconds:
                        description: How many seconds the instance waits before it registers its Node. Defaults to 0.
                        format: int32
                        maximum: 86400.0
                        minimum: 0.0
                        type: integer
                      providerID:
                        description: |-
                          The instance's provider ID. The controller sets this field, and never uses it as proof of which
                          instance it owns.
                        maxLength: 512
                        minLength: 1
                        type: string
                      shutdownSeconds:
                        description: How many seconds the instance takes to shut down gracefully. Defaults to 0.
                        format: int32
                        maximum: 86400.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: "a template cannot be changed: create a new template, and reference it from the MachineDeployment or MachineSet"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: Describes the Nodes that are created from this template.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each Node. cluster-autoscaler reads this field to scale a node
                  group up from zero.
                type: object
              nodeInfo:
                description: |-
                  The architecture and operating system of each Node. cluster-autoscaler reads this field to scale a
                  node group up from zero.
                properties:
                  architecture:
                    description: The CPU architecture, such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: The operating system, such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: LocalMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: containermachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ContainerMachine
    plural: containermachines
    singular: containermachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A privileged container that runs systemd and a kubelet, as kind's nodes do. It
          has root access to the Docker host.
        properties:
          spec:
            description: >-
              The configuration of the container. The controller reads it only when it
              creates the container.
            properties:
              image:
                description: |-
                  A kind node image. The image is pulled if the Docker Engine does not have it. Defaults to
                  `kindest/node`, with the Machine's version as the tag.
                maxLength: 512
                pattern: ^[a-zA-Z0-9]([.:/@]?[-a-zA-Z0-9_])*$
                type: string
              kindCluster:
                description: |-
                  The name of a kind cluster to add the container to, so that `kind load` and `kind delete cluster`
                  include the container.
                maxLength: 253
                pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                type: string
              network:
                description: The Docker network of the cluster's nodes. Defaults to `kind`.
                maxLength: 253
                pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                type: string
                x-kubernetes-validations:
                - message: must not be host, because the node would reconfigure the host's network
                  rule: self != 'host'
              providerID:
                description: |-
                  The instance's provider ID. The controller sets this field, and never uses it as proof of which
                  instance it owns.
                maxLength: 512
                minLength: 1
                type: string
            type: object
          status:
            description: The observed state of the instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: An address of an instance.
                  properties:
                    address:
                      description: The IP address, host name or DNS name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: The `Ready` condition says whether the instance is running, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: The provisioning steps that have completed. A completed step is never reset.
                properties:
                  provisioned:
                    description: True once the instance has been observed running.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: ContainerMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: containermachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ContainerMachineTemplate
    plural: containermachinetemplates
    singular: containermachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A template from which a MachineSet or MachineDeployment clones its
          ContainerMachines.
        properties:
          spec:
            description: A template from which ContainerMachines are cloned.
            properties:
              template:
                description: The ContainerMachine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each clone. This field is immutable, because a change would not
                      start a rollout.
                    properties:
                      image:
                        description: |-
                          A kind node image. The image is pulled if the Docker Engine does not have it. Defaults to
                          `kindest/node`, with the Machine's version as the tag.
                        maxLength: 512
                        pattern: ^[a-zA-Z0-9]([.:/@]?[-a-zA-Z0-9_])*$
                        type: string
                      kindCluster:
                        description: |-
                          The name of a kind cluster to add the container to, so that `kind load` and `kind delete cluster`
                          include the container.
                        maxLength: 253
                        pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                        type: string
                      network:
                        description: The Docker network of the cluster's nodes. Defaults to `kind`.
                        maxLength: 253
                        pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                        type: string
                        x-kubernetes-validations:
                        - message: must not be host, because the node would reconfigure the host's network
                          rule: self != 'host'
                      providerID:
                        description: |-
                          The instance's provider ID. The controller sets this field, and never uses it as proof of which
                          instance it owns.
                        maxLength: 512
                        minLength: 1
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: "a template cannot be changed: create a new template, and reference it from the MachineDeployment or MachineSet"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: Describes the Nodes that are created from this template.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each Node. cluster-autoscaler reads this field to scale a node
                  group up from zero.
                type: object
              nodeInfo:
                description: |-
                  The architecture and operating system of each Node. cluster-autoscaler reads this field to scale a
                  node group up from zero.
                properties:
                  architecture:
                    description: The CPU architecture, such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: The operating system, such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: ContainerMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: ec2machines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: EC2Machine
    plural: ec2machines
    singular: ec2machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.launched.instanceType
      name: Type
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An instance on Amazon EC2.
        properties:
          spec:
            description: The configuration of the instance. Only `credentialsSecretName` can be changed.
            properties:
              additionalVolumes:
                description: |-
                  More EBS volumes, which are always deleted with the instance. An entry for a device that the image
                  already has overrides the settings of that volume.
                items:
                  description: An EBS volume other than the root volume.
                  properties:
                    deviceName:
                      description: |-
                        The device, such as `/dev/sdf`. A device that the image does not have needs `sizeGiB`, and its `type`
                        defaults to `gp3`.
                      maxLength: 16
                      pattern: ^/dev/(sd|xvd)[a-z]{1,2}$
                      type: string
                    encrypted:
                      description: Whether the volume is encrypted. Defaults to true if `kmsKeyID` is set.
                      type: boolean
                    iops:
                      description: The provisioned I/O operations per second.
                      format: int32
                      minimum: 1.0
                      type: integer
                    kmsKeyID:
                      description: The KMS key that encrypts the volume.
                      maxLength: 2048
                      minLength: 1
                      type: string
                    sizeGiB:
                      description: >-
                        The size of the volume in GiB. It must be at least the size of the image's
                        volume.
                      format: int32
                      minimum: 1.0
                      type: integer
                    throughput:
                      description: The provisioned throughput in MiB per second.
                      format: int32
                      minimum: 1.0
                      type: integer
                    type:
                      description: The volume type, such as `gp3`.
                      maxLength: 32
                      minLength: 1
                      type: string
                  required:
                  - deviceName
                  type: object
                maxItems: 16
                type: array
              capacityReservation:
                description: |-
                  The ID of a capacity reservation, or the ARN of a resource group of reservations. Only an on-demand
                  instance can use a reservation.
                maxLength: 512
                pattern: ^(cr-[0-9a-f]+|arn:[-a-z]+:resource-groups:.+)$
                type: string
              credentialsSecretName:
                description: |-
                  The name of a Secret in this namespace that has the keys `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`
                  and optionally `AWS_SESSION_TOKEN`. If unset, the controller uses its own credentials, if this
                  namespace is allowed to use them.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              imageID:
                description: The ID of the AMI. Set either this field or `imageSSMParameter`.
                maxLength: 64
                pattern: ^ami-[0-9a-f]+$
                type: string
              imageSSMParameter:
                description: |-
                  The name or ARN of a Systems Manager parameter whose value is the ID of the AMI. The parameter is read
                  once for a template, so that all of the template's Machines have the same image.
                maxLength: 2048
                pattern: ^[-A-Za-z0-9_./:]+$
                type: string
              instanceProfile:
                description: The name or ARN of an IAM instance profile.
                maxLength: 2048
                minLength: 1
                type: string
              instanceType:
                description: >-
                  The instance type, such as `m7g.large`. Set either this field or
                  `instanceTypes`.
                maxLength: 64
                pattern: ^[a-z0-9][-a-z0-9]*\.[-a-z0-9]+$
                type: string
              instanceTypes:
                description: >-
                  Instance types in order of preference. The next type is tried if EC2 refuses a
                  type in every subnet.
                items:
                  maxLength: 64
                  pattern: ^[a-z0-9][-a-z0-9]*\.[-a-z0-9]+$
                  type: string
                maxItems: 20
                minItems: 1
                type: array
              keyName:
                description: The name of the EC2 key pair for SSH.
                maxLength: 255
                minLength: 1
                type: string
              metadataHopLimit:
                description: |-
                  The hop limit for responses from the instance metadata service. Defaults to 1, which prevents Pods
                  that do not use the host network from reading the instance's IAM credentials and user data. IMDSv2 is
                  always required.
                format: int32
                maximum: 64.0
                minimum: 1.0
                type: integer
              placementGroup:
                description: The name or ID of an existing placement group.
                maxLength: 255
                minLength: 1
                type: string
              providerID:
                description: |-
                  The instance's provider ID. The controller sets this field, and never uses it as proof of which
                  instance it owns.
                maxLength: 512
                minLength: 1
                type: string
              publicIP:
                description: >-
                  Whether the instance gets a public IPv4 address. Defaults to the subnet's
                  setting.
                type: boolean
              region:
                description: The AWS region, such as `eu-west-1`.
                maxLength: 32
                pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                type: string
              rootVolume:
                description: |-
                  Overrides the settings of the image's root volume. Every volume that comes from the image is deleted
                  with the instance.
                properties:
                  encrypted:
                    description: Whether the volume is encrypted. Defaults to true if `kmsKeyID` is set.
                    type: boolean
                  iops:
                    description: The provisioned I/O operations per second.
                    format: int32
                    minimum: 1.0
                    type: integer
                  kmsKeyID:
                    description: The KMS key that encrypts the volume.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  sizeGiB:
                    description: >-
                      The size of the volume in GiB. It must be at least the size of the image's
                      volume.
                    format: int32
                    minimum: 1.0
                    type: integer
                  throughput:
                    description: The provisioned throughput in MiB per second.
                    format: int32
                    minimum: 1.0
                    type: integer
                  type:
                    description: The volume type, such as `gp3`.
                    maxLength: 32
                    minLength: 1
                    type: string
                type: object
              securityGroupIDs:
                description: >-
                  The IDs of the security groups. Defaults to the default security group of the
                  subnet's VPC.
                items:
                  maxLength: 64
                  pattern: ^sg-[0-9a-f]+$
                  type: string
                maxItems: 16
                type: array
              spot:
                description: |-
                  If set, even to `{}`, the instance is a Spot Instance. EC2 terminates the instance when it reclaims
                  the capacity.
                properties:
                  fallbackToOnDemand:
                    description: Launches an on-demand instance if the cloud refuses every spot candidate.
                    type: boolean
                  maxPrice:
                    description: >-
                      The maximum price per hour in US dollars, such as `"0.05"`. Defaults to the
                      on-demand price.
                    maxLength: 16
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                type: object
              subnetID:
                description: |-
                  The ID of the subnet, which also determines the availability zone. Set either this field or
                  `subnetIDs`.
                maxLength: 64
                pattern: ^subnet-[0-9a-f]+$
                type: string
              subnetIDs:
                description: |-
                  The IDs of subnets in order of preference. If the Machine has a `failureDomain`, only the subnets in
                  that zone are used.
                items:
                  maxLength: 64
                  pattern: ^subnet-[0-9a-f]+$
                  type: string
                maxItems: 16
                minItems: 1
                type: array
              tags:
                additionalProperties:
                  maxLength: 256
                  type: string
                description: Tags for the instance, its volumes and its network interface.
                maxProperties: 40
                type: object
            required:
            - region
            type: object
            x-kubernetes-validations:
            - message: "additionalVolumes cannot be changed: replace the Machine"
              rule: "has(self.additionalVolumes) ? has(oldSelf.additionalVolumes) && self.additionalVolumes == oldSelf.additionalVolumes : !has(oldSelf.additionalVolumes)"
            - message: "capacityReservation cannot be changed: replace the Machine"
              rule: "has(self.capacityReservation) ? has(oldSelf.capacityReservation) && self.capacityReservation == oldSelf.capacityReservation : !has(oldSelf.capacityReservation)"
            - message: "imageID cannot be changed: replace the Machine"
              rule: "has(self.imageID) ? has(oldSelf.imageID) && self.imageID == oldSelf.imageID : !has(oldSelf.imageID)"
            - message: "imageSSMParameter cannot be changed: replace the Machine"
              rule: "has(self.imageSSMParameter) ? has(oldSelf.imageSSMParameter) && self.imageSSMParameter == oldSelf.imageSSMParameter : !has(oldSelf.imageSSMParameter)"
            - message: "instanceProfile cannot be changed: replace the Machine"
              rule: "has(self.instanceProfile) ? has(oldSelf.instanceProfile) && self.instanceProfile == oldSelf.instanceProfile : !has(oldSelf.instanceProfile)"
            - message: "instanceType cannot be changed: replace the Machine"
              rule: "has(self.instanceType) ? has(oldSelf.instanceType) && self.instanceType == oldSelf.instanceType : !has(oldSelf.instanceType)"
            - message: "instanceTypes cannot be changed: replace the Machine"
              rule: "has(self.instanceTypes) ? has(oldSelf.instanceTypes) && self.instanceTypes == oldSelf.instanceTypes : !has(oldSelf.instanceTypes)"
            - message: "keyName cannot be changed: replace the Machine"
              rule: "has(self.keyName) ? has(oldSelf.keyName) && self.keyName == oldSelf.keyName : !has(oldSelf.keyName)"
            - message: "metadataHopLimit cannot be changed: replace the Machine"
              rule: "has(self.metadataHopLimit) ? has(oldSelf.metadataHopLimit) && self.metadataHopLimit == oldSelf.metadataHopLimit : !has(oldSelf.metadataHopLimit)"
            - message: "placementGroup cannot be changed: replace the Machine"
              rule: "has(self.placementGroup) ? has(oldSelf.placementGroup) && self.placementGroup == oldSelf.placementGroup : !has(oldSelf.placementGroup)"
            - message: "publicIP cannot be changed: replace the Machine"
              rule: "has(self.publicIP) ? has(oldSelf.publicIP) && self.publicIP == oldSelf.publicIP : !has(oldSelf.publicIP)"
            - message: "region cannot be changed: replace the Machine"
              rule: "has(self.region) ? has(oldSelf.region) && self.region == oldSelf.region : !has(oldSelf.region)"
            - message: "rootVolume cannot be changed: replace the Machine"
              rule: "has(self.rootVolume) ? has(oldSelf.rootVolume) && self.rootVolume == oldSelf.rootVolume : !has(oldSelf.rootVolume)"
            - message: "securityGroupIDs cannot be changed: replace the Machine"
              rule: "has(self.securityGroupIDs) ? has(oldSelf.securityGroupIDs) && self.securityGroupIDs == oldSelf.securityGroupIDs : !has(oldSelf.securityGroupIDs)"
            - message: "spot cannot be changed: replace the Machine"
              rule: "has(self.spot) ? has(oldSelf.spot) && self.spot == oldSelf.spot : !has(oldSelf.spot)"
            - message: "subnetID cannot be changed: replace the Machine"
              rule: "has(self.subnetID) ? has(oldSelf.subnetID) && self.subnetID == oldSelf.subnetID : !has(oldSelf.subnetID)"
            - message: "subnetIDs cannot be changed: replace the Machine"
              rule: "has(self.subnetIDs) ? has(oldSelf.subnetIDs) && self.subnetIDs == oldSelf.subnetIDs : !has(oldSelf.subnetIDs)"
            - message: "tags cannot be changed: replace the Machine"
              rule: "has(self.tags) ? has(oldSelf.tags) && self.tags == oldSelf.tags : !has(oldSelf.tags)"
            - message: set exactly one of imageID and imageSSMParameter
              rule: has(self.imageID) != has(self.imageSSMParameter)
            - message: set exactly one of instanceType and instanceTypes
              rule: has(self.instanceType) != has(self.instanceTypes)
            - message: set exactly one of subnetID and subnetIDs
              rule: has(self.subnetID) != has(self.subnetIDs)
            - message: instanceTypes must not have duplicates
              rule: "!has(self.instanceTypes) || self.instanceTypes.all(a, self.instanceTypes.exists_one(b, a == b))"
            - message: subnetIDs must not have duplicates
              rule: "!has(self.subnetIDs) || self.subnetIDs.all(a, self.subnetIDs.exists_one(b, a == b))"
            - message: additionalVolumes.deviceName must not have duplicates
              rule: "!has(self.additionalVolumes) || self.additionalVolumes.all(a, self.additionalVolumes.exists_one(b, a.deviceName == b.deviceName))"
            - message: "a spot instance cannot use capacityReservation: remove spot, or set spot.fallbackToOnDemand"
              rule: "!has(self.capacityReservation) || !has(self.spot) || has(self.spot.fallbackToOnDemand) && self.spot.fallbackToOnDemand"
          status:
            description: The observed state of the instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: An address of an instance.
                  properties:
                    address:
                      description: The IP address, host name or DNS name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: The `Ready` condition says whether the instance is running, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: The provisioning steps that have completed. A completed step is never reset.
                properties:
                  provisioned:
                    description: True once the instance has been observed running.
                    type: boolean
                type: object
              launched:
                description: What the cloud launched.
                properties:
                  instanceType:
                    description: The instance type on EC2, or the VM size on Azure.
                    type: string
                  spot:
                    description: Whether the instance is a spot instance.
                    type: boolean
                  subnetID:
                    description: The ID of the subnet.
                    type: string
                  zone:
                    description: The availability zone, if it is known.
                    type: string
                required:
                - instanceType
                type: object
              refused:
                description: >-
                  The candidates that were passed over because the cloud had refused them. At
                  most 16 are listed.
                items:
                  description: >-
                    A candidate that was passed over because the cloud had refused it, for this
                    Machine or for another one.
                  properties:
                    instanceType:
                      description: The instance type on EC2, or the VM size on Azure.
                      type: string
                    message:
                      description: The cloud's error code and message.
                      type: string
                    spot:
                      description: Whether the instance is a spot instance.
                      type: boolean
                    subnetID:
                      description: The ID of the subnet.
                      type: string
                    time:
                      description: When the cloud refused.
                      format: date-time
                      type: string
                    zone:
                      description: The availability zone, if it is known.
                      type: string
                  required:
                  - instanceType
                  - message
                  - time
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Ec2Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: ec2machinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: EC2MachineTemplate
    plural: ec2machinetemplates
    singular: ec2machinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A template from which a MachineSet or MachineDeployment clones its EC2Machines.
        properties:
          spec:
            description: A template from which EC2Machines are cloned.
            properties:
              template:
                description: The EC2Machine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each clone. This field is immutable, because a change would not
                      start a rollout.
                    properties:
                      additionalVolumes:
                        description: |-
                          More EBS volumes, which are always deleted with the instance. An entry for a device that the image
                          already has overrides the settings of that volume.
                        items:
                          description: An EBS volume other than the root volume.
                          properties:
                            deviceName:
                              description: |-
                                The device, such as `/dev/sdf`. A device that the image does not have needs `sizeGiB`, and its `type`
                                defaults to `gp3`.
                              maxLength: 16
                              pattern: ^/dev/(sd|xvd)[a-z]{1,2}$
                              type: string
                            encrypted:
                              description: Whether the volume is encrypted. Defaults to true if `kmsKeyID` is set.
                              type: boolean
                            iops:
                              description: The provisioned I/O operations per second.
                              format: int32
                              minimum: 1.0
                              type: integer
                            kmsKeyID:
                              description: The KMS key that encrypts the volume.
                              maxLength: 2048
                              minLength: 1
                              type: string
                            sizeGiB:
                              description: >-
                                The size of the volume in GiB. It must be at least the size of the image's
                                volume.
                              format: int32
                              minimum: 1.0
                              type: integer
                            throughput:
                              description: The provisioned throughput in MiB per second.
                              format: int32
                              minimum: 1.0
                              type: integer
                            type:
                              description: The volume type, such as `gp3`.
                              maxLength: 32
                              minLength: 1
                              type: string
                          required:
                          - deviceName
                          type: object
                        maxItems: 16
                        type: array
                      capacityReservation:
                        description: |-
                          The ID of a capacity reservation, or the ARN of a resource group of reservations. Only an on-demand
                          instance can use a reservation.
                        maxLength: 512
                        pattern: ^(cr-[0-9a-f]+|arn:[-a-z]+:resource-groups:.+)$
                        type: string
                      credentialsSecretName:
                        description: |-
                          The name of a Secret in this namespace that has the keys `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`
                          and optionally `AWS_SESSION_TOKEN`. If unset, the controller uses its own credentials, if this
                          namespace is allowed to use them.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      imageID:
                        description: The ID of the AMI. Set either this field or `imageSSMParameter`.
                        maxLength: 64
                        pattern: ^ami-[0-9a-f]+$
                        type: string
                      imageSSMParameter:
                        description: |-
                          The name or ARN of a Systems Manager parameter whose value is the ID of the AMI. The parameter is read
                          once for a template, so that all of the template's Machines have the same image.
                        maxLength: 2048
                        pattern: ^[-A-Za-z0-9_./:]+$
                        type: string
                      instanceProfile:
                        description: The name or ARN of an IAM instance profile.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      instanceType:
                        description: >-
                          The instance type, such as `m7g.large`. Set either this field or
                          `instanceTypes`.
                        maxLength: 64
                        pattern: ^[a-z0-9][-a-z0-9]*\.[-a-z0-9]+$
                        type: string
                      instanceTypes:
                        description: >-
                          Instance types in order of preference. The next type is tried if EC2 refuses a
                          type in every subnet.
                        items:
                          maxLength: 64
                          pattern: ^[a-z0-9][-a-z0-9]*\.[-a-z0-9]+$
                          type: string
                        maxItems: 20
                        minItems: 1
                        type: array
                      keyName:
                        description: The name of the EC2 key pair for SSH.
                        maxLength: 255
                        minLength: 1
                        type: string
                      metadataHopLimit:
                        description: |-
                          The hop limit for responses from the instance metadata service. Defaults to 1, which prevents Pods
                          that do not use the host network from reading the instance's IAM credentials and user data. IMDSv2 is
                          always required.
                        format: int32
                        maximum: 64.0
                        minimum: 1.0
                        type: integer
                      placementGroup:
                        description: The name or ID of an existing placement group.
                        maxLength: 255
                        minLength: 1
                        type: string
                      providerID:
                        description: |-
                          The instance's provider ID. The controller sets this field, and never uses it as proof of which
                          instance it owns.
                        maxLength: 512
                        minLength: 1
                        type: string
                      publicIP:
                        description: >-
                          Whether the instance gets a public IPv4 address. Defaults to the subnet's
                          setting.
                        type: boolean
                      region:
                        description: The AWS region, such as `eu-west-1`.
                        maxLength: 32
                        pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                        type: string
                      rootVolume:
                        description: |-
                          Overrides the settings of the image's root volume. Every volume that comes from the image is deleted
                          with the instance.
                        properties:
                          encrypted:
                            description: Whether the volume is encrypted. Defaults to true if `kmsKeyID` is set.
                            type: boolean
                          iops:
                            description: The provisioned I/O operations per second.
                            format: int32
                            minimum: 1.0
                            type: integer
                          kmsKeyID:
                            description: The KMS key that encrypts the volume.
                            maxLength: 2048
                            minLength: 1
                            type: string
                          sizeGiB:
                            description: >-
                              The size of the volume in GiB. It must be at least the size of the image's
                              volume.
                            format: int32
                            minimum: 1.0
                            type: integer
                          throughput:
                            description: The provisioned throughput in MiB per second.
                            format: int32
                            minimum: 1.0
                            type: integer
                          type:
                            description: The volume type, such as `gp3`.
                            maxLength: 32
                            minLength: 1
                            type: string
                        type: object
                      securityGroupIDs:
                        description: >-
                          The IDs of the security groups. Defaults to the default security group of the
                          subnet's VPC.
                        items:
                          maxLength: 64
                          pattern: ^sg-[0-9a-f]+$
                          type: string
                        maxItems: 16
                        type: array
                      spot:
                        description: |-
                          If set, even to `{}`, the instance is a Spot Instance. EC2 terminates the instance when it reclaims
                          the capacity.
                        properties:
                          fallbackToOnDemand:
                            description: Launches an on-demand instance if the cloud refuses every spot candidate.
                            type: boolean
                          maxPrice:
                            description: >-
                              The maximum price per hour in US dollars, such as `"0.05"`. Defaults to the
                              on-demand price.
                            maxLength: 16
                            pattern: ^[0-9]+(\.[0-9]+)?$
                            type: string
                        type: object
                      subnetID:
                        description: |-
                          The ID of the subnet, which also determines the availability zone. Set either this field or
                          `subnetIDs`.
                        maxLength: 64
                        pattern: ^subnet-[0-9a-f]+$
                        type: string
                      subnetIDs:
                        description: |-
                          The IDs of subnets in order of preference. If the Machine has a `failureDomain`, only the subnets in
                          that zone are used.
                        items:
                          maxLength: 64
                          pattern: ^subnet-[0-9a-f]+$
                          type: string
                        maxItems: 16
                        minItems: 1
                        type: array
                      tags:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Tags for the instance, its volumes and its network interface.
                        maxProperties: 40
                        type: object
                    required:
                    - region
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of imageID and imageSSMParameter
                      rule: has(self.imageID) != has(self.imageSSMParameter)
                    - message: set exactly one of instanceType and instanceTypes
                      rule: has(self.instanceType) != has(self.instanceTypes)
                    - message: set exactly one of subnetID and subnetIDs
                      rule: has(self.subnetID) != has(self.subnetIDs)
                    - message: instanceTypes must not have duplicates
                      rule: "!has(self.instanceTypes) || self.instanceTypes.all(a, self.instanceTypes.exists_one(b, a == b))"
                    - message: subnetIDs must not have duplicates
                      rule: "!has(self.subnetIDs) || self.subnetIDs.all(a, self.subnetIDs.exists_one(b, a == b))"
                    - message: additionalVolumes.deviceName must not have duplicates
                      rule: "!has(self.additionalVolumes) || self.additionalVolumes.all(a, self.additionalVolumes.exists_one(b, a.deviceName == b.deviceName))"
                    - message: "a spot instance cannot use capacityReservation: remove spot, or set spot.fallbackToOnDemand"
                      rule: "!has(self.capacityReservation) || !has(self.spot) || has(self.spot.fallbackToOnDemand) && self.spot.fallbackToOnDemand"
                    - message: "a template cannot be changed: create a new template, and reference it from the MachineDeployment or MachineSet"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: Describes the Nodes that are created from this template.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each Node. cluster-autoscaler reads this field to scale a node
                  group up from zero.
                type: object
              nodeInfo:
                description: |-
                  The architecture and operating system of each Node. cluster-autoscaler reads this field to scale a
                  node group up from zero.
                properties:
                  architecture:
                    description: The CPU architecture, such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: The operating system, such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: Ec2MachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: azurevirtualmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: AzureVirtualMachine
    plural: azurevirtualmachines
    singular: azurevirtualmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.launched.instanceType
      name: Size
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Linux virtual machine on Azure.
        properties:
          spec:
            description: The configuration of the VM. Only `credentialsSecretName` can be changed.
            properties:
              acceleratedNetworking:
                description: >-
                  Enables accelerated networking on the network interface. The size and the image
                  must support it.
                type: boolean
              adminUsername:
                description: The user name of the administrator. Defaults to `azureuser`.
                maxLength: 64
                pattern: ^[a-z_][-a-z0-9_]*$
                type: string
              credentialsSecretName:
                description: |-
                  The name of a Secret in this namespace that has the keys `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and
                  `AZURE_CLIENT_SECRET`. If unset, the controller uses its own identity, if this namespace is allowed to
                  use that identity.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              dataDisks:
                description: Data disks. They are created and deleted with the VM.
                items:
                  description: A managed data disk. Azure chooses the value of each unset field.
                  properties:
                    caching:
                      description: "Host caching: `None`, `ReadOnly` or `ReadWrite`."
                      enum:
                      - None
                      - ReadOnly
                      - ReadWrite
                      maxLength: 16
                      type: string
                    encryptionSetID:
                      description: The resource ID of a disk encryption set.
                      maxLength: 512
                      pattern: ^/[sS]ubscriptions/[^/]+/.+$
                      type: string
                    fromImage:
                      description: |-
                        Creates the disk from the image's data disk with the same `lun`. Otherwise the disk is empty. If
                        `dataDisks` is set, Azure requires an entry for each of the image's data disks.
                      type: boolean
                    lun:
                      description: The logical unit number, by which the operating system finds the disk.
                      format: int32
                      maximum: 63.0
                      minimum: 0.0
                      type: integer
                    sizeGiB:
                      description: The size of the disk in GiB. It is required for an empty disk.
                      format: int32
                      maximum: 65536.0
                      minimum: 1.0
                      type: integer
                    type:
                      description: The storage account type, such as `Premium_LRS`.
                      maxLength: 32
                      pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                      type: string
                  required:
                  - lun
                  type: object
                  x-kubernetes-validations:
                  - message: sizeGiB is required, unless fromImage is true
                    rule: has(self.sizeGiB) || has(self.fromImage) && self.fromImage
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: each data disk must have a different lun
                  rule: self.all(a, self.exists_one(b, a.lun == b.lun))
              identityIDs:
                description: The resource IDs of user-assigned identities.
                items:
                  maxLength: 512
                  pattern: ^/[sS]ubscriptions/[^/]+/.+$
                  type: string
                maxItems: 16
                type: array
              image:
                description: The VM image. Set exactly one of `id` and `marketplace`.
                maxProperties: 1
                minProperties: 1
                properties:
                  id:
                    description: |-
                      The resource ID of an image or of a gallery's image version, or an ID that begins with
                      `/SharedGalleries/` or `/CommunityGalleries/`.
                    maxLength: 512
                    pattern: ^/.+$
                    type: string
                  marketplace:
                    description: An image from the marketplace.
                    properties:
                      offer:
                        description: The image's offer, such as `ubuntu-24_04-lts`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      publisher:
                        description: The image's publisher, such as `Canonical`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      sku:
                        description: The image's SKU, such as `server`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      version:
                        description: The image's version, or `latest`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                    required:
                    - offer
                    - publisher
                    - sku
                    - version
                    type: object
                type: object
              ipForwarding:
                description: >-
                  Enables IP forwarding on the network interface. A routed Pod network needs IP
                  forwarding.
                type: boolean
              loadBalancerBackendPoolIDs:
                description: >-
                  The resource IDs of the load balancer backend pools that the network interface
                  joins.
                items:
                  maxLength: 512
                  pattern: ^/[sS]ubscriptions/[^/]+/.+$
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: must not contain duplicates
                  rule: self.all(a, self.exists_one(b, a == b))
              location:
                description: The Azure region, such as `westeurope`.
                maxLength: 64
                pattern: ^[a-z0-9]+$
                type: string
              osDisk:
                description: The OS disk. It is deleted with the VM.
                properties:
                  encryptionSetID:
                    description: The resource ID of a disk encryption set.
                    maxLength: 512
                    pattern: ^/[sS]ubscriptions/[^/]+/.+$
                    type: string
                  ephemeral:
                    description: |-
                      If set, even to `{}`, the disk is on the local storage of the VM's host. The size must have enough
                      local storage.
                    properties:
                      placement:
                        description: |-
                          The local storage to use: `CacheDisk`, `ResourceDisk` or `NvmeDisk`. By default, Azure chooses one
                          that the size has.
                        enum:
                        - CacheDisk
                        - ResourceDisk
                        - NvmeDisk
                        maxLength: 16
                        type: string
                    type: object
                  sizeGiB:
                    description: The size of the disk in GiB. It must be at least the size of the image.
                    format: int32
                    minimum: 1.0
                    type: integer
                  type:
                    description: The storage account type, such as `Premium_LRS`.
                    maxLength: 32
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                type: object
              providerID:
                description: |-
                  The instance's provider ID. The controller sets this field, and never uses it as proof of which
                  instance it owns.
                maxLength: 512
                minLength: 1
                type: string
              publicIP:
                description: |-
                  Gives the VM a Standard public IPv4 address, which is deleted with the VM. It allows outbound
                  connections, and inbound connections only as a network security group allows.
                type: boolean
              resourceGroup:
                description: The name of an existing resource group.
                maxLength: 90
                pattern: ^[-A-Za-z0-9_.()]*[-A-Za-z0-9_()]$
                type: string
              scaleSetID:
                description: >-
                  The resource ID of a scale set to add the VM to. The scale set must use
                  Flexible orchestration.
                maxLength: 512
                pattern: ^/[sS]ubscriptions/[^/]+/.+$
                type: string
              securityGroupID:
                description: The resource ID of a network security group for the network interface.
                maxLength: 512
                pattern: ^/[sS]ubscriptions/[^/]+/.+$
                type: string
              size:
                description: The VM size, such as `Standard_D4s_v5`. Set exactly one of `size` and `sizes`.
                maxLength: 64
                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                type: string
              sizes:
                description: >-
                  VM sizes, in the order in which they are tried if Azure has no capacity or
                  quota.
                items:
                  maxLength: 64
                  pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                  type: string
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: must not contain duplicates
                  rule: self.all(a, self.exists_one(b, a == b))
              spot:
                description: >-
                  If set, even to `{}`, the VM is a Spot VM. Azure deletes the VM when it evicts
                  the VM.
                properties:
                  fallbackToOnDemand:
                    description: Launches an on-demand instance if the cloud refuses every spot candidate.
                    type: boolean
                  maxPrice:
                    description: >-
                      The maximum price per hour in US dollars, such as `"0.05"`. Defaults to the
                      on-demand price.
                    maxLength: 16
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                type: object
              sshPublicKey:
                description: |-
                  The administrator's SSH public key, in the format of `authorized_keys`. Azure requires a way to log in
                  to every VM.
                maxLength: 8192
                pattern: ^ssh-
                type: string
              subnetID:
                description: The subnet's resource ID.
                maxLength: 512
                pattern: ^/[sS]ubscriptions/[^/]+/.+$
                type: string
              subscriptionID:
                description: The subscription's GUID.
                maxLength: 36
                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                type: string
              systemAssignedIdentity:
                description: Gives the VM a system-assigned managed identity.
                type: boolean
              tags:
                additionalProperties:
                  maxLength: 256
                  type: string
                description: Tags for the VM, its network interface and its public IP address.
                maxProperties: 40
                type: object
              trustedLaunch:
                description: Enables secure boot and a virtual TPM. Some images require these features.
                type: boolean
              zone:
                description: An availability zone, such as `"1"`. Set at most one of `zone` and `zones`.
                maxLength: 2
                pattern: ^[0-9]+$
                type: string
              zones:
                description: |-
                  Availability zones, in the order in which they are tried if Azure has no capacity. A Machine's
                  `failureDomain` selects one of them.
                items:
                  maxLength: 2
                  pattern: ^[0-9]+$
                  type: string
                maxItems: 8
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: must not contain duplicates
                  rule: self.all(a, self.exists_one(b, a == b))
            required:
            - image
            - location
            - resourceGroup
            - sshPublicKey
            - subnetID
            - subscriptionID
            type: object
            x-kubernetes-validations:
            - message: "acceleratedNetworking cannot be changed: replace the Machine"
              rule: "has(self.acceleratedNetworking) ? has(oldSelf.acceleratedNetworking) && self.acceleratedNetworking == oldSelf.acceleratedNetworking : !has(oldSelf.acceleratedNetworking)"
            - message: "adminUsername cannot be changed: replace the Machine"
              rule: "has(self.adminUsername) ? has(oldSelf.adminUsername) && self.adminUsername == oldSelf.adminUsername : !has(oldSelf.adminUsername)"
            - message: "dataDisks cannot be changed: replace the Machine"
              rule: "has(self.dataDisks) ? has(oldSelf.dataDisks) && self.dataDisks == oldSelf.dataDisks : !has(oldSelf.dataDisks)"
            - message: "identityIDs cannot be changed: replace the Machine"
              rule: "has(self.identityIDs) ? has(oldSelf.identityIDs) && self.identityIDs == oldSelf.identityIDs : !has(oldSelf.identityIDs)"
            - message: "image cannot be changed: replace the Machine"
              rule: "has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)"
            - message: "ipForwarding cannot be changed: replace the Machine"
              rule: "has(self.ipForwarding) ? has(oldSelf.ipForwarding) && self.ipForwarding == oldSelf.ipForwarding : !has(oldSelf.ipForwarding)"
            - message: "loadBalancerBackendPoolIDs cannot be changed: replace the Machine"
              rule: "has(self.loadBalancerBackendPoolIDs) ? has(oldSelf.loadBalancerBackendPoolIDs) && self.loadBalancerBackendPoolIDs == oldSelf.loadBalancerBackendPoolIDs : !has(oldSelf.loadBalancerBackendPoolIDs)"
            - message: "location cannot be changed: replace the Machine"
              rule: "has(self.location) ? has(oldSelf.location) && self.location == oldSelf.location : !has(oldSelf.location)"
            - message: "osDisk cannot be changed: replace the Machine"
              rule: "has(self.osDisk) ? has(oldSelf.osDisk) && self.osDisk == oldSelf.osDisk : !has(oldSelf.osDisk)"
            - message: "publicIP cannot be changed: replace the Machine"
              rule: "has(self.publicIP) ? has(oldSelf.publicIP) && self.publicIP == oldSelf.publicIP : !has(oldSelf.publicIP)"
            - message: "resourceGroup cannot be changed: replace the Machine"
              rule: "has(self.resourceGroup) ? has(oldSelf.resourceGroup) && self.resourceGroup == oldSelf.resourceGroup : !has(oldSelf.resourceGroup)"
            - message: "scaleSetID cannot be changed: replace the Machine"
              rule: "has(self.scaleSetID) ? has(oldSelf.scaleSetID) && self.scaleSetID == oldSelf.scaleSetID : !has(oldSelf.scaleSetID)"
            - message: "securityGroupID cannot be changed: replace the Machine"
              rule: "has(self.securityGroupID) ? has(oldSelf.securityGroupID) && self.securityGroupID == oldSelf.securityGroupID : !has(oldSelf.securityGroupID)"
            - message: "size cannot be changed: replace the Machine"
              rule: "has(self.size) ? has(oldSelf.size) && self.size == oldSelf.size : !has(oldSelf.size)"
            - message: "sizes cannot be changed: replace the Machine"
              rule: "has(self.sizes) ? has(oldSelf.sizes) && self.sizes == oldSelf.sizes : !has(oldSelf.sizes)"
            - message: "spot cannot be changed: replace the Machine"
              rule: "has(self.spot) ? has(oldSelf.spot) && self.spot == oldSelf.spot : !has(oldSelf.spot)"
            - message: "sshPublicKey cannot be changed: replace the Machine"
              rule: "has(self.sshPublicKey) ? has(oldSelf.sshPublicKey) && self.sshPublicKey == oldSelf.sshPublicKey : !has(oldSelf.sshPublicKey)"
            - message: "subnetID cannot be changed: replace the Machine"
              rule: "has(self.subnetID) ? has(oldSelf.subnetID) && self.subnetID == oldSelf.subnetID : !has(oldSelf.subnetID)"
            - message: "subscriptionID cannot be changed: replace the Machine"
              rule: "has(self.subscriptionID) ? has(oldSelf.subscriptionID) && self.subscriptionID == oldSelf.subscriptionID : !has(oldSelf.subscriptionID)"
            - message: "systemAssignedIdentity cannot be changed: replace the Machine"
              rule: "has(self.systemAssignedIdentity) ? has(oldSelf.systemAssignedIdentity) && self.systemAssignedIdentity == oldSelf.systemAssignedIdentity : !has(oldSelf.systemAssignedIdentity)"
            - message: "tags cannot be changed: replace the Machine"
              rule: "has(self.tags) ? has(oldSelf.tags) && self.tags == oldSelf.tags : !has(oldSelf.tags)"
            - message: "trustedLaunch cannot be changed: replace the Machine"
              rule: "has(self.trustedLaunch) ? has(oldSelf.trustedLaunch) && self.trustedLaunch == oldSelf.trustedLaunch : !has(oldSelf.trustedLaunch)"
            - message: "zone cannot be changed: replace the Machine"
              rule: "has(self.zone) ? has(oldSelf.zone) && self.zone == oldSelf.zone : !has(oldSelf.zone)"
            - message: "zones cannot be changed: replace the Machine"
              rule: "has(self.zones) ? has(oldSelf.zones) && self.zones == oldSelf.zones : !has(oldSelf.zones)"
            - message: set exactly one of size and sizes
              rule: has(self.size) != has(self.sizes)
            - message: set at most one of zone and zones
              rule: "!has(self.zone) || !has(self.zones)"
          status:
            description: The observed state of the instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: An address of an instance.
                  properties:
                    address:
                      description: The IP address, host name or DNS name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: The type of the address.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: The `Ready` condition says whether the instance is running, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: The provisioning steps that have completed. A completed step is never reset.
                properties:
                  provisioned:
                    description: True once the instance has been observed running.
                    type: boolean
                type: object
              launched:
                description: What the cloud launched.
                properties:
                  instanceType:
                    description: The instance type on EC2, or the VM size on Azure.
                    type: string
                  spot:
                    description: Whether the instance is a spot instance.
                    type: boolean
                  subnetID:
                    description: The ID of the subnet.
                    type: string
                  zone:
                    description: The availability zone, if it is known.
                    type: string
                required:
                - instanceType
                type: object
              refused:
                description: >-
                  The candidates that were passed over because the cloud had refused them. At
                  most 16 are listed.
                items:
                  description: >-
                    A candidate that was passed over because the cloud had refused it, for this
                    Machine or for another one.
                  properties:
                    instanceType:
                      description: The instance type on EC2, or the VM size on Azure.
                      type: string
                    message:
                      description: The cloud's error code and message.
                      type: string
                    spot:
                      description: Whether the instance is a spot instance.
                      type: boolean
                    subnetID:
                      description: The ID of the subnet.
                      type: string
                    time:
                      description: When the cloud refused.
                      format: date-time
                      type: string
                    zone:
                      description: The availability zone, if it is known.
                      type: string
                  required:
                  - instanceType
                  - message
                  - time
                  type: object
                type: array
            type: object
        required:
        - spec
        title: AzureVirtualMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: azurevirtualmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: AzureVirtualMachineTemplate
    plural: azurevirtualmachinetemplates
    singular: azurevirtualmachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A template from which a MachineSet or MachineDeployment clones its
          AzureVirtualMachines.
        properties:
          spec:
            description: A template from which AzureVirtualMachines are cloned.
            properties:
              template:
                description: The AzureVirtualMachine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each clone. This field is immutable, because a change would not
                      start a rollout.
                    properties:
                      acceleratedNetworking:
                        description: >-
                          Enables accelerated networking on the network interface. The size and the image
                          must support it.
                        type: boolean
                      adminUsername:
                        description: The user name of the administrator. Defaults to `azureuser`.
                        maxLength: 64
                        pattern: ^[a-z_][-a-z0-9_]*$
                        type: string
                      credentialsSecretName:
                        description: |-
                          The name of a Secret in this namespace that has the keys `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and
                          `AZURE_CLIENT_SECRET`. If unset, the controller uses its own identity, if this namespace is allowed to
                          use that identity.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      dataDisks:
                        description: Data disks. They are created and deleted with the VM.
                        items:
                          description: A managed data disk. Azure chooses the value of each unset field.
                          properties:
                            caching:
                              description: "Host caching: `None`, `ReadOnly` or `ReadWrite`."
                              enum:
                              - None
                              - ReadOnly
                              - ReadWrite
                              maxLength: 16
                              type: string
                            encryptionSetID:
                              description: The resource ID of a disk encryption set.
                              maxLength: 512
                              pattern: ^/[sS]ubscriptions/[^/]+/.+$
                              type: string
                            fromImage:
                              description: |-
                                Creates the disk from the image's data disk with the same `lun`. Otherwise the disk is empty. If
                                `dataDisks` is set, Azure requires an entry for each of the image's data disks.
                              type: boolean
                            lun:
                              description: The logical unit number, by which the operating system finds the disk.
                              format: int32
                              maximum: 63.0
                              minimum: 0.0
                              type: integer
                            sizeGiB:
                              description: The size of the disk in GiB. It is required for an empty disk.
                              format: int32
                              maximum: 65536.0
                              minimum: 1.0
                              type: integer
                            type:
                              description: The storage account type, such as `Premium_LRS`.
                              maxLength: 32
                              pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                              type: string
                          required:
                          - lun
                          type: object
                          x-kubernetes-validations:
                          - message: sizeGiB is required, unless fromImage is true
                            rule: has(self.sizeGiB) || has(self.fromImage) && self.fromImage
                        maxItems: 16
                        type: array
                        x-kubernetes-validations:
                        - message: each data disk must have a different lun
                          rule: self.all(a, self.exists_one(b, a.lun == b.lun))
                      identityIDs:
                        description: The resource IDs of user-assigned identities.
                        items:
                          maxLength: 512
                          pattern: ^/[sS]ubscriptions/[^/]+/.+$
                          type: string
                        maxItems: 16
                        type: array
                      image:
                        description: The VM image. Set exactly one of `id` and `marketplace`.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          id:
                            description: |-
                              The resource ID of an image or of a gallery's image version, or an ID that begins with
                              `/SharedGalleries/` or `/CommunityGalleries/`.
                            maxLength: 512
                            pattern: ^/.+$
                            type: string
                          marketplace:
                            description: An image from the marketplace.
                            properties:
                              offer:
                                description: The image's offer, such as `ubuntu-24_04-lts`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                              publisher:
                                description: The image's publisher, such as `Canonical`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                              sku:
                                description: The image's SKU, such as `server`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                              version:
                                description: The image's version, or `latest`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                            required:
                            - offer
                            - publisher
                            - sku
                            - version
                            type: object
                        type: object
                      ipForwarding:
                        description: >-
                          Enables IP forwarding on the network interface. A routed Pod network needs IP
                          forwarding.
                        type: boolean
                      loadBalancerBackendPoolIDs:
                        description: >-
                          The resource IDs of the load balancer backend pools that the network interface
                          joins.
                        items:
                          maxLength: 512
                          pattern: ^/[sS]ubscriptions/[^/]+/.+$
                          type: string
                        maxItems: 8
                        type: array
                        x-kubernetes-validations:
                        - message: must not contain duplicates
                          rule: self.all(a, self.exists_one(b, a == b))
                      location:
                        description: The Azure region, such as `westeurope`.
                        maxLength: 64
                        pattern: ^[a-z0-9]+$
                        type: string
                      osDisk:
                        description: The OS disk. It is deleted with the VM.
                        properties:
                          encryptionSetID:
                            description: The resource ID of a disk encryption set.
                            maxLength: 512
                            pattern: ^/[sS]ubscriptions/[^/]+/.+$
                            type: string
                          ephemeral:
                            description: |-
                              If set, even to `{}`, the disk is on the local storage of the VM's host. The size must have enough
                              local storage.
                            properties:
                              placement:
                                description: |-
                                  The local storage to use: `CacheDisk`, `ResourceDisk` or `NvmeDisk`. By default, Azure chooses one
                                  that the size has.
                                enum:
                                - CacheDisk
                                - ResourceDisk
                                - NvmeDisk
                                maxLength: 16
                                type: string
                            type: object
                          sizeGiB:
                            description: The size of the disk in GiB. It must be at least the size of the image.
                            format: int32
                            minimum: 1.0
                            type: integer
                          type:
                            description: The storage account type, such as `Premium_LRS`.
                            maxLength: 32
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                            type: string
                        type: object
                      providerID:
                        description: |-
                          The instance's provider ID. The controller sets this field, and never uses it as proof of which
                          instance it owns.
                        maxLength: 512
                        minLength: 1
                        type: string
                      publicIP:
                        description: |-
                          Gives the VM a Standard public IPv4 address, which is deleted with the VM. It allows outbound
                          connections, and inbound connections only as a network security group allows.
                        type: boolean
                      resourceGroup:
                        description: The name of an existing resource group.
                        maxLength: 90
                        pattern: ^[-A-Za-z0-9_.()]*[-A-Za-z0-9_()]$
                        type: string
                      scaleSetID:
                        description: >-
                          The resource ID of a scale set to add the VM to. The scale set must use
                          Flexible orchestration.
                        maxLength: 512
                        pattern: ^/[sS]ubscriptions/[^/]+/.+$
                        type: string
                      securityGroupID:
                        description: The resource ID of a network security group for the network interface.
                        maxLength: 512
                        pattern: ^/[sS]ubscriptions/[^/]+/.+$
                        type: string
                      size:
                        description: The VM size, such as `Standard_D4s_v5`. Set exactly one of `size` and `sizes`.
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      sizes:
                        description: >-
                          VM sizes, in the order in which they are tried if Azure has no capacity or
                          quota.
                        items:
                          maxLength: 64
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                          type: string
                        maxItems: 16
                        minItems: 1
                        type: array
                        x-kubernetes-validations:
                        - message: must not contain duplicates
                          rule: self.all(a, self.exists_one(b, a == b))
                      spot:
                        description: >-
                          If set, even to `{}`, the VM is a Spot VM. Azure deletes the VM when it evicts
                          the VM.
                        properties:
                          fallbackToOnDemand:
                            description: Launches an on-demand instance if the cloud refuses every spot candidate.
                            type: boolean
                          maxPrice:
                            description: >-
                              The maximum price per hour in US dollars, such as `"0.05"`. Defaults to the
                              on-demand price.
                            maxLength: 16
                            pattern: ^[0-9]+(\.[0-9]+)?$
                            type: string
                        type: object
                      sshPublicKey:
                        description: |-
                          The administrator's SSH public key, in the format of `authorized_keys`. Azure requires a way to log in
                          to every VM.
                        maxLength: 8192
                        pattern: ^ssh-
                        type: string
                      subnetID:
                        description: The subnet's resource ID.
                        maxLength: 512
                        pattern: ^/[sS]ubscriptions/[^/]+/.+$
                        type: string
                      subscriptionID:
                        description: The subscription's GUID.
                        maxLength: 36
                        pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                        type: string
                      systemAssignedIdentity:
                        description: Gives the VM a system-assigned managed identity.
                        type: boolean
                      tags:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Tags for the VM, its network interface and its public IP address.
                        maxProperties: 40
                        type: object
                      trustedLaunch:
                        description: Enables secure boot and a virtual TPM. Some images require these features.
                        type: boolean
                      zone:
                        description: An availability zone, such as `"1"`. Set at most one of `zone` and `zones`.
                        maxLength: 2
                        pattern: ^[0-9]+$
                        type: string
                      zones:
                        description: |-
                          Availability zones, in the order in which they are tried if Azure has no capacity. A Machine's
                          `failureDomain` selects one of them.
                        items:
                          maxLength: 2
                          pattern: ^[0-9]+$
                          type: string
                        maxItems: 8
                        minItems: 1
                        type: array
                        x-kubernetes-validations:
                        - message: must not contain duplicates
                          rule: self.all(a, self.exists_one(b, a == b))
                    required:
                    - image
                    - location
                    - resourceGroup
                    - sshPublicKey
                    - subnetID
                    - subscriptionID
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of size and sizes
                      rule: has(self.size) != has(self.sizes)
                    - message: set at most one of zone and zones
                      rule: "!has(self.zone) || !has(self.zones)"
                    - message: "a template cannot be changed: create a new template, and reference it from the MachineDeployment or MachineSet"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: Describes the Nodes that are created from this template.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each Node. cluster-autoscaler reads this field to scale a node
                  group up from zero.
                type: object
              nodeInfo:
                description: |-
                  The architecture and operating system of each Node. cluster-autoscaler reads this field to scale a
                  node group up from zero.
                properties:
                  architecture:
                    description: The CPU architecture, such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: The operating system, such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: AzureVirtualMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: joinconfigs.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: JoinConfig
    plural: joinconfigs
    singular: joinconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.dataSecretName
      name: Secret
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Bootstrap data for one worker Machine: a kubeadm join with a pinned CA, and a token that is revoked once it is used."
        properties:
          spec:
            description: >-
              The settings for a Machine's bootstrap data. The controller reads them only
              when it generates the data.
            properties:
              dataTemplate:
                description: |-
                  A template for custom bootstrap data. The controller replaces `{{ join.endpoint }}`, `{{ join.caHash
                  }}`, `{{ join.token }}` and `{{ join.machineName }}` with their values.
                maxLength: 65536
                minLength: 1
                type: string
              format:
                description: |-
                  The format of the bootstrap data. `Script` is a shell script, which cloud-init can also run.
                  `CloudInit` wraps the script in a `#cloud-config` document. Defaults to `Script` for built-in
                  infrastructure kinds, and to `CloudInit` for external providers.
                enum:
                - Script
                - CloudInit
                type: string
              ignorePreflightErrors:
                description: >-
                  The kubeadm preflight checks, such as `Swap`, whose errors are treated as
                  warnings.
                items:
                  maxLength: 256
                  pattern: ^[-A-Za-z0-9_./]+$
                  type: string
                maxItems: 64
                type: array
              kubeletArgs:
                description: Additional arguments for the kubelet.
                items:
                  description: A kubelet argument in the form `--name=value`.
                  properties:
                    name:
                      description: The argument's name, without the leading dashes.
                      maxLength: 128
                      pattern: ^[a-z][-a-z0-9]*$
                      type: string
                      x-kubernetes-validations:
                      - message: use providerIDCommand, nodeName, nodeLabels or taints instead of this argument
                        rule: "!(self in ['provider-id', 'hostname-override', 'node-labels', 'register-with-taints'])"
                    value:
                      description: |-
                        The argument's value. It must not contain spaces or quotes, because kubeadm passes the value to
                        systemd, which would split it.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be ASCII, with no space, quote or backslash
                        rule: self.matches(r'^[\x21\x23-\x26\x28-\x5b\x5d-\x7e]*$')
                  required:
                  - name
                  - value
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              nodeLabels:
                additionalProperties:
                  type: string
                description: Labels for the kubelet to register with.
                maxProperties: 64
                type: object
              nodeName:
                description: |-
                  The Node's name. `{{ join.machineName }}` is replaced with the Machine's name. Defaults to the host
                  name. Do not set it for an Azure VM, because Azure's cloud provider needs the default.
                maxLength: 253
                minLength: 1
                type: string
              preCommands:
                description: |-
                  Commands to run as root before the join, each in its own shell. If a command fails, the instance does
                  not join.
                items:
                  maxLength: 16384
                  type: string
                maxItems: 64
                type: array
              providerIDCommand:
                description: |-
                  A command that prints the instance's provider ID, for the kubelet. Built-in infrastructure kinds do
                  not need this field.
                maxLength: 4096
                minLength: 1
                type: string
              taints:
                description: Taints for the kubelet to register with.
                items:
                  description: A taint that the Node has when it registers.
                  properties:
                    effect:
                      description: The effect of the taint on Pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      maxLength: 317
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    value:
                      description: The taint's value, if any.
                      maxLength: 63
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              tokenTTLSeconds:
                description: >-
                  How many seconds the bootstrap token stays valid if the controller stops
                  renewing it. Defaults to 900.
                format: int32
                maximum: 3600.0
                minimum: 5.0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: when dataTemplate is set, the only other allowed field is tokenTTLSeconds
              rule: "!has(self.dataTemplate) || !(has(self.format) || has(self.nodeName) || has(self.nodeLabels) || has(self.taints) || has(self.kubeletArgs) || has(self.preCommands) || has(self.ignorePreflightErrors) || has(self.providerIDCommand))"
          status:
            description: The observed state of a JoinConfig.
            properties:
              conditions:
                description: >-
                  The `Ready` condition says whether the bootstrap data has been written, and if
                  not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dataSecretName:
                description: The name of the Secret that holds the bootstrap data.
                type: string
              initialization:
                description: The initialization status that Cluster API's bootstrap contract requires.
                properties:
                  dataSecretCreated:
                    description: True once the Secret has been written and its bootstrap token is valid.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: JoinConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: joinconfigtemplates.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: JoinConfigTemplate
    plural: joinconfigtemplates
    singular: joinconfigtemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A template from which a MachineSet or MachineDeployment clones its JoinConfigs.
        properties:
          spec:
            description: A template from which JoinConfigs are cloned.
            properties:
              template:
                description: The JoinConfig to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of each clone. This field is immutable, because a change would not
                      start a rollout.
                    properties:
                      dataTemplate:
                        description: |-
                          A template for custom bootstrap data. The controller replaces `{{ join.endpoint }}`, `{{ join.caHash
                          }}`, `{{ join.token }}` and `{{ join.machineName }}` with their values.
                        maxLength: 65536
                        minLength: 1
                        type: string
                      format:
                        description: |-
                          The format of the bootstrap data. `Script` is a shell script, which cloud-init can also run.
                          `CloudInit` wraps the script in a `#cloud-config` document. Defaults to `Script` for built-in
                          infrastructure kinds, and to `CloudInit` for external providers.
                        enum:
                        - Script
                        - CloudInit
                        type: string
                      ignorePreflightErrors:
                        description: >-
                          The kubeadm preflight checks, such as `Swap`, whose errors are treated as
                          warnings.
                        items:
                          maxLength: 256
                          pattern: ^[-A-Za-z0-9_./]+$
                          type: string
                        maxItems: 64
                        type: array
                      kubeletArgs:
                        description: Additional arguments for the kubelet.
                        items:
                          description: A kubelet argument in the form `--name=value`.
                          properties:
                            name:
                              description: The argument's name, without the leading dashes.
                              maxLength: 128
                              pattern: ^[a-z][-a-z0-9]*$
                              type: string
                              x-kubernetes-validations:
                              - message: use providerIDCommand, nodeName, nodeLabels or taints instead of this argument
                                rule: "!(self in ['provider-id', 'hostname-override', 'node-labels', 'register-with-taints'])"
                            value:
                              description: |-
                                The argument's value. It must not contain spaces or quotes, because kubeadm passes the value to
                                systemd, which would split it.
                              maxLength: 1024
                              type: string
                              x-kubernetes-validations:
                              - message: must be ASCII, with no space, quote or backslash
                                rule: self.matches(r'^[\x21\x23-\x26\x28-\x5b\x5d-\x7e]*$')
                          required:
                          - name
                          - value
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      nodeLabels:
                        additionalProperties:
                          type: string
                        description: Labels for the kubelet to register with.
                        maxProperties: 64
                        type: object
                      nodeName:
                        description: |-
                          The Node's name. `{{ join.machineName }}` is replaced with the Machine's name. Defaults to the host
                          name. Do not set it for an Azure VM, because Azure's cloud provider needs the default.
                        maxLength: 253
                        minLength: 1
                        type: string
                      preCommands:
                        description: |-
                          Commands to run as root before the join, each in its own shell. If a command fails, the instance does
                          not join.
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 64
                        type: array
                      providerIDCommand:
                        description: |-
                          A command that prints the instance's provider ID, for the kubelet. Built-in infrastructure kinds do
                          not need this field.
                        maxLength: 4096
                        minLength: 1
                        type: string
                      taints:
                        description: Taints for the kubelet to register with.
                        items:
                          description: A taint that the Node has when it registers.
                          properties:
                            effect:
                              description: The effect of the taint on Pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            value:
                              description: The taint's value, if any.
                              maxLength: 63
                              pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      tokenTTLSeconds:
                        description: >-
                          How many seconds the bootstrap token stays valid if the controller stops
                          renewing it. Defaults to 900.
                        format: int32
                        maximum: 3600.0
                        minimum: 5.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: when dataTemplate is set, the only other allowed field is tokenTTLSeconds
                      rule: "!has(self.dataTemplate) || !(has(self.format) || has(self.nodeName) || has(self.nodeLabels) || has(self.taints) || has(self.kubeletArgs) || has(self.preCommands) || has(self.ignorePreflightErrors) || has(self.providerIDCommand))"
                    - message: "a template cannot be changed: create a new template, and reference it from the MachineDeployment or MachineSet"
                      rule: self == oldSelf
                required:
                - spec
                type: object
                x-kubernetes-validations:
                - message: >-
                    nodeName must contain {{ join.machineName }}, so that each Node has a different
                    name
                  rule: "!has(self.spec.nodeName) || self.spec.nodeName.contains('join.machineName')"
            required:
            - template
            type: object
        required:
        - spec
        title: JoinConfigTemplate
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: nodetombstones.machinist.cluster.x-k8s.io
spec:
  group: machinist.cluster.x-k8s.io
  names:
    kind: NodeTombstone
    plural: nodetombstones
    singular: nodetombstone
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.machineName
      name: Machine
      type: string
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.since
      name: Since
      type: date
    - jsonPath: .status.conditions[?(@.type=="Deleting")].message
      name: Waiting for
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Records a Node that must still be deleted after its Machine is gone. Only the
          controller creates NodeTombstones. If you delete a NodeTombstone, the Node is not
          deleted.
        properties:
          spec:
            description: Identifies the Node to delete and its cluster.
            properties:
              clusterName:
                description: The name of the Cluster whose kubeconfig is used to delete the Node.
                type: string
              clusterNamespace:
                description: The namespace of the Cluster and the Machine.
                type: string
              clusterUID:
                description: |-
                  The UID of the cluster's `kube-system` namespace, if the controller ever saw it. The controller does
                  not delete Nodes in a cluster with a different UID.
                type: string
              confirmed:
                description: |-
                  Whether an actuator confirmed that the instance is gone. If not, the Node is deleted only after its
                  heartbeats stop.
                type: boolean
              controlPlane:
                description: Whether the Machine was part of the control plane.
                type: boolean
              expires:
                description: |-
                  When the controller stops trying to delete the Node, and reports the Node instead. If unset, the
                  controller never stops.
                format: date-time
                type: string
              machineCreated:
                description: When the Machine was created.
                format: date-time
                type: string
              machineName:
                description: The name of the Machine that the Node belonged to.
                type: string
              machineUID:
                description: The Machine's UID.
                type: string
              nodeName:
                description: >-
                  The Node's last known name. The controller never deletes a Node only because
                  this name matches.
                type: string
              nodeUID:
                description: The UID of the Node that was seen while the instance still ran.
                type: string
              providerID:
                description: The instance's provider ID, as its actuator reported it.
                type: string
              registersAs:
                description: |-
                  The name under which the instance registers its Node, if the actuator knows the name. The controller
                  uses this name to find a Node that has no provider ID.
                type: string
              since:
                description: When the instance was observed to be gone or missing.
                format: date-time
                type: string
            required:
            - clusterName
            - clusterNamespace
            - machineCreated
            - machineName
            - machineUID
            - since
            type: object
          status:
            description: Why the Node has not been deleted yet.
            properties:
              conditions:
                description: The `Deleting` condition says what blocks the Node's deletion.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: NodeTombstone
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: latenodewatches.machinist.cluster.x-k8s.io
spec:
  group: machinist.cluster.x-k8s.io
  names:
    kind: LateNodeWatch
    plural: latenodewatches
    singular: latenodewatch
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.instances[0].clusterName
      name: Cluster
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Records instances that have just been removed. If a kubelet's last request
          registers a Node for one of them, the controller deletes that Node. The controller
          creates a LateNodeWatch, and deletes it after a few minutes.
        properties:
          spec:
            description: Identifies the instances and their cluster.
            properties:
              instances:
                description: |-
                  The instances. All are in the same Cluster, and an entry for another Cluster than the first entry's
                  is ignored.
                items:
                  description: Identifies the Node to delete and its cluster.
                  properties:
                    clusterName:
                      description: The name of the Cluster whose kubeconfig is used to delete the Node.
                      type: string
                    clusterNamespace:
                      description: The namespace of the Cluster and the Machine.
                      type: string
                    clusterUID:
                      description: |-
                        The UID of the cluster's `kube-system` namespace, if the controller ever saw it. The controller does
                        not delete Nodes in a cluster with a different UID.
                      type: string
                    confirmed:
                      description: |-
                        Whether an actuator confirmed that the instance is gone. If not, the Node is deleted only after its
                        heartbeats stop.
                      type: boolean
                    controlPlane:
                      description: Whether the Machine was part of the control plane.
                      type: boolean
                    expires:
                      description: |-
                        When the controller stops trying to delete the Node, and reports the Node instead. If unset, the
                        controller never stops.
                      format: date-time
                      type: string
                    machineCreated:
                      description: When the Machine was created.
                      format: date-time
                      type: string
                    machineName:
                      description: The name of the Machine that the Node belonged to.
                      type: string
                    machineUID:
                      description: The Machine's UID.
                      type: string
                    nodeName:
                      description: >-
                        The Node's last known name. The controller never deletes a Node only because
                        this name matches.
                      type: string
                    nodeUID:
                      description: The UID of the Node that was seen while the instance still ran.
                      type: string
                    providerID:
                      description: The instance's provider ID, as its actuator reported it.
                      type: string
                    registersAs:
                      description: |-
                        The name under which the instance registers its Node, if the actuator knows the name. The controller
                        uses this name to find a Node that has no provider ID.
                      type: string
                    since:
                      description: When the instance was observed to be gone or missing.
                      format: date-time
                      type: string
                  required:
                  - clusterName
                  - clusterNamespace
                  - machineCreated
                  - machineName
                  - machineUID
                  - since
                  type: object
                minItems: 1
                type: array
            required:
            - instances
            type: object
        required:
        - spec
        title: LateNodeWatch
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: disruptionpolicies.machinist.cluster.x-k8s.io
spec:
  group: machinist.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: DisruptionPolicy
    plural: disruptionpolicies
    singular: disruptionpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.maxAge
      name: Max age
      type: string
    - jsonPath: .status.selectedMachines
      name: Selected
      type: integer
    - jsonPath: .status.dueMachines
      name: Due
      type: integer
    - jsonPath: .status.conditions[?(@.type=="DisruptionAllowed")].reason
      name: Disruption
      type: string
    - jsonPath: .status.nextWindow
      name: Next window
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Replaces Machines that have reached an age, and limits when and how fast
          working Machines are replaced. If several policies select a Machine, all of them must
          allow its replacement.
        properties:
          spec:
            description: The desired state of a DisruptionPolicy.
            properties:
              clusterName:
                description: The name of a Cluster in the same namespace.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a DisruptionPolicy cannot move to another Cluster
                  rule: self == oldSelf
              interval:
                description: >-
                  The time from the end of one replacement to the start of the next, such as
                  `10m`. Defaults to `0s`.
                maxLength: 32
                minLength: 1
                pattern: ^(0|([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?)$
                type: string
              maxAge:
                description: >-
                  A Machine is replaced once it is this old, such as `30d` or `720h`. By default,
                  none is replaced for its age.
                maxLength: 32
                minLength: 1
                pattern: ^(0|([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?)$
                type: string
                x-kubernetes-validations:
                - message: must be above zero
                  rule: self.matches('[1-9]')
              maxInFlight:
                description: |-
                  How many of the selected Machines may be in replacement at the same time. A percentage is rounded up. Defaults
                  to 1.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count such as 2, or a percentage such as 25%
                  rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
              selector:
                description: >-
                  Selects Machines of the Cluster's MachineDeployments and MachineSets. By
                  default, all of them.
                properties:
                  matchExpressions:
                    description: Additional requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              windows:
                description: A replacement starts only in one of these windows. By default, at any time.
                items:
                  description: A time of the day, on some days of the week.
                  properties:
                    days:
                      description: The days on which the window opens. By default, every day.
                      items:
                        description: A day of the week.
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    end:
                      description: When the window closes. A time before `start` is on the next day.
                      maxLength: 5
                      pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      type: string
                    start:
                      description: When the window opens, such as `22:00`.
                      maxLength: 5
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    timeZone:
                      description: The name of a time zone, such as `Europe/Berlin`. Defaults to `UTC`.
                      maxLength: 64
                      minLength: 1
                      type: string
                  required:
                  - end
                  - start
                  type: object
                  x-kubernetes-validations:
                  - message: start and end must differ; a whole day is from 00:00 to 24:00
                    rule: self.start != self.end
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
            required:
            - clusterName
            type: object
          status:
            description: The observed state of a DisruptionPolicy.
            properties:
              conditions:
                description: |-
                  `DisruptionAllowed` says whether this policy lets a replacement start now. `MachinesDue` names the Machines
                  that wait, and what holds them.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable explanation of the status.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` of the object when the condition was computed.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason for the status.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: "The status of the condition: `True`, `False` or `Unknown`."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as `Ready`.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dueMachines:
                description: How many of them are due, and wait for their replacement to start.
                format: int32
                type: integer
              inFlight:
                description: The replacements that have started and have not ended.
                items:
                  description: A replacement that has started and has not ended.
                  properties:
                    cause:
                      description: Why it is replaced.
                      enum:
                      - InstanceGone
                      - ProviderFailure
                      - Unhealthy
                      - Requested
                      - Rollout
                      - MaxAge
                      - Maintenance
                      - Interruption
                      type: string
                    createdAfter:
                      description: A Machine of that group that was created after this time may be the replacement.
                      format: date-time
                      type: string
                    group:
                      description: >-
                        Its MachineDeployment, or its MachineSet if that has none, as in
                        `MachineDeployment workers`.
                      type: string
                    machine:
                      description: The name of the old Machine.
                      type: string
                  required:
                  - cause
                  - createdAfter
                  - group
                  - machine
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              lastReplacementEnded:
                description: When the last replacement ended. The `interval` counts from this time.
                format: date-time
                type: string
              nextWindow:
                description: When the next window opens. Set only while no window is open.
                format: date-time
                type: string
              observedGeneration:
                description: The `metadata.generation` that the controller has acted on.
                format: int64
                type: integer
              selectedMachines:
                description: The number of Machines that the policy selects.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: DisruptionPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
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
